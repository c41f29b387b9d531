/* Preloaded into a daemon, this counts its allocations in the first word of the file that
 * DREF_TEST_TALLY names. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC visibility push(default)

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *memory, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static atomic_long early;
static atomic_long *tally = &early;

__attribute__((constructor)) static void open_tally(void)
{
    const char *path = getenv("DREF_TEST_TALLY");
    int file = path ? open(path, O_RDWR) : -1;
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (tally == MAP_FAILED)
        _exit(EXIT_FAILURE);
    close(file);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

void *malloc(size_t size)
{
    ++*tally;
    return real_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    ++*tally;
    return real_calloc(count, size);
}

void *realloc(void *memory, size_t size)
{
    ++*tally;
    return real_realloc(memory, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    ++*tally;
    return real_memalign(alignment, size);
}

int posix_memalign(void **out_memory, size_t alignment, size_t size)
{
    *out_memory = aligned_alloc(alignment, size);
    return *out_memory ? 0 : ENOMEM;
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
