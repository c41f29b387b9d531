/* What is done with a panel of the right matrix, whose elements are of type STORED and become
 * vectors of T through READ, unless they are QUANTISED. Weights are widened in registers, and never
 * copied in a matvec. Each routine comes in two forms, for lines that run along the depth or along
 * the columns. Follows tile.h. */
#define ROUTINE(name) JOIN(JOIN(NAME(), STORED), _##name)
#define READ_AS(family, type, from, count) READ(family, type, from, count)

/* Element `at` of a panel's line: where it lies, and a vector from there on. */
#undef PLACE
#undef FETCH
#if QUANTISED
#define PLACE(line, at) ((line) + (u64)(at) / BLOCK)
#define FETCH(panel, line, at, count)                                                              \
    LOAD_ALIGNED_BLOCKS(STORED, line, (panel).skipped + (at), count)
#else
#define PLACE(line, at) ((line) + (at))
#define FETCH(panel, line, at, count) READ_AS(VECTOR, STORED, (line) + (at), count)
#endif

/* A matvec reads STREAMS lines at once. They are far apart, so that each is part of one long run
 * through memory, which the processor can fetch ahead; neighbours would make many short runs.
 * An odd number of lines apart, they seldom fight for the same cache sets. */
#define STREAMS_APART(lines)                                                                       \
    ((lines) / STREAMS - ((lines) >= 32 * STREAMS && (lines) / STREAMS % 2 == 0))
#define FETCH_AHEAD(from) __builtin_prefetch((const char *)(from) + 1024)

/* Packing asks for memory this many lines ahead. */
#define PACK_AHEAD 16

/* ---- Lines along the depth: weights laid out as [N, K] ---- */

/* A step is a block, whose products are scaled once they have been added up, or a cache line. It
 * takes FACTORS vectors of the left row. */
#undef STEP
#undef FACTORS
#if QUANTISED
#define STEP BLOCK
#define FACTORS JOIN(STORED, _FACTORS)

/* The streams take turns. One block's chain of sums at a time would clog the processor's queue. */
INLINE void ROUTINE(step)(int streams, const STORED *from, i64 stride, const VECTOR *factors,
                          VECTOR *totals)
{
    VECTOR parts[STREAMS] = {0};
    UNROLLED
    for (int v = 0; v < BLOCK_VECTORS; v++) {
        UNROLLED
        for (int i = 0; i < streams; i++)
            parts[i] = NAME(in_order)(JOIN(STORED, x_dot)(from + i * stride, factors, v, parts[i]));
    }

    UNROLLED
    for (int i = 0; i < streams; i++) {
        FETCH_AHEAD(from + i * stride);
        totals[i] = NAME(in_order)(totals[i] + parts[i] * scale_widen(from[i * stride].scale));
    }
}
#else
#define STEP (64 / (int)sizeof(STORED))
#define FACTORS (STEP / LANES)

INLINE void ROUTINE(step)(int streams, const STORED *from, i64 stride, const VECTOR *factors,
                          VECTOR *totals)
{
    UNROLLED
    for (int i = 0; i < streams; i++) {
        FETCH_AHEAD(from + i * stride);
        UNROLLED
        for (int v = 0; v < FACTORS; v++)
            totals[i] += factors[v] * READ_AS(VECTOR, STORED, from + i * stride + v * LANES, LANES);
    }
}
#endif

INLINE void ROUTINE(dots)(int streams, i64 apart, const dref_panel *right, i64 line, const T *left,
                          const VECTOR *factors, T *sums)
{
    const STORED *from = (const STORED *)right->data + line * right->stride;
    i64 stride = apart * right->stride;
    VECTOR totals[STREAMS] = {0};

    i64 k = (u64)right->length / STEP * STEP;
    for (const STORED *at = from; at < PLACE(from, k); at = PLACE(at, STEP), factors += FACTORS)
        ROUTINE(step)(streams, at, stride, factors, totals);

    /* A block's regrouping is only sound while all is finite. Else the lines begin again. */
    VECTOR all = {0};
    UNROLLED
    for (int i = 0; i < streams; i++)
        all += totals[i];
    if (QUANTISED && !LIKELY(!NAME(any)(all - all != 0))) {
        k = 0;
        UNROLLED
        for (int i = 0; i < streams; i++)
            totals[i] = (VECTOR){0};
    }

    for (; k < right->length; k += LANES) {
        int count = i64_minimum(right->length - k, LANES);
        VECTOR factor = NAME(padded)(*(const VECTOR *)(left + k), count, (VECTOR){0});
        UNROLLED
        for (int i = 0; i < streams; i++)
            totals[i] += factor * FETCH(*right, from + i * stride, k, count);
    }

    UNROLLED
    for (int i = 0; i < streams; i++)
        sums[line + i * apart] += NAME(fold_sum)(totals[i]);
}

static void ROUTINE(matvec_depth)(const dref_panel *right, const void *left, void *sums)
{
    const dref_panel panel = *right;
    const VECTOR *factors = left;
#if QUANTISED
    VECTOR room[DREF_ABI_MATVEC_DEPTH / STEP * FACTORS];
    factors = JOIN(STORED, x_prepare)(factors, panel.length / STEP, room);
#endif

    i64 apart = STREAMS_APART(panel.lines);
    for (i64 line = 0; line < apart; line++)
        ROUTINE(dots)(STREAMS, apart, &panel, line, left, factors, sums);
    for (i64 line = apart * STREAMS; line < panel.lines; line++)
        ROUTINE(dots)(1, 0, &panel, line, left, factors, sums);
}

INLINE void ROUTINE(store_turned)(VECTOR *square, T *to)
{
    NAME(transpose)(square);
    UNROLLED
    for (int line = 0; line < LANES; line++)
        *(VECTOR *)(to + line * TILE_COLUMNS) = square[line];
}

static void ROUTINE(pack_depth)(const dref_panel *right, void *packed, i64 tile_stride)
{
    const dref_panel panel = *right;
    i64 padded = (panel.lines + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;

    for (i64 column = 0; column < padded; column += LANES) {
        T *to = (T *)packed + column / TILE_COLUMNS * tile_stride + column % TILE_COLUMNS;
        const STORED *from = (const STORED *)panel.data + column * panel.stride;

        /* Whole squares stay in registers. */
        i64 k = 0;
        for (; !QUANTISED && column + LANES <= panel.lines && k + LANES <= panel.length;
             k += LANES) {
            VECTOR square[LANES];
            UNROLLED
            for (int line = 0; line < LANES; line++) {
                __builtin_prefetch(PLACE(from + (line + LANES) * panel.stride, k), 0, 2);
                square[line] = FETCH(panel, from + line * panel.stride, k, LANES);
            }
            ROUTINE(store_turned)(square, to + k * TILE_COLUMNS);
        }

        /* What this writes past the end of the depth lies in the tile's padding. */
        for (; k < panel.length; k += LANES) {
            int count = i64_minimum(panel.length - k, LANES);
            VECTOR square[LANES];
            ROLLED
            for (int line = 0; line < LANES; line++) {
                bool exists = column + line < panel.lines;
                __builtin_prefetch(PLACE(from + (line + LANES) * panel.stride, k), 0, 2);
                square[line] =
                    exists ? FETCH(panel, from + line * panel.stride, k, count) : (VECTOR){0};
            }
            ROUTINE(store_turned)(square, to + k * TILE_COLUMNS);
        }
    }
}

/* ---- Lines along the columns: weights laid out as [K, N] ---- */

INLINE void ROUTINE(scale_and_add)(int streams, i64 apart, const dref_panel *right, i64 line,
                                   const T *left, T *sums)
{
    const STORED *from = (const STORED *)right->data + line * right->stride;
    i64 stride = apart * right->stride;
    VECTOR factors[STREAMS];
    UNROLLED
    for (int i = 0; i < streams; i++)
        factors[i] = NAME(splat)(left[line + i * apart]);

    for (i64 at = 0; at < right->length; at += LANES) {
        int count = i64_minimum(right->length - at, LANES);
        VECTOR total = {0};
        UNROLLED
        for (int i = 0; i < streams; i++) {
            FETCH_AHEAD(PLACE(from + i * stride, at));
            total += factors[i] * FETCH(*right, from + i * stride, at, count);
        }
        *(VECTOR *)(sums + at) += total;
    }
}

static void ROUTINE(matvec_columns)(const dref_panel *right, const void *left, void *sums)
{
    const dref_panel panel = *right;
    i64 apart = STREAMS_APART(panel.lines);
    for (i64 line = 0; line < apart; line++)
        ROUTINE(scale_and_add)(STREAMS, apart, &panel, line, left, sums);
    for (i64 line = apart * STREAMS; line < panel.lines; line++)
        ROUTINE(scale_and_add)(1, 0, &panel, line, left, sums);
}

static void ROUTINE(pack_columns)(const dref_panel *right, void *packed, i64 tile_stride)
{
    const dref_panel panel = *right;
    for (i64 k = 0; k < panel.lines; k++) {
        const STORED *from = (const STORED *)panel.data + k * panel.stride;
        T *to = (T *)packed + k * TILE_COLUMNS;

        i64 column = 0;
        for (; column + TILE_COLUMNS <= panel.length; column += TILE_COLUMNS, to += tile_stride) {
            UNROLLED
            for (int v = 0; v < TILE_VECTORS; v++) {
                FETCH_IN_TURN(PLACE(from + PACK_AHEAD * panel.stride, column + v * LANES), v);
                ((VECTOR *)to)[v] = FETCH(panel, from, column + v * LANES, LANES);
            }
        }

        ROLLED
        for (int at = 0; at < TILE_COLUMNS && column < panel.length; at += LANES) {
            int count = i64_minimum(panel.length - column - at, LANES);
            *(VECTOR *)(to + at) = count > 0 ? FETCH(panel, from, column + at, count) : (VECTOR){0};
        }
    }
}
