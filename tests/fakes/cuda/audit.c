/* Every byte that a grid may reach remembers its last write and read. Two accesses by different
 * threads race unless a barrier of theirs lies between them, both read, both are atomic, or both
 * write the same value. Nothing orders two blocks. */
#include "tests/fakes/cuda/audit.h"

#include <sys/mman.h>

#include "common/memory.h"
#include "tests/fakes/cuda/memory.h"

enum {
    SEVERAL_THREADS = FAKE_MAX_THREADS,
    THREAD_BITS = 11,
    NEAR = 1024, /* how far beside shared memory an access is known to be stray */
    MAX_COMPARED = 64
};

/* A time, from 1, with a thread below it; 0 for never. */
typedef uint64_t stamp;

typedef struct history {
    stamp written;
    stamp read;
} history;

#define ATOMIC_BIT (UINT64_C(1) << 63)

typedef struct area {
    fake_span span;
    bool is_shared;
    history *bytes;
} area;

static struct {
    area *areas;
    size_t area_count;
    const fake_machine *machine;

    uint64_t now, block_start, barrier;
    uint64_t warp_syncs[FAKE_MAX_THREADS / FAKE_WARP_SIZE];

    /* A write over another thread's, and the bytes that were there. */
    const char *rewritten;
    size_t rewritten_size;
    char before[MAX_COMPARED];
} audit;

static const fake_finding outside_memory = {"an access outside any allocation",
                                            CUDA_ERROR_ILLEGAL_ADDRESS},
                          outside_shared = {"an access outside its array in shared memory",
                                            CUDA_ERROR_ILLEGAL_ADDRESS},
                          early_read = {"a race: it reads what another thread writes", 0},
                          early_write = {"a race: it writes what another thread reads", 0},
                          rival_write = {"a race: another thread writes another value there", 0};

static void add_area(fake_span span, bool is_shared)
{
    for (size_t i = 0; i < audit.area_count; i++) {
        if (audit.areas[i].span.bytes == span.bytes)
            return;
    }

    history *bytes = mmap(NULL, (span.size + 1) * sizeof *bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED)
        fake_misuse("the host has no room to audit %zu bytes", span.size);
    audit.areas[audit.area_count++] = (area){span, is_shared, bytes};
}

void fake_audit_begin(const fake_grid *grid)
{
    const fake_function *function = grid->function;
    memset(&audit, 0, sizeof audit);
    if (!function->module->audited)
        return;

    audit.machine = function->module->machine;
    audit.areas = fake_allocate((grid->reach_count + function->shared_count + 1) * sizeof(area));

    for (size_t i = 0; i < function->shared_count; i++)
        add_area(function->shared[i], true);
    if (function->module->dynamic_shared)
        add_area((fake_span){function->module->dynamic_shared, grid->dynamic_shared}, true);
    for (size_t i = 0; i < grid->reach_count; i++)
        add_area(grid->reach[i], false);
}

void fake_audit_end(void)
{
    for (size_t i = 0; i < audit.area_count; i++)
        munmap(audit.areas[i].bytes, (audit.areas[i].span.size + 1) * sizeof(history));
    dref_dealloc(audit.areas);
}

void fake_audit_start_block(void)
{
    audit.block_start = audit.barrier = ++audit.now;
}

void fake_audit_pass_barrier(void)
{
    audit.barrier = ++audit.now;
}

void fake_audit_sync_warp(unsigned warp)
{
    audit.warp_syncs[warp] = ++audit.now;
}

static bool is_unordered(stamp earlier, unsigned thread, const area *place)
{
    uint64_t time = (earlier & ~ATOMIC_BIT) >> THREAD_BITS;
    unsigned other = earlier % (1 << THREAD_BITS), warp = thread / FAKE_WARP_SIZE;
    if (time < audit.block_start)
        return time != 0 && !place->is_shared;
    if (time < audit.barrier || other == thread)
        return false;

    bool same_warp = other == SEVERAL_THREADS || other / FAKE_WARP_SIZE == warp;
    return !same_warp || time >= audit.warp_syncs[warp];
}

const fake_finding *fake_audit_settle(void)
{
    const char *address = audit.rewritten;
    audit.rewritten = NULL;
    return address && memcmp(address, audit.before, audit.rewritten_size) != 0 ? &rival_write
                                                                               : NULL;
}

static const fake_finding *note_read(const area *place, history *bytes, size_t size,
                                     unsigned thread)
{
    const stamp own = audit.now << THREAD_BITS | thread;
    for (history *byte = bytes; byte < bytes + size; byte++) {
        if (is_unordered(byte->written, thread, place))
            return &early_read;

        /* An earlier read that is still unordered must not be forgotten. */
        bool joined = is_unordered(byte->read, thread, place);
        byte->read = joined ? byte->read >> THREAD_BITS << THREAD_BITS | SEVERAL_THREADS : own;
    }
    return NULL;
}

static const fake_finding *note_write(const area *place, history *bytes, size_t size,
                                      unsigned thread, stamp atomic)
{
    bool rivals = false;
    for (history *byte = bytes; byte < bytes + size; byte++) {
        if (is_unordered(byte->read, thread, place))
            return &early_write;
        rivals |= !(byte->written & atomic) && is_unordered(byte->written, thread, place);
        byte->written = atomic | audit.now << THREAD_BITS | thread;
    }

    if (rivals) {
        audit.rewritten = place->span.bytes + (bytes - place->bytes);
        audit.rewritten_size = size < MAX_COMPARED ? size : MAX_COMPARED;
        memcpy(audit.before, audit.rewritten, audit.rewritten_size);
    }
    return NULL;
}

/* Stacks, parameters and constants lie in no area. */
static const fake_finding *judge_stray(const char *address)
{
    if (fake_is_in_arena(address))
        return &outside_memory;

    for (size_t i = 0; i < audit.area_count && audit.areas[i].is_shared; i++) {
        const fake_span span = audit.areas[i].span;
        if ((uintptr_t)address - (uintptr_t)span.bytes < span.size + NEAR)
            return &outside_shared;
    }
    return NULL;
}

const fake_finding *fake_audit_access(unsigned thread, const char *address, size_t size,
                                      fake_access kind)
{
    if ((uintptr_t)address - (uintptr_t)audit.machine < sizeof *audit.machine)
        return NULL;

    for (const area *place = audit.areas; place < audit.areas + audit.area_count; place++) {
        size_t offset = (uintptr_t)address - (uintptr_t)place->span.bytes;
        if (offset >= place->span.size || size > place->span.size - offset)
            continue;
        if (kind == FAKE_PEEK)
            return NULL;
        if (kind == FAKE_READ)
            return note_read(place, place->bytes + offset, size, thread);
        if (fake_audit_settle())
            return &rival_write;
        return note_write(place, place->bytes + offset, size, thread,
                          kind == FAKE_UPDATE ? ATOMIC_BIT : 0);
    }
    return judge_stray(address);
}
