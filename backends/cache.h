/* The disk cache of compiled kernels and of the winners of searches, shared by all of a user's
 * workers.
 *
 * The cache only saves time. An entry that is damaged is a miss, and a folder that cannot be used,
 * or that others could write to, is a warning in the log. */
#ifndef DREF_BACKENDS_CACHE_H
#define DREF_BACKENDS_CACHE_H

#include <limits.h>

#include "common/bytes.h"

typedef struct dref_cache {
    char path[PATH_MAX]; /* empty if the environment names no folder */
    uint64_t size_limit; /* beyond it, the entries that were used longest ago go */
    uint64_t stored;     /* bytes since the folder was last measured */
    int64_t patience_ns; /* with another process that has a slot */
    bool warned;
} dref_cache;

/* Chooses the folder, under DREF_CACHE_DIR, CACHE_DIRECTORY, XDG_CACHE_HOME or HOME, and the limit,
 * DREF_CACHE_LIMIT. */
void dref_cache_init(dref_cache *cache);

typedef struct dref_cache_entry {
    const char *name;   /* of its file */
    const char *kind;   /* "kernel", "winner", or "damaged" */
    const char *target; /* such as "cpu:avx2" or "cuda:sm_90"; empty if damaged */
    const char *about;  /* a winner's task, sizes and schedule; else empty */
    uint64_t size;
    int64_t used; /* seconds since 1970 */
} dref_cache_entry;

typedef void dref_cache_visitor(void *context, const dref_cache_entry *entry);

/* Visits each entry, the latest used first. A folder that does not exist is empty. */
dref_status dref_cache_list(const dref_cache *cache, dref_cache_visitor *visit, void *context,
                            dref_error *err);

/* Removes every entry, and says how many there were and their size. Workers may be running. */
dref_status dref_cache_clear(const dref_cache *cache, size_t *out_count, uint64_t *out_size,
                             dref_error *err);

/* True if it has an entry for `target`. */
bool dref_cache_serves(const dref_cache *cache, const char *target);

/* What a host without a compiler has for its identity. It accepts the entry of any. */
#define DREF_ANY_COMPILER 0

/* A winner's recipe opens with this and its target, and its binary with a line for people. */
#define DREF_CACHE_WINNER "// winner "

typedef struct dref_cache_key {
    dref_view recipe;  /* all that goes into the compiler: source and options */
    uint64_t compiler; /* its identity */
} dref_cache_key;

/* The sole right to one entry, among all processes. */
typedef struct dref_cache_slot {
    dref_cache *cache;
    dref_cache_key key;
    int folder; /* or -1, if there is no cache */
    int lock;
    char name[48];
} dref_cache_slot;

/* Waits while another process has the slot, and goes on regardless when patience runs out. The
 * key's bytes must outlive the slot. */
void dref_cache_slot_init(dref_cache_slot *slot, dref_cache *cache, const dref_cache_key *key);
void dref_cache_slot_fini(dref_cache_slot *slot);

/* The two halves of `init`. Reading needs only the first. The second is false if another process
 * still has the slot after `patience_ns`. */
void dref_cache_slot_open(dref_cache_slot *slot, dref_cache *cache, const dref_cache_key *key);
bool dref_cache_slot_take(dref_cache_slot *slot, int64_t patience_ns);

/* Replaces the contents of `binary` with the entry's. False on a miss. */
bool dref_cache_slot_read(const dref_cache_slot *slot, dref_bytes *binary);

/* Replaces the entry in one step. A failure matters only to a build ahead of time. */
dref_status dref_cache_slot_write(const dref_cache_slot *slot, dref_view binary, dref_error *err);
void dref_cache_slot_remove(const dref_cache_slot *slot);

/* Tells running workers that there is a new winner: it changes what `dref_cache_news` gives, which
 * costs them one system call. */
void dref_cache_slot_announce(const dref_cache_slot *slot);
int64_t dref_cache_news(const dref_cache *cache);

/* Makes a private, empty folder to build in, which the caller removes. It lies in the cache if it
 * can, where programs may run though /tmp may forbid it, and where what a crash leaves is swept. */
dref_status dref_cache_slot_workshop(const dref_cache_slot *slot, char out_path[PATH_MAX],
                                     dref_error *err);

#endif
