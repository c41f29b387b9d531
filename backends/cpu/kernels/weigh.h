/* The running softmax of one row of attention, for elements of type T. Follows vector.h, and for
 * f32 maths.h. */

/* e^x for x <= 0. A weight that would be subnormal is 0, since multiplying by it can be slow. */
INLINE VECTOR NAME(decay)(VECTOR x)
{
#if LANES * 4 == VECTOR_SIZE
    return f32x_select(x < -EXP_NORMAL, (f32x){0}, f32x_exp_normal(x));
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = f64_exp(x[lane]);
    return x;
#endif
}

/* A NaN is passed over, and tells in its own weight. */
INLINE T NAME(highest)(const VECTOR *scores, i64 count, T top)
{
    VECTOR tops[2] = {NAME(splat)(top), NAME(splat)(top)};
    for (i64 at = 0; at < count / 2; at++) {
        tops[0] = NAME(greater)(scores[2 * at], tops[0]);
        tops[1] = NAME(greater)(scores[2 * at + 1], tops[1]);
    }
    VECTOR all = NAME(greater)(scores[count - 1], NAME(greater)(tops[0], tops[1]));
    return FOLD(all, NAME(greater))[0];
}

/* Makes the row's sums relative to `top`, if that is higher than its own. */
INLINE void NAME(raise_top)(dref_weighing *row, T top)
{
    if (top > (T)row->top) {
        VECTOR decay = NAME(decay)(NAME(splat)((T)row->top - top));
        for (i64 at = 0; at < row->columns; at += LANES)
            *(VECTOR *)((T *)row->totals + at) *= decay;
        row->weights *= decay[0];
        row->top = top;
    }
}

/* What scores are taken from, to become weights. */
INLINE VECTOR NAME(base_of)(const dref_weighing *row)
{
    return NAME(splat)(row->top == -INFINITE ? 0 : row->top);
}

static void NAME(weigh)(dref_weighing *row, void *scores, i64 keys, void *weights)
{
    VECTOR *from = scores;
    i64 count = (keys + LANES - 1) / LANES;
    from[count - 1] =
        NAME(padded)(from[count - 1], keys - (count - 1) * LANES, NAME(splat)(-INFINITE));

    NAME(raise_top)(row, NAME(highest)(from, count, row->top));

    VECTOR base = NAME(base_of)(row);
    VECTOR sum = {0};
    for (i64 at = 0; at < count; at++)
        sum += ((VECTOR *)weights)[at] = NAME(decay)(from[at] - base);
    row->weights += NAME(fold_sum)(sum);
}

static void NAME(join)(dref_weighing *row, const dref_weighing *other)
{
    NAME(raise_top)(row, other->top);

    VECTOR decay = NAME(decay)(NAME(splat)(other->top) - NAME(base_of)(row));
    for (i64 at = 0; at < row->columns; at += LANES)
        *(VECTOR *)((T *)row->totals + at) += *(const VECTOR *)((T *)other->totals + at) * decay;
    row->weights += other->weights * decay[0];
}

static void NAME(average)(const dref_weighing *row)
{
    VECTOR share = NAME(splat)(1 / f64_maximum(row->weights, 1));
    for (i64 at = 0; at < row->columns; at += LANES)
        *(VECTOR *)((T *)row->totals + at) *= share;
}
