/* Reading a contraction, with the sizes of one launch, as calls of a BLAS. */
#ifndef DREF_BACKENDS_CUDA_BLAS_PRODUCT_H
#define DREF_BACKENDS_CUDA_BLAS_PRODUCT_H

#include "backends/schedule.h"
#include "task/binding.h"

/* result[row, column] = scale * sum(left[row, depth] * right[depth, column])
 *                       + addend[row, column] + bias[column] */
typedef enum dref_blas_product_part {
    DREF_PRODUCT_LEFT,
    DREF_PRODUCT_RIGHT,
    DREF_PRODUCT_RESULT,
    DREF_PRODUCT_ADDEND,
    DREF_PRODUCT_BIAS,
    DREF_PRODUCT_PARTS,
} dref_blas_product_part;

enum {
    DREF_PRODUCT_NONE = -1, /* in place of a tensor: an addend or a bias that is not there */
    DREF_PRODUCT_SUMS = -2, /* likewise: a result that is a contraction's bare sums */
};

/* One or more loops, run as one. Strides are in elements, and never negative. */
typedef struct dref_blas_product_axis {
    int64_t size;
    int64_t strides[DREF_PRODUCT_PARTS];
} dref_blas_product_axis;

/* The result, the addend and the bias are contiguous in the columns, and each factor in one of its
 * two axes. No matrix overlaps itself. Sizes, and strides within a matrix, fit in 32 bits. */
typedef struct dref_blas_product {
    dref_dtype factor_dtype;
    dref_dtype result_dtype; /* the addend's and the bias's too */
    double scale;

    int tensors[DREF_PRODUCT_PARTS];
    int64_t starts[DREF_PRODUCT_PARTS];

    dref_blas_product_axis rows;
    dref_blas_product_axis columns;
    dref_blas_product_axis depth;
    dref_blas_product_axis batch; /* within one call; the bias does not move with it */
    dref_blas_product_axis calls;
} dref_blas_product;

/* True if the whole of the stage is such a product, large enough to be worth a library's while,
 * and certain to stay within its tensors. Never allocates. */
bool dref_blas_product_find(const dref_stage *stage, const dref_binding *binding,
                            dref_blas_product *out_product);

/* The same for one term alone. Its result has the contraction's dtype, and lies among those of the
 * other terms in a dense array of [term][batch][rows][columns]. */
bool dref_blas_product_find_term(const dref_stage *stage, int term, const dref_binding *binding,
                                 dref_blas_product *out_product);

#endif
