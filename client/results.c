#include "client/results.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>

#include "common/clock.h"
#include "common/memory.h"
#include "protocol/stream.h"

enum {
    HUGE_PAGE = 2 << 20,
    LEAST_KEPT = 32 << 20, /* malloc keeps smaller ones itself */
    MOST_KEPT = 1 << 30,
};

#define KEPT_FOR DREF_SECOND

static struct {
    pthread_mutex_t lock;
    size_t sessions;
    void *block;
    int64_t kept_at;
} spare = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* For the huge pages that lie wholly in the block. */
static void advise(char *block, size_t size, int advice)
{
    size_t gap = -(uintptr_t)block % HUGE_PAGE;
    if (block && size >= gap + HUGE_PAGE)
        madvise(block + gap, (size - gap) / HUGE_PAGE * HUGE_PAGE, advice);
}

/* Takes the spare block, if it was kept before `limit`. */
static void *take_spare(int64_t limit)
{
    pthread_mutex_lock(&spare.lock);
    void *block = spare.kept_at < limit ? spare.block : NULL;
    if (block)
        spare.block = NULL;
    pthread_mutex_unlock(&spare.lock);
    return block;
}

void *dref_results_alloc(size_t size)
{
    void *block = size >= LEAST_KEPT ? take_spare(INT64_MAX) : NULL;
    size_t capacity = block ? malloc_usable_size(block) : 0;
    if (block && capacity >= size && capacity - size <= size / 4)
        return block;

    dref_dealloc(block);
    block = dref_malloc(size);
    advise(block, size, MADV_HUGEPAGE);
    return block;
}

void dref_results_release(void *block, size_t size)
{
    /* In a forked child the lock may be held for ever. */
    if (block && size >= LEAST_KEPT && size <= MOST_KEPT && !dref_stream_forked()) {
        advise(block, malloc_usable_size(block), MADV_FREE);

        pthread_mutex_lock(&spare.lock);
        if (spare.sessions > 0) {
            void *older = spare.block;
            spare.block = block;
            spare.kept_at = dref_clock_ns();
            block = older;
        }
        pthread_mutex_unlock(&spare.lock);
    }
    dref_dealloc(block);
}

void dref_results_enter(void)
{
    pthread_mutex_lock(&spare.lock);
    spare.sessions++;
    pthread_mutex_unlock(&spare.lock);
}

void dref_results_review(void)
{
    dref_dealloc(take_spare(dref_clock_ns() - KEPT_FOR));
}

void dref_results_leave(void)
{
    pthread_mutex_lock(&spare.lock);
    spare.sessions--;
    pthread_mutex_unlock(&spare.lock);
    dref_dealloc(take_spare(INT64_MAX));
}
