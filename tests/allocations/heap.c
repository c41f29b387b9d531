#include "tests/allocations/heap.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The allocator behind this one. ASan's still finds misuse. */
#ifdef __SANITIZE_ADDRESS__
#define BEHIND(name) __asm__("__interceptor_" #name)
#else
#define BEHIND(name) __asm__("__libc_" #name)
#endif

void *real_malloc(size_t size) BEHIND(malloc);
void *real_calloc(size_t count, size_t size) BEHIND(calloc);
void *real_realloc(void *memory, size_t size) BEHIND(realloc);
void real_free(void *memory) BEHIND(free);

static atomic_long countdown;
static atomic_bool is_armed;
static atomic_bool is_for_good;
static atomic_bool has_failed;
static atomic_long live_blocks;
static _Thread_local bool is_spared;

void heap_fail(long nth, bool for_good)
{
    countdown = nth;
    is_for_good = for_good;
    is_armed = true;
}

void heap_mend(void)
{
    is_armed = false;
}

bool heap_has_failed(void)
{
    return has_failed;
}

long heap_live_blocks(void)
{
    return live_blocks;
}

static bool may_allocate(void)
{
    if (!is_armed || is_spared)
        return true;

    long left = --countdown;
    if (left > 0 || (left < 0 && !is_for_good))
        return true;

    has_failed = true;
    errno = ENOMEM;
    return false;
}

static void *counted(void *memory)
{
    live_blocks += memory != NULL;
    return memory;
}

#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

void *malloc(size_t size)
{
    return may_allocate() ? counted(real_malloc(size)) : NULL;
}

void *calloc(size_t count, size_t size)
{
    return may_allocate() ? counted(real_calloc(count, size)) : NULL;
}

void *realloc(void *memory, size_t size)
{
    if (!memory)
        return malloc(size);
    return may_allocate() ? real_realloc(memory, size ? size : 1) : NULL;
}

void free(void *memory)
{
    live_blocks -= memory != NULL;
    real_free(memory);
}

/* ASan has a strdup of its own, which would go past this malloc. */
char *strdup(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = malloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

/* ASan calls this as a thread starts, and dies if it fails. */
int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes)
{
    is_spared = true;
    int (*real)(pthread_t, pthread_attr_t *) = dlsym(RTLD_NEXT, "pthread_getattr_np");
    int result = real(thread, attributes);
    is_spared = false;
    return result;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#pragma GCC visibility pop
