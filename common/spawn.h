/* Starting other programs. */
#ifndef DREF_COMMON_SPAWN_H
#define DREF_COMMON_SPAWN_H

#include <spawn.h>

/* As posix_spawnattr_init, for a child that has none of this process's signal settings. `flags`
 * are further POSIX_SPAWN_ flags. */
void dref_spawn_attributes_init(posix_spawnattr_t *attributes, int flags);

#endif
