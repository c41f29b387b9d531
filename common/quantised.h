/* GGUF's Q8_0 and Q4_0. A block of 32 elements is an f16 scale, and then their levels: 32 signed
 * bytes (q8), or 16 bytes whose low nibbles are the first 16 levels and whose high nibbles are the
 * rest, each offset by 8 (q4). An element is its level times the scale, which is exact in f32. */
#ifndef DREF_COMMON_QUANTISED_H
#define DREF_COMMON_QUANTISED_H

#include "common/type.h"

/* Element `at` of an array of blocks, which need not be aligned. */
float dref_quantised_element(dref_dtype dtype, const void *blocks, size_t at);

/* All the elements of one block. */
void dref_dequantise_block(dref_dtype dtype, const void *block, float *out_values);

/* Makes one block of DREF_QUANT_BLOCK `values`, with the bits that GGUF's reference gives. If one
 * of them is not finite, or the scale is beyond f16, no element of the block is finite. */
void dref_quantise_block(dref_dtype dtype, const float *values, void *block);

#endif
