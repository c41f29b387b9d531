/* What the driver's stand-in offers to the stand-ins of the libraries above it.
 *
 * Any thread may call these. A `device` is an ordinal of this process, as in cuDeviceGet. Device
 * pointers cannot be dereferenced: fake_view gives the bytes behind them. */
#ifndef DREF_TESTS_FAKES_HOOKS_H
#define DREF_TESTS_FAKES_HOOKS_H

#include <stdbool.h>
#include <stddef.h>

#include <cuda.h>

/* Stands for a kernel of a library. Its callbacks run on any thread, one at a time. */
typedef struct fake_operation {
    const char *name; /* a literal, for traces and messages */

    /* Does the work once the stream has come to it, and never blocks. Returning false leaves it
     * pending: the stream stands still, and `run` is called again later. */
    bool (*run)(void *state);

    /* Only for work that other processes wait on. A background thread asks about every
     * millisecond, and from the first true drives the stream until this operation is done, with no
     * help from the program. It may call nothing that this header or cuda.h declares. */
    bool (*is_awaited)(void *state);

    /* Optional. Called once, after `run` has finished or the context has died. */
    void (*release)(void *state);
    void *state;

    /* A stream that is capturing keeps the operation, and never runs it. This makes the state for
     * one launch of the graph, and may call as little as `is_awaited`. The captured state is
     * released with the last graph that has it. */
    void *(*copy)(const void *state);
} fake_operation;

#pragma GCC visibility push(default)

/* Queues a copy of `operation` as cuLaunchKernel would: the stream must belong to the current
 * context, a sticky error is returned, and a full queue blocks. On failure nothing is called. */
CUresult fake_enqueue(CUstream stream, const fake_operation *operation);

/* Only within `run`: the host's view of `size` bytes at `pointer`, good until `run` returns. Unless
 * they lie in one live allocation of the stream's device, or in pinned memory, this returns NULL
 * and the context dies of CUDA_ERROR_ILLEGAL_ADDRESS. `size` is not zero. */
void *fake_view(const void *pointer, size_t size);

/* Each gives -1 if there is none. */
int fake_current_device(void);
int fake_stream_device(CUstream stream);
int fake_memory_device(const void *pointer);

bool fake_is_capturing(CUstream stream);

/* For a library's call that allocates or waits: true if a capture forbids that to the calling
 * thread, and is now invalidated. */
bool fake_is_unsafe_now(void);

/* Traces a call of `function`, and tells whether DREF_FAKE_FAIL wants it to do nothing but return
 * `*out_code`. */
bool fake_intercept(const char *function, int *out_code);

/* Prints what the program did wrong, and aborts. */
_Noreturn void fake_misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));

#pragma GCC visibility pop

#endif
