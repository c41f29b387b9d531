/* Seeded random products and attentions, with prologues, lets and permuted epilogues. */
#ifndef DREF_TESTS_BACKENDS_RANDOM_LAYER_H
#define DREF_TESTS_BACKENDS_RANDOM_LAYER_H

#include "common/bytes.h"

enum {
    RANDOM_LAYER_KINDS = 18
};

/* Appends a task that takes the floats x[G, R, M, K], w[G, N, K], u[G, K, N], v[G, N, E], b[N] and
 * c[K], all tame, then ids: i32[N] and s: i64. Small errors stay small in its one output. */
void random_layer_write(dref_bytes *text, int kind, uint64_t *random);

#endif
