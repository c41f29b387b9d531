/* An attention, on kernels/attention.cuh. No score reaches the card's memory.
 *
 * Many rows go in tiles: a block takes its rows through the keys, with two products for each tile
 * of them. A few rows, as in decoding, would leave the tiles and the card empty. They go to teams
 * that share out the keys, as those of any other reduction across memory do. */
#include "backends/cuda/emit_tile.h"

static const char *type_of(const dref_emitter *e)
{
    return dref_c_type(e->stage->attention->dtype);
}

static const char *product_type_of(const dref_emitter *e)
{
    return dref_c_type(e->stage->attention->scores.sum->dtype);
}

/* Given the product of the current row and key. */
static dref_code emit_score(dref_emitter *e, dref_code product)
{
    const dref_attention *attention = e->stage->attention;
    int hoisted_count = e->hoisted_count;
    dref_emit_remember(e, attention->scores.sum, product);
    dref_code score = dref_emit_scalar(e, attention->score);
    e->hoisted_count = hoisted_count;
    return score;
}

/* ---- In teams ---- */

static void emit_values(dref_emitter *e, int width)
{
    const dref_attention *attention = e->stage->attention;
    const dref_expr *value = attention->mean.right;

    dref_emit_line(e, "%s values[%d];", type_of(e), width);
    dref_cuda_lanes lanes = dref_cuda_open_lanes(e, attention->columns.loops->index, width, value);
    dref_emit_line(e, "values[%s] = %s;", dref_cuda_lane(width), dref_emit_scalar(e, value).text);
    dref_cuda_close_lanes(e, &lanes);
}

/* The host has seen to it that the depth's innermost loop is whole packs. */
static dref_code emit_shared_product(dref_emitter *e, int width)
{
    const dref_dot *scores = &e->stage->attention->scores;
    dref_code product = dref_emit_variable(e, product_type_of(e), "0");
    dref_code depth = dref_cuda_emit_steps(e, scores->depth);
    uint32_t scope = e->scope;

    dref_emit_line(e, "#pragma unroll 1");
    dref_emit_line(
        e,
        "for (i64 at = place_in_crew(me) * %d; at < %s && !fault.raised; at += me.spread * %d) {",
        width, depth.text, width);
    dref_cuda_locate_step(e, scores->depth, "at");
    dref_cuda_emit_accumulate_along(e, scores->sum->reduce, width, product);
    dref_emit_line(e, "}");
    e->scope = scope;
    return dref_emit_variable(e, product_type_of(e), "sum_crew(me, %s)", product.text);
}

/* The values are asked for first, so that they arrive while the score is worked out. A crew stays
 * together, whatever one of them has met. */
void dref_cuda_emit_keys(dref_emitter *e, const char *means, int width)
{
    const dref_loop *key = e->stage->attention->keys.loops;
    uint32_t scope = e->scope;

    dref_emit_line(e, "const share keys = {me.worker, team_bits + part_bits};");
    dref_code steps =
        dref_emit_variable(e, "i64", "keys.steps(%s)", dref_emit_scalar(e, key->bound).text);
    dref_emit_line(e, "#pragma unroll 1");
    dref_emit_line(e, "for (i64 step = 0; step < %s; step++) {", steps.text);
    dref_emit_line(e, "const i64 k%d = keys.at(step);", key->index);
    e->scope |= dref_index_bit(key->index);

    emit_values(e, width);
    dref_code score = emit_score(e, emit_shared_product(e, width));
    dref_emit_line(e, "weigh_key(%s, %s, values);", means, score.text);
    if (dref_cuda_emitter_of(e)->checks)
        dref_emit_line(e, "if (__any_sync(crew_of(me), fault.raised)) break;");
    dref_emit_line(e, "}");
    e->scope = scope;
}

/* ---- In tiles ---- */

/* Beyond a row's own keys the score is -inf. */
static void emit_scores(dref_emitter *e)
{
    const dref_attention *attention = e->stage->attention;
    int key = attention->keys.loops->index;
    uint32_t scope = e->scope;

    dref_emit_line(e, "tile scores = {};");
    dref_cuda_emit_product(e, &(dref_cuda_product){
                                  .dot = &attention->scores,
                                  .sums = "scores",
                                  .ragged = DREF_RAGGED_COLUMNS,
                                  .first_step = "0",
                                  .end_step = "query_size",
                                  .column = key,
                                  .first_column = "first_key",
                                  .end_column = "keys",
                              });

    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int n = 0; n < tile::OWN_ROWS; n++) {");
    dref_cuda_locate_step(e, attention->rows, "first_row + tile::row(n)");
    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int lane = 0; lane < tile::OWN_LANES; lane++) {");
    dref_emit_line(e, "const i64 k%d = first_key + tile::column(lane);", key);
    e->scope |= dref_index_bit(key);

    dref_code product = dref_emit_variable(e, product_type_of(e), "scores.at[n][lane]");
    dref_emit_line(e, "scores.at[n][lane] = -INFINITE;");
    dref_emit_line(e, "if (k%d < memory.lengths[tile::row(n)]) {", key);
    dref_emit_line(e, "scores.at[n][lane] = %s;", emit_score(e, product).text);
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");
    dref_emit_line(e, "}");
    e->scope = scope;
}

/* Opens a block for each tile of means that has columns. They are `sums`, from `group_column`. */
static void open_groups(dref_emitter *e)
{
    const dref_cuda_tile *tile = &dref_cuda_routine_of(e)->tile;
    dref_emit_line(e, "#pragma unroll");
    dref_emit_line(e, "for (int group = 0; group < %d; group++) {", tile->groups);
    dref_emit_line(e, "const i64 group_column = first_column + group * %d;", tile->columns);
    dref_emit_line(e, "tile *sums = &means.groups[group];");
    dref_emit_line(e, "if (group_column >= columns) continue;");
}

static void emit_weighted_values(dref_emitter *e, dref_code end_key)
{
    const dref_attention *attention = e->stage->attention;
    open_groups(e);
    dref_cuda_emit_product(e,
                           &(dref_cuda_product){
                               .dot = &attention->mean,
                               .sums = "sums[0]",
                               .weights = "memory.weights",
                               .ragged = attention->ragged ? DREF_RAGGED_DEPTH : DREF_RAGGED_NONE,
                               .first_step = "first_key",
                               .end_step = end_key.text,
                               .column = attention->columns.loops->index,
                               .first_column = "group_column",
                               .end_column = "columns",
                           });
    dref_emit_line(e, "}");
}

static void emit_key_tiles(dref_emitter *e)
{
    int side = dref_cuda_routine_of(e)->tile.columns;
    dref_emit_line(e, "#pragma unroll 1");
    dref_emit_line(e, "for (i64 first_key = 0; first_key < keys; first_key += %d) {", side);
    emit_scores(e);
    dref_emit_line(e, "means.weigh(scores, memory);");
    emit_weighted_values(e,
                         dref_emit_variable(e, "i64", "i64_minimum(keys, first_key + %d)", side));
    if (dref_cuda_emitter_of(e)->checks)
        dref_emit_line(e, "if (__syncthreads_or(fault.raised)) break;");
    dref_emit_line(e, "}");
}

static void remember_mean(dref_emitter *e)
{
    dref_emit_remember(e, e->stage->attention->mean.sum, (dref_code){"sums->at[0][lane]"});
}

void dref_cuda_emit_attention(dref_emitter *e)
{
    const dref_attention *attention = e->stage->attention;
    dref_cuda_open_tile(e, "attention_memory");
    dref_emit_line(e, "const i64 columns = %s;", DREF_CUDA_COUNT(e, columns));
    dref_emit_line(e, "const i64 query_size = %s;",
                   dref_cuda_emit_steps(e, attention->scores.depth).text);
    dref_emit_line(e, "const i64 keys = %s;", dref_cuda_emit_longest(e, attention->keys).text);

    dref_emit_line(e, "tile_means<tile, %d> means = {};", dref_cuda_routine_of(e)->tile.groups);
    dref_emit_line(e, "means.begin();");
    emit_key_tiles(e);
    dref_emit_line(e, "means.finish();");

    open_groups(e);
    dref_cuda_emit_epilogue(e, "group_column", "sums", 1, remember_mean);
    dref_emit_line(e, "}");
    dref_cuda_close_tile(e);
}
