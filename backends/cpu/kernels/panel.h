/* What is done with a panel of the right matrix, whose elements are of type STORED and become
 * vectors of T through READ. Weights are widened in registers, and never copied in a matvec. Each
 * routine comes in two forms, for lines that run along the depth or along the columns. Follows
 * tile.h. */
#define ROUTINE(name) JOIN(JOIN(NAME(), STORED), _##name)
#define READ_AS(family, type, from, count) READ(family, type, from, count)
#define FETCH(from, count) READ_AS(VECTOR, STORED, from, count)

/* A matvec reads this many lines at once, and asks for the next as many as it goes. */
#define GROUP 4

/* ---- Lines along the depth: weights laid out as [N, K] ---- */

INLINE void ROUTINE(dots)(int lines, const STORED *right, i64 stride, i64 depth, const T *left,
                          T *sums)
{
    VECTOR totals[GROUP] = {0};
    i64 k = 0;
    for (; k + LANES <= depth; k += LANES) {
        UNROLLED
        for (int line = 0; line < lines; line++) {
            __builtin_prefetch(right + (line + GROUP) * stride + k);
            totals[line] += *(const VECTOR *)(left + k) * FETCH(right + line * stride + k, LANES);
        }
    }
    if (k < depth) {
        int rest = (depth - k) % LANES;
        VECTOR factor = NAME(padded)(*(const VECTOR *)(left + k), rest, (VECTOR){0});
        UNROLLED
        for (int line = 0; line < lines; line++)
            totals[line] += factor * FETCH(right + line * stride + k, rest);
    }

    UNROLLED
    for (int line = 0; line < lines; line++)
        sums[line] += NAME(fold_sum)(totals[line]);
}

static void ROUTINE(matvec_depth)(const dref_panel *right, const void *left, void *sums)
{
    const dref_panel panel = *right;
    const STORED *data = panel.data;

    i64 at = 0;
    for (; at + GROUP <= panel.lines; at += GROUP)
        ROUTINE(dots)
        (GROUP, data + at * panel.stride, panel.stride, panel.length, left, (T *)sums + at);
    for (; at < panel.lines; at++)
        ROUTINE(dots)
        (1, data + at * panel.stride, panel.stride, panel.length, left, (T *)sums + at);
}

static void ROUTINE(pack_depth)(const dref_panel *right, void *packed, i64 tile_stride)
{
    const dref_panel panel = *right;
    i64 padded = (panel.lines + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;

    for (i64 column = 0; column < padded; column += LANES) {
        T *to = (T *)packed + column / TILE_COLUMNS * tile_stride + column % TILE_COLUMNS;
        const STORED *from = (const STORED *)panel.data + column * panel.stride;

        /* What this writes past the end of the depth lies in the tile's padding. */
        for (i64 k = 0; k < panel.length; k += LANES) {
            int count = i64_minimum(panel.length - k, LANES);
            VECTOR square[LANES];
            ROLLED
            for (int line = 0; line < LANES; line++) {
                bool exists = column + line < panel.lines;
                square[line] = exists ? FETCH(from + line * panel.stride + k, count) : (VECTOR){0};
            }

            NAME(transpose)(square);
            UNROLLED
            for (int line = 0; line < LANES; line++)
                *(VECTOR *)(to + (k + line) * TILE_COLUMNS) = square[line];
        }
    }
}

/* ---- Lines along the columns: weights laid out as [K, N] ---- */

INLINE void ROUTINE(scale_and_add)(int lines, const STORED *right, i64 stride, i64 columns,
                                   const T *left, T *sums)
{
    VECTOR factors[GROUP];
    UNROLLED
    for (int line = 0; line < lines; line++)
        factors[line] = NAME(splat)(left[line]);

    for (i64 at = 0; at < columns; at += LANES) {
        int count = i64_minimum(columns - at, LANES);
        VECTOR total = {0};
        UNROLLED
        for (int line = 0; line < lines; line++) {
            __builtin_prefetch(right + (line + GROUP) * stride + at);
            total += factors[line] * FETCH(right + line * stride + at, count);
        }
        *(VECTOR *)(sums + at) += total;
    }
}

static void ROUTINE(matvec_columns)(const dref_panel *right, const void *left, void *sums)
{
    const dref_panel panel = *right;
    const STORED *data = panel.data;

    i64 k = 0;
    for (; k + GROUP <= panel.lines; k += GROUP)
        ROUTINE(scale_and_add)
        (GROUP, data + k * panel.stride, panel.stride, panel.length, (const T *)left + k, sums);
    for (; k < panel.lines; k++)
        ROUTINE(scale_and_add)
        (1, data + k * panel.stride, panel.stride, panel.length, (const T *)left + k, sums);
}

static void ROUTINE(pack_columns)(const dref_panel *right, void *packed, i64 tile_stride)
{
    const dref_panel panel = *right;
    i64 padded = (panel.length + TILE_COLUMNS - 1) / TILE_COLUMNS * TILE_COLUMNS;

    for (i64 k = 0; k < panel.lines; k++) {
        const STORED *from = (const STORED *)panel.data + k * panel.stride;
        for (u64 column = 0; column < padded; column += LANES) {
            int count = i64_minimum(panel.length - (i64)column, LANES);
            T *to = (T *)packed + column / TILE_COLUMNS * tile_stride + column % TILE_COLUMNS;
            __builtin_prefetch(from + GROUP * panel.stride + column);
            *(VECTOR *)(to + k * TILE_COLUMNS) =
                count > 0 ? FETCH(from + column, count) : (VECTOR){0};
        }
    }
}
