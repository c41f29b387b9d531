/* The micro-kernel for elements of type T: TILE_ROWS by TILE_VECTORS vectors of sums stay in
 * registers while a packed tile of the right matrix streams past. Follows vector.h. */
#define TILE_COLUMNS (TILE_VECTORS * LANES)

/* The last rows of a block, if they are this few, get a tile of their own. */
#define SHORT_ROWS (TILE_ROWS * 2 / 3)

/* The vector from `column` on, in a line of the right matrix that is cut into tiles. */
INLINE VECTOR *NAME(in_tiles)(const dref_window *window, T *line, i64 column)
{
    u64 at = column - window->first;
    return (VECTOR *)(line + window->first + at / TILE_COLUMNS * window->tile_stride +
                      at % TILE_COLUMNS);
}

/* No sum that is stored depends on the rest of a last tile, but subnormals there would be slow. */
INLINE void NAME(pad_tile)(const dref_window *window, T *line)
{
    ROLLED
    for (u64 v = (window->panel.length + LANES - 1) / LANES; v % TILE_VECTORS != 0; v++)
        *NAME(in_tiles)(window, line, window->first + v * LANES) = (VECTOR){0};
}

/* `rows` and `vectors` are constants, so that the loops over them unroll. */
INLINE void NAME(tile)(int rows, int vectors, const T *left, const T *right, i64 depth, T *sums,
                       i64 stride, bool adds)
{
    VECTOR totals[TILE_ROWS][TILE_VECTORS];
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int v = 0; v < vectors; v++) {
            totals[row][v] = (VECTOR){0};
            __builtin_prefetch(sums + row * stride + v * LANES, 1);
        }
    }

    for (i64 k = 0; k < depth; k++) {
        const VECTOR *line = (const VECTOR *)(right + k * TILE_COLUMNS);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            VECTOR factor = NAME(splat)(left[row * DREF_ABI_LEFT_STRIDE + k]);
            UNROLLED
            for (int v = 0; v < vectors; v++)
                totals[row][v] += factor * line[v];
        }
    }

    UNROLLED
    for (int row = 0; row < rows; row++) {
        VECTOR *line = (VECTOR *)(sums + row * stride);
        UNROLLED
        for (int v = 0; v < vectors; v++)
            line[v] = adds ? line[v] + totals[row][v] : totals[row][v];
    }
}

static void NAME(multiply_tiles)(const void *left, const void *packed, i64 tile_stride, i64 depth,
                                 const dref_panel *sums, bool adds, const dref_panel *ahead)
{
    /* Asked for all at once, the lines would be waited for. So each tile asks for its share. */
    const i64 tiles = i64_maximum((sums->length + TILE_COLUMNS - 1) / TILE_COLUMNS, 1);
    const i64 share = (ahead->length + tiles - 1) / tiles;
    i64 asked = 0;

    const T *right = packed;
    for (i64 column = 0; column < sums->length; column += TILE_COLUMNS, right += tile_stride) {
        T *to = (T *)sums->data + column;
        i64 rest = sums->length - column;

        for (; asked < (column / TILE_COLUMNS + 1) * share; asked += 64) {
            for (i64 line = 0; line < ahead->lines; line++)
                __builtin_prefetch((const char *)ahead->data + line * ahead->stride + asked, 0, 2);
        }

        if (sums->lines == 1) {
            NAME(tile)(1, TILE_VECTORS, left, right, depth, to, 0, adds);
        } else if (sums->lines <= SHORT_ROWS) {
            NAME(tile)(SHORT_ROWS, TILE_VECTORS, left, right, depth, to, sums->stride, adds);
        } else if (rest > TILE_COLUMNS / 2) {
            NAME(tile)(TILE_ROWS, TILE_VECTORS, left, right, depth, to, sums->stride, adds);
        } else {
            for (i64 at = 0; at < rest; at += LANES)
                NAME(tile)(TILE_ROWS, 1, left, right + at, depth, to + at, sums->stride, adds);
        }
    }
}
