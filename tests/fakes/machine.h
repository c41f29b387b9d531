/* What a kernel built by NVRTC's stand-in shares with the driver's, which runs it. C and C++. */
#ifndef DREF_TESTS_FAKES_MACHINE_H
#define DREF_TESTS_FAKES_MACHINE_H

enum {
    FAKE_WARP_SIZE = 32,
    FAKE_MAX_THREADS = 1024,
    FAKE_MAX_SHARED = 227 * 1024,
    FAKE_SHARED_GUARD = 1024
};

typedef struct fake_index {
    unsigned x, y, z;
} fake_index;

typedef enum fake_warp_call {
    FAKE_SYNC_WARP,
    FAKE_BALLOT,
    FAKE_SHUFFLE,
    FAKE_SHUFFLE_UP,
    FAKE_SHUFFLE_DOWN,
    FAKE_SHUFFLE_XOR
} fake_warp_call;

typedef enum fake_trap {
    FAKE_TRAP_ASKED_FOR,
    FAKE_TRAP_MISALIGNED,
    FAKE_TRAP_OUT_OF_BOUNDS,
    FAKE_TRAP_UNDEFINED_ARITHMETIC,
    FAKE_TRAP_SHUFFLE_WIDTH
} fake_trap;

typedef enum fake_access {
    FAKE_READ,
    FAKE_WRITE,
    FAKE_PEEK,  /* a volatile read, which may see any write */
    FAKE_UPDATE /* an atomic or a volatile write */
} fake_access;

/* Each module has one, under the name fake_machine_state. */
typedef struct fake_machine {
    fake_index thread;
    unsigned lane;
    fake_index block;
    fake_index block_size;
    fake_index grid_size;

    /* Gives the number of threads that voted true. `site` tells barriers apart. */
    unsigned (*barrier)(int site, int vote);

    /* Gives the `value` of lane `source`, or for a ballot the lanes whose value is not zero. */
    unsigned long long (*meet)(fake_warp_call call, unsigned mask, unsigned long long value,
                               unsigned source);

    /* Only in an audited module. */
    void (*access)(const void *address, unsigned long size, fake_access kind);

    /* Does not return. */
    void (*trap)(fake_trap trap, unsigned line);
} fake_machine;

typedef struct fake_parameter {
    unsigned size;
    unsigned alignment;
} fake_parameter;

/* Each kernel has one, under the name fake_kernel_NAME. */
typedef struct fake_kernel {
    void (*run_thread)(void **arguments);
    unsigned max_threads;
    unsigned parameter_count;
    const fake_parameter *parameters;
} fake_kernel;

#endif
