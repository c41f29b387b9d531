/* Small programs that call the stand-ins directly. */
#ifndef DREF_TESTS_FAKES_DIRECT_H
#define DREF_TESTS_FAKES_DIRECT_H

#include <cuda.h>

#include "tests/unit/cuda/fakes.h"
#include "tests/unit/support.h"

#define GIVES(call, result) ck_assert_int_eq(call, result)
#define WORKS(call) GIVES(call, CUDA_SUCCESS)

/* Starts a kernel's definition. */
#define KERNEL "extern \"C\" __global__ void "

/* Makes the device current, and gives a new stream of it. */
CUstream direct_open(int ordinal);

CUdeviceptr direct_allocate(size_t size);
void *direct_pin(size_t size);
CUevent direct_record(CUstream stream);

/* Gives the one instance of what `stream` has captured. */
CUgraphExec direct_end_capture(CUstream stream);

/* The caller frees the cubin. */
char *direct_compile(const char *source, int architecture);

/* Loads `source` on the current device, and gives its kernel `k`. `out_module` may be NULL. */
CUfunction direct_load(const char *source, CUmodule *out_module);

/* Launches a kernel whose one parameter is a pointer. */
CUresult direct_launch(CUfunction kernel, unsigned blocks, unsigned threads, CUstream stream,
                       CUdeviceptr argument);

/* Runs `k(int *out)`, whose `body` this is, on device 0 with `count` integers that start as 0, and
 * gives what the wait for it gave. */
CUresult direct_run(const char *body, unsigned blocks, unsigned threads, int *out, size_t count);

/* Hides standard error from now on; requires that `words` were written to it. */
void direct_capture(void);
void direct_expect_said(const char *words);

/* Requires that `program`, in a new process, writes `words` and dies of `signal`. */
void direct_expect_death(void (*program)(int), int argument, int signal, const char *words);

#endif
