#include "common/spawn.h"

#include <signal.h>

void dref_spawn_attributes_init(posix_spawnattr_t *attributes, int flags)
{
    sigset_t none;
    sigset_t all;
    sigemptyset(&none);
    sigfillset(&all);

    posix_spawnattr_init(attributes);
    posix_spawnattr_setsigmask(attributes, &none);
    posix_spawnattr_setsigdefault(attributes, &all);
    posix_spawnattr_setflags(attributes,
                             (short)(flags | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF));
}
