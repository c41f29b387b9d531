/* Sizes are rounded up to classes, four to each doubling, and a released buffer waits in its class
 * for the next request. Idle buffers may fill the room that busy ones have needed before, and a
 * little more, so pooling barely raises a worker's peak.
 *
 * The host commits at most a huge page to the unused end of a buffer, but a GPU commits all of it,
 * so it has finer classes.
 */
#include "worker/pool.h"

#include "common/memory.h"
#include "common/text.h"

enum {
    SMALLEST_SHIFT = 6,
    HOST_STEP_SHIFT = 2,
    GPU_STEP_SHIFT = 5,
    MAX_CLASSES = (64 - SMALLEST_SHIFT) << GPU_STEP_SHIFT,
    SLACK = 8 << 20,
    LONGEST_SEARCH = 64,
};

struct dref_pool {
    dref_backend *backend;
    uint64_t limit;
    dref_account *account;
    uint64_t used;      /* the sizes that were asked for */
    uint64_t idle;      /* the capacities that wait */
    uint64_t peak;      /* of `used`, since the last trim */
    uint64_t made;      /* buffers, so far */
    bool untrimmed;     /* the backend may be holding memory that was released */
    int step_shift;     /* a doubling has 1 << step_shift classes */
    size_t class_count; /* no larger class has had a buffer */
    dref_buffer *classes[MAX_CLASSES];
};

static size_t class_of(const dref_pool *pool, size_t size)
{
    if (size <= 1 << SMALLEST_SHIFT)
        return 0;

    int shift = 63 - __builtin_clzll(size - 1);
    size_t steps = (size_t)1 << pool->step_shift;
    size_t step = (size - 1) >> (shift - pool->step_shift) & (steps - 1);
    return (size_t)(shift - SMALLEST_SHIFT) * steps + step + 1;
}

static size_t capacity_of(const dref_pool *pool, size_t bin)
{
    size_t steps = (size_t)1 << pool->step_shift;
    return (steps + (bin & (steps - 1)))
           << ((size_t)(SMALLEST_SHIFT - pool->step_shift) + (bin >> pool->step_shift));
}

dref_status dref_pool_create(dref_backend *backend, uint64_t limit, dref_pool **out_pool,
                             dref_error *err)
{
    *out_pool = dref_calloc(1, sizeof **out_pool);
    if (!*out_pool)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for the pool");

    (*out_pool)->backend = backend;
    (*out_pool)->limit = DREF_MIN_OF(limit, (uint64_t)INT64_MAX);
    (*out_pool)->step_shift = dref_is_gpu(&backend->gpu) ? GPU_STEP_SHIFT : HOST_STEP_SHIFT;
    return DREF_OK;
}

void dref_pool_destroy(dref_pool *pool)
{
    if (pool)
        dref_pool_trim(pool);
    dref_dealloc(pool);
}

static dref_buffer *take_idle(dref_pool *pool, size_t bin)
{
    dref_buffer *buffer = pool->classes[bin];
    if (buffer) {
        pool->classes[bin] = buffer->next_idle;
        pool->idle -= capacity_of(pool, bin);
    }
    return buffer;
}

/* The largest go first: they give the most back for the least work. */
static void evict(dref_pool *pool, uint64_t allowance)
{
    for (size_t bin = pool->class_count; bin-- > 0 && pool->idle > allowance;) {
        for (dref_buffer *buffer; pool->idle > allowance && (buffer = take_idle(pool, bin));) {
            pool->backend->ops->release(pool->backend, buffer->memory, capacity_of(pool, bin));
            dref_dealloc(buffer);
            pool->untrimmed = pool->backend->ops->trim != NULL;
        }
    }
}

void dref_pool_trim(dref_pool *pool)
{
    evict(pool, 0);
    pool->peak = pool->used;
    if (pool->untrimmed)
        pool->backend->ops->trim(pool->backend);
    pool->untrimmed = false;
}

bool dref_pool_can_trim(const dref_pool *pool)
{
    return pool->idle > 0 || pool->untrimmed;
}

static dref_status make_buffer(dref_pool *pool, size_t size, dref_buffer **out_buffer,
                               dref_error *err)
{
    uint64_t used = pool->used + size;
    uint64_t ceiling = DREF_MIN_OF(DREF_MAX_OF(pool->peak, used) + SLACK, pool->limit);
    evict(pool, ceiling - used);

    dref_buffer *buffer = dref_calloc(1, sizeof *buffer);
    if (!buffer)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a buffer's record");

    dref_backend *backend = pool->backend;
    size_t capacity = capacity_of(pool, class_of(pool, size));
    dref_status status = backend->ops->alloc(backend, capacity, &buffer->memory, err);
    if (status == DREF_OUT_OF_MEMORY && pool->idle > 0) {
        evict(pool, 0);
        status = backend->ops->alloc(backend, capacity, &buffer->memory, err);
    }
    if (status != DREF_OK) {
        dref_error_prefix(err, "cannot allocate %s", dref_size_format(size).text);
        dref_dealloc(buffer);
        return status;
    }

    buffer->pool = pool;
    buffer->serial = ++pool->made;
    *out_buffer = buffer;
    return DREF_OK;
}

void dref_pool_bill(dref_pool *pool, dref_account *account)
{
    pool->account = account;
}

void dref_pool_prefer(dref_pool *pool, size_t size, uint64_t serial)
{
    dref_buffer **first = &pool->classes[class_of(pool, size)];
    dref_buffer **link = first;
    for (int age = 0; *link && (*link)->serial != serial && age < LONGEST_SEARCH; age++)
        link = &(*link)->next_idle;

    dref_buffer *wanted = *link;
    if (wanted && wanted->serial == serial) {
        *link = wanted->next_idle;
        wanted->next_idle = *first;
        *first = wanted;
    }
}

dref_status dref_pool_alloc(dref_pool *pool, size_t size, dref_buffer **out_buffer, dref_error *err)
{
    *out_buffer = NULL;
    if (size > pool->limit - pool->used)
        return dref_fail(err, DREF_OUT_OF_MEMORY,
                         "cannot allocate %s: the memory limit is %s, and %s are in use",
                         dref_size_format(size).text, dref_size_format(pool->limit).text,
                         dref_size_format(pool->used).text);

    dref_charge charge;
    DREF_TRY(dref_charge_init(&charge, pool->account, size, err));

    dref_buffer *buffer = take_idle(pool, class_of(pool, size));
    dref_status status = buffer ? DREF_OK : make_buffer(pool, size, &buffer, err);
    if (status != DREF_OK) {
        dref_charge_fini(&charge);
        return status;
    }

    buffer->charge = charge;
    buffer->size = size;
    buffer->references = 1;
    pool->used += size;
    pool->peak = DREF_MAX_OF(pool->peak, pool->used);
    *out_buffer = buffer;
    return DREF_OK;
}

void dref_buffer_release(dref_buffer *buffer)
{
    if (!buffer || --buffer->references > 0)
        return;

    dref_pool *pool = buffer->pool;
    size_t bin = class_of(pool, buffer->size);
    dref_charge_fini(&buffer->charge);
    pool->used -= buffer->size;
    pool->idle += capacity_of(pool, bin);
    buffer->next_idle = pool->classes[bin];
    pool->classes[bin] = buffer;
    pool->class_count = DREF_MAX_OF(pool->class_count, bin + 1);
}

uint64_t dref_pool_used_bytes(const dref_pool *pool)
{
    return pool->used;
}

uint64_t dref_pool_idle_bytes(const dref_pool *pool)
{
    return pool->idle;
}
