/* The address space.
 *
 * Each allocation is a *region* of host pages, between pages that fault, and no address is used
 * twice. A device pointer is the host's address with the device's tag in bits that no host address
 * has, so that it faults too. Pinned memory has no tag. */
#ifndef DREF_TESTS_FAKES_CUDA_MEMORY_H
#define DREF_TESTS_FAKES_CUDA_MEMORY_H

#include "tests/fakes/cuda/state.h"

#pragma GCC visibility push(hidden)

/* A NaN as a float of any width, and a negative integer. */
#define FAKE_GARBAGE UINT64_C(0xfffbfffbfffbfffb)

typedef struct fake_pool fake_pool;

typedef struct fake_region {
    fake_device *device;
    fake_pool *pool; /* if it is stream-ordered */
    char *bytes;
    size_t size;
    bool pinned;
    bool mapped; /* its allocation has run, and its free has not */
    bool freed;  /* its free has been queued */
} fake_region;

/* ---- region.c ---- */

/* These three need no lock. */
bool fake_is_in_arena(const void *address);
void fake_fill_garbage(void *memory, size_t size);
bool fake_is_garbage(const void *memory, size_t size);

fake_region *fake_region_create(fake_device *device, size_t size, bool pinned);
void fake_region_map(fake_region *region);
void fake_region_destroy(fake_region *region);
void fake_regions_destroy_all(fake_device *device);

CUdeviceptr fake_region_address(const fake_region *region);

/* The region that holds all `size` bytes at `address`, or NULL. A size of 0 finds an end too. */
fake_region *fake_region_find(CUdeviceptr address, size_t size);

/* The host's address of `address`, which is in `region`. */
char *fake_region_view(const fake_region *region, CUdeviceptr address);

/* False if something wrote beside the region, too near for a page to fault. */
bool fake_region_is_intact(const fake_region *region);

/* Rewrites a word of a kernel's parameters so that, if it is a pointer, it works in host code just
 * when it would on `device`. Only its top 16 bits change, which leaves a small value and the
 * padding after it as good as they were. */
uint64_t fake_translate(const fake_device *device, uint64_t word);

/* ---- pool.c ---- */

/* Takes `size` bytes of the device's memory, from idle pools if need be. */
bool fake_memory_take(fake_device *device, size_t size);

/* What a synchronisation does: cuts the device's pools down to their release thresholds. */
void fake_pools_release(fake_device *device);

/* Frees a stream-ordered region at once. */
void fake_pool_free(fake_region *region);

#pragma GCC visibility pop

#endif
