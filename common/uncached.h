/* Copying past the caches, where the processor can. That spares it reading the lines that it is
 * about to overwrite, and pays for whatever no cache could hold. */
#ifndef DREF_COMMON_UNCACHED_H
#define DREF_COMMON_UNCACHED_H

#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum {
    DREF_UNCACHED_SIZE = 16 << 20 /* bytes that are taken to fit in no cache */
};

#ifdef __SSE2__
static inline void dref_uncached_vector(char *target, const char *source)
{
    _mm_stream_si128((__m128i *)target, _mm_loadu_si128((const __m128i *)source));
}
#endif

/* Other threads may not see the bytes until dref_uncached_end. */
static inline void dref_uncached_write(char *target, const char *source, size_t size)
{
    size_t done = 0;
#ifdef __SSE2__
    const size_t vector = sizeof(__m128i), line = 64, ahead = 1024;
    done = -(uintptr_t)target % vector;
    if (done > size)
        done = 0;
    else if (done > 0)
        memcpy(target, source, done);

    for (; (uintptr_t)(target + done) % line != 0 && done + vector <= size; done += vector)
        dref_uncached_vector(target + done, source + done);
    for (; done + line <= size; done += line) {
        __builtin_prefetch(source + done + ahead);
#pragma GCC unroll 4
        for (size_t i = 0; i < line; i += vector)
            dref_uncached_vector(target + done + i, source + done + i);
    }
    for (; done + vector <= size; done += vector)
        dref_uncached_vector(target + done, source + done);
#endif
    memcpy(target + done, source + done, size - done);
}

static inline void dref_uncached_end(void)
{
#ifdef __SSE2__
    _mm_sfence();
#endif
}

/* As memcpy, for a piece that comes after `position` bytes of the same tensor. */
static inline void dref_copy_piece(void *target, const void *source, size_t size, size_t position)
{
    if (position < DREF_UNCACHED_SIZE) {
        memcpy(target, source, size);
    } else {
        dref_uncached_write(target, source, size);
        dref_uncached_end();
    }
}

#endif
