/* What lies behind the handles of the stand-in for cuBLASLt.
 *
 * Where the real library would refuse a malformed call, this one aborts: its caller has another
 * way to multiply, so a refusal would go unnoticed. */
#ifndef DREF_TESTS_FAKES_CUBLASLT_OBJECTS_H
#define DREF_TESTS_FAKES_CUBLASLT_OBJECTS_H

#include <cublasLt.h>

#include "tests/fakes/hooks.h"

#define REQUIRE(condition, ...) ((condition) ? (void)0 : fake_misuse("cuBLASLt: " __VA_ARGS__))

/* Opens each entry point that DREF_FAKE_FAIL may fail. */
#define INTERCEPT()                                                                                \
    do {                                                                                           \
        int code;                                                                                  \
        if (fake_intercept(__func__, &code))                                                       \
            return (cublasStatus_t)code;                                                           \
    } while (0)

enum {
    MATRIX_A,
    MATRIX_B,
    MATRIX_C,
    MATRIX_D,
    MATRICES,
};

/* The first member of each live object. */
typedef enum lt_tag {
    LT_HANDLE = 0x4c740001,
    LT_LAYOUT,
    LT_OPERATION,
    LT_PREFERENCE,
} lt_tag;

typedef struct lt_handle {
    lt_tag tag;
    int device;
} lt_handle;

/* Column-major. */
typedef struct lt_layout {
    lt_tag tag;
    cudaDataType type;
    int32_t batch_count;
    int64_t rows;
    int64_t columns;
    int64_t leading;
    int64_t batch_stride;
} lt_layout;

typedef struct lt_operation {
    lt_tag tag;
    cublasComputeType_t compute;
    cudaDataType scale;
    int32_t transposes[2]; /* of A and B */
    uint32_t epilogue;
    const void *bias;
} lt_operation;

typedef struct lt_preference {
    lt_tag tag;
    uint32_t reductions;
    uint32_t alignments[MATRICES];
    uint64_t workspace;
} lt_preference;

/* One call, copied as it was made. */
typedef struct lt_product {
    lt_operation operation;
    lt_layout layouts[MATRICES];
    const void *matrices[MATRICES];
    double alpha;
    double beta;
    bool rounds_parts; /* the sum is split in two, and each part is rounded to D's type */
    void *workspace;
    size_t workspace_size;
} lt_product;

#pragma GCC visibility push(hidden)

/* Gives `object` back if it is alive and of this kind. */
void *lt_object(const void *object, lt_tag tag);

size_t lt_element_size(cudaDataType type);

/* The bytes from the first element to just past the last. */
size_t lt_extent(const lt_layout *layout);

/* The `run` of a fake_operation whose state is an lt_product. */
bool lt_multiply(void *state);

#pragma GCC visibility pop

#endif
