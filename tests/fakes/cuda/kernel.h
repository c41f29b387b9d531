/* Loaded kernels, and running them. */
#ifndef DREF_TESTS_FAKES_CUDA_KERNEL_H
#define DREF_TESTS_FAKES_CUDA_KERNEL_H

#include "tests/fakes/cuda/state.h"
#include "tests/fakes/machine.h"

#pragma GCC visibility push(hidden)

typedef struct fake_span {
    char *bytes;
    size_t size;
} fake_span;

typedef struct fake_module {
    fake_device *device;
    void *library;
    char *object; /* the library's file */
    fake_machine *machine;
    char *dynamic_shared; /* NULL unless the source declares it */
    LIST_HEAD(, fake_function) functions;
    bool audited;
    size_t launches; /* queued or running */
} fake_module;

typedef struct fake_function {
    LIST_ENTRY(fake_function) link;
    CUfunction handle;
    fake_module *module;
    const fake_kernel *kernel;
    char *name;

    fake_span *shared; /* the static arrays that it may use */
    size_t shared_count;
    size_t static_shared; /* the bytes of those that it surely has */
    size_t dynamic_limit;
} fake_function;

typedef struct fake_grid {
    const fake_function *function;
    fake_index size;
    fake_index block_size;
    size_t dynamic_shared;
    void **arguments;
    fake_span *reach; /* the allocations that the arguments point into */
    size_t reach_count;
    uint64_t seed;
    bool drops_barriers;
} fake_grid;

/* ---- grid.c, which needs no lock ---- */

/* Runs every thread, one grid at a time. A fault is printed, and its error returned. */
CUresult fake_grid_run(const fake_grid *grid);

/* ---- fibre.c ---- */

typedef struct fake_fibre fake_fibre;

/* A fibre that starts in `main`, which never returns. There are FAKE_MAX_THREADS, and one more. */
fake_fibre *fake_fibre_take(void (*main)(void));
void fake_fibre_give_back(fake_fibre *fibre);
void fake_fibres_give_back_all(void);

/* NULL is the thread's own stack. */
void fake_fibre_switch(fake_fibre *from, fake_fibre *to);

#pragma GCC visibility pop

#endif
