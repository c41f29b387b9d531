/* The results of searches, as entries of the disk cache. A winner names a setting; its binary is an
 * ordinary entry, which the generator finds by its source.
 *
 * The key is the task's structure, the *bucket* of its sizes (each axis of each input and output,
 * rounded up to a power of two), and the device's identity. */
#ifndef DREF_BACKENDS_TUNE_WINNER_H
#define DREF_BACKENDS_TUNE_WINNER_H

#include "backends/backend.h"
#include "backends/cache.h"

/* All that a timing holds for, beside its task and sizes. */
typedef struct dref_device_identity {
    const dref_generator *generator; /* its knobs, version, target, hardware and compiler */
    int threads;
} dref_device_identity;

static inline dref_device_identity dref_backend_identity(const dref_backend *backend)
{
    return (dref_device_identity){backend->generator, backend->threads};
}

typedef struct dref_winner {
    dref_setting setting;
    int64_t time_ns;
    int64_t default_ns; /* 0 if the default had no time */
    int64_t budget_ns;
    bool complete;  /* as in dref_tune_report */
    uint64_t again; /* as in dref_tune_options */
} dref_winner;

/* A hash of the bucket, on top of `seed`. */
uint64_t dref_bucket_hash(uint64_t seed, const struct dref_binding *binding);

typedef struct dref_winner_slot {
    dref_cache_slot entry; /* open, and not taken */
    dref_bytes recipe;
    dref_device_identity device;
    const struct dref_binding *binding;
} dref_winner_slot;

/* `binding` must outlive the slot. Only a success needs `fini`. */
dref_status dref_winner_slot_init(dref_winner_slot *slot, dref_cache *cache,
                                  dref_device_identity device, const struct dref_binding *binding,
                                  dref_error *err);
void dref_winner_slot_fini(dref_winner_slot *slot);

/* False on a miss, as an entry is that does not parse or that names what the generator lacks. */
bool dref_winner_slot_read(const dref_winner_slot *slot, dref_winner *out_winner);

/* A failure is only a warning in the log. */
void dref_winner_slot_write(const dref_winner_slot *slot, const dref_winner *winner);

#endif
