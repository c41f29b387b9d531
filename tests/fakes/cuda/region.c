#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/memory.h"
#include "tests/fakes/cuda/memory.h"

#ifndef FAKE_ARENA_BITS
#define FAKE_ARENA_BITS 41
#endif

#define ARENA_SIZE (UINT64_C(1) << FAKE_ARENA_BITS)
#define TAG_MASK (UINT64_C(0xffff) << 48)
#define HOST_TAG (UINT64_C(0xcf) << 48)

enum {
    ALIGNMENT = 256,
    GUARD_SIZE = 64 * 1024,

    /* Linux allows a process 65530 mappings, and a guarded region costs two. */
    MAX_GUARDED = 20000
};

static char *arena;
static size_t arena_used;
static void *tree;
static size_t mapped_count;

bool fake_is_in_arena(const void *address)
{
    return arena && (uintptr_t)address - (uintptr_t)arena < ARENA_SIZE;
}

void fake_fill_garbage(void *memory, size_t size)
{
    static const uint64_t garbage[8] = {FAKE_GARBAGE, FAKE_GARBAGE, FAKE_GARBAGE, FAKE_GARBAGE,
                                        FAKE_GARBAGE, FAKE_GARBAGE, FAKE_GARBAGE, FAKE_GARBAGE};
    size_t filled = size < sizeof garbage ? size : sizeof garbage;
    memcpy(memory, garbage, filled);
    while (filled < size) {
        size_t piece = filled < GUARD_SIZE ? filled : GUARD_SIZE;
        piece = piece < size - filled ? piece : size - filled;
        memcpy((char *)memory + filled, memory, piece);
        filled += piece;
    }
}

bool fake_is_garbage(const void *memory, size_t size)
{
    const uint64_t garbage = FAKE_GARBAGE;
    if (size <= 2)
        return memcmp(memory, &garbage, size) == 0;
    return memcmp(memory, &garbage, 2) == 0 &&
           memcmp(memory, (const char *)memory + 2, size - 2) == 0;
}

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static uint64_t tag_of(const fake_device *device)
{
    return (uint64_t)(0xd0 + device->ordinal) << 48;
}

/* A region ends as near to the end of its pages as its alignment allows. */
static size_t page_bytes(const fake_region *region)
{
    return round_up(region->size, (size_t)getpagesize());
}

static char *first_page(const fake_region *region)
{
    return region->bytes + round_up(region->size, ALIGNMENT) - page_bytes(region);
}

static int compare(const void *left, const void *right)
{
    const fake_region *a = left, *b = right;
    if ((uintptr_t)a->bytes + a->size < (uintptr_t)b->bytes)
        return -1;
    return (uintptr_t)a->bytes > (uintptr_t)b->bytes + b->size;
}

static char *reserve(void *place, size_t size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0);
    char *pages = mmap(place, size, PROT_NONE, flags, -1, 0);
    if (pages == MAP_FAILED)
        fake_misuse("the host cannot reserve %zu bytes of addresses", size);
    return pages;
}

fake_region *fake_region_create(fake_device *device, size_t size, bool pinned)
{
    if (!arena) {
        arena = reserve(NULL, ARENA_SIZE);
        arena_used = GUARD_SIZE;
    }

    fake_region *region = fake_allocate(sizeof *region);
    *region = (fake_region){.device = device, .size = size, .pinned = pinned};
    arena_used += page_bytes(region) + GUARD_SIZE;
    if (arena_used > ARENA_SIZE)
        fake_misuse("the stand-in has used up its addresses");

    region->bytes = arena + arena_used - GUARD_SIZE - round_up(size, ALIGNMENT);
    if (!tsearch(region, &tree, compare))
        fake_misuse("the host has no memory left for a region");
    return region;
}

void fake_region_map(fake_region *region)
{
    size_t size = page_bytes(region) + (mapped_count++ < MAX_GUARDED ? 0 : GUARD_SIZE);
    if (mprotect(first_page(region), size, PROT_READ | PROT_WRITE) != 0)
        fake_misuse("the host cannot map %zu bytes", size);

    fake_fill_garbage(first_page(region), page_bytes(region));
    fake_fill_garbage(region->bytes + region->size,
                      round_up(region->size, ALIGNMENT) - region->size);
    region->mapped = true;
}

void fake_region_destroy(fake_region *region)
{
    reserve(first_page(region), page_bytes(region) + GUARD_SIZE);
    mapped_count -= region->mapped;
    tdelete(region, &tree, compare);
    dref_dealloc(region);
}

typedef struct search {
    const fake_device *device;
    fake_region **found;
    size_t count;
} search;

static void collect(const void *node, VISIT visit, void *context)
{
    search *state = context;
    fake_region *region = *(fake_region *const *)node;
    if ((visit != leaf && visit != postorder) || region->device != state->device)
        return;
    if (state->found)
        state->found[state->count] = region;
    state->count++;
}

void fake_regions_destroy_all(fake_device *device)
{
    search counted = {.device = device};
    twalk_r(tree, collect, &counted);
    search all = {.device = device, .found = fake_allocate(counted.count * sizeof *all.found)};
    twalk_r(tree, collect, &all);

    /* Stream-ordered memory belongs to the device, not to its context. */
    for (size_t i = 0; i < all.count; i++) {
        fake_region *region = all.found[i];
        if (region->pool)
            continue;
        device->memory_used -= region->pinned ? 0 : region->size;
        fake_region_destroy(region);
    }
    dref_dealloc(all.found);
}

CUdeviceptr fake_region_address(const fake_region *region)
{
    return (uintptr_t)region->bytes | (region->pinned ? 0 : tag_of(region->device));
}

fake_region *fake_region_find(CUdeviceptr address, size_t size)
{
    fake_region key = {.bytes = fake_pointer(address & ~TAG_MASK)};
    fake_region **node = tfind(&key, &tree, compare);
    if (!node)
        return NULL;

    uint64_t offset = address - fake_region_address(*node);
    return offset <= (*node)->size && size <= (*node)->size - offset ? *node : NULL;
}

char *fake_region_view(const fake_region *region, CUdeviceptr address)
{
    return region->bytes + (address - fake_region_address(region));
}

bool fake_region_is_intact(const fake_region *region)
{
    const char *start = first_page(region), *end = region->bytes + region->size;
    return fake_is_garbage(start, (size_t)(region->bytes - start)) &&
           fake_is_garbage(end, (size_t)(start + page_bytes(region) - end));
}

/* Small numbers are let be: a position-independent program has nothing at such addresses. */
static bool is_pageable(uint64_t word)
{
    unsigned char resident;
    uint64_t page = word & ~(uint64_t)(getpagesize() - 1);
    return word >> 44 != 0 && !(word & TAG_MASK) && mincore(fake_pointer(page), 1, &resident) == 0;
}

uint64_t fake_translate(const fake_device *device, uint64_t word)
{
    if ((word & ~TAG_MASK) - (uintptr_t)arena < arena_used)
        return (word & TAG_MASK) == tag_of(device) ? word & ~TAG_MASK : word;
    return is_pageable(word) ? word | HOST_TAG : word;
}
