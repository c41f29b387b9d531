/* Attention is two contractions, run on a block of rows and one block of keys at a time. Where the
 * first would store a tile of scores, they become weights, and are at once the left rows of the
 * second. So no score leaves the first-level cache, and a row keeps only its running sums. */
#include "backends/cpu/run_attention.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "backends/extent.h"

enum {
    MATVEC_KEYS = 2048,
    SCORING_DEPTH_SIZE = 1024, /* bytes */

    /* Multiplications that are worth another thread's waking. */
    PART_WORK = 1 << 16,
    PARTS_PER_THREAD = 8,
};

/* One thread's two blocks, which have the same rows. */
typedef struct weighing_blocks {
    dref_block scoring;
    dref_block averaging;
    const dref_attention_job *job;
} weighing_blocks;

/* ---- Doing a part ---- */

static dref_slab keys_of(const dref_block *scoring)
{
    return (dref_slab){.first = scoring->first_column, .count = scoring->columns};
}

static void weigh_scores(dref_block *scoring, int64_t row, const dref_panel *scores)
{
    dref_block *averaging = &((weighing_blocks *)scoring)->averaging;
    const dref_stage_code *code = scoring->product->code;
    dref_slab keys = keys_of(scoring);

    dref_window window = {scoring->indices, scoring->first_row + row, keys.first, .panel = *scores};
    code->score(scoring->frame, &window);
    if (scoring->frame->faulted)
        return;

    for (int64_t i = 0; i < scores->lines; i++) {
        int64_t seen = dref_block_depth_in_row(averaging, row + i, keys);
        if (seen > 0)
            code->weigh(&scoring->space->weighings[row + i],
                        dref_block_element(scoring, scores->data, i * scores->stride), seen,
                        dref_block_left_row(averaging, i));
    }
    dref_block_add(averaging, keys, row, scores->lines);
}

static void clear_rows(const dref_block *averaging)
{
    dref_panel totals = dref_block_sums(averaging, 0, averaging->rows);
    memset(totals.data, 0,
           (size_t)(totals.lines * totals.stride * averaging->product->element_size));
    for (int64_t row = 0; row < totals.lines; row++) {
        void *line = dref_block_element(averaging, totals.data, row * totals.stride);
        averaging->space->weighings[row] = (dref_weighing){-INFINITY, 0, line, totals.length};
    }
}

static void do_block(weighing_blocks *blocks, int64_t keys)
{
    dref_block *scoring = &blocks->scoring;
    dref_block *averaging = &blocks->averaging;
    clear_rows(averaging);

    for (int64_t first = 0; first < keys && !scoring->frame->faulted; first += scoring->columns) {
        scoring->first_column = first;
        scoring->columns = DREF_MIN_OF(blocks->job->key_block, keys - first);
        if (averaging->product->tiled)
            dref_block_pack(averaging, keys_of(scoring));
        if (!scoring->frame->faulted)
            dref_block_run(scoring);
    }
    if (scoring->frame->faulted)
        return;

    for (int64_t row = 0; row < averaging->rows; row++)
        averaging->product->code->average(&averaging->space->weighings[row]);
    dref_panel means = dref_block_sums(averaging, 0, averaging->rows);
    dref_block_store(averaging, 0, &means);
}

/* Columns that do not fit one block each work the scores out again. */
static void do_piece(weighing_blocks *blocks, int64_t piece)
{
    dref_block *averaging = &blocks->averaging;
    const dref_product *product = averaging->product;
    const dref_contraction *contraction = product->contraction;

    /* Under a causal mask the last rows take longest, so they go first. */
    int64_t batch = piece / product->row_blocks;
    int64_t row_block = product->row_blocks - 1 - piece % product->row_blocks;
    dref_block_place(&blocks->scoring, batch, row_block, product->row_blocks);
    dref_block_place(averaging, batch, row_block, product->row_blocks);

    int64_t keys = dref_block_measure(averaging, contraction->terms[0].depth, DREF_RAGGED_DEPTH);
    int64_t total = dref_nest_steps(contraction->columns, product->binding, NULL);
    int64_t most = dref_block_max_columns(product, averaging->rows);
    for (int64_t first = 0; first < total && !averaging->frame->faulted; first += most) {
        averaging->first_column = first;
        averaging->columns = DREF_MIN_OF(most, total - first);
        do_block(blocks, keys);
    }
}

static void do_pieces(const void *context, int64_t part, dref_cpu_thread *thread)
{
    const dref_attention_job *job = context;
    int64_t pieces = job->averaging.batches * job->averaging.row_blocks;
    int64_t last = dref_share_start(pieces, part + 1, job->averaging.parts);

    weighing_blocks blocks;
    blocks.job = job;
    dref_block_init(&blocks.scoring, &job->scoring, thread, 0);
    dref_block_init(&blocks.averaging, &job->averaging, thread, 1);
    blocks.scoring.finish = weigh_scores;

    for (int64_t piece = dref_share_start(pieces, part, job->averaging.parts);
         piece < last && !thread->frame.faulted; piece++)
        do_piece(&blocks, piece);
}

/* ---- Cutting it up ---- */

/* Threads share out batches and rows, since a share of the columns would need all of the scores. */
static void share_out(dref_attention_job *job, const dref_cpu_choices *choices, int64_t threads)
{
    dref_product *product = &job->averaging;
    int64_t columns;
    double work = dref_product_work(&job->scoring, &columns) + dref_product_work(product, &columns);
    int64_t most = threads * (choices->thread_parts ? choices->thread_parts : PARTS_PER_THREAD);
    int64_t wanted = (int64_t)DREF_MIN_OF(work / PART_WORK, (double)most);

    /* Rows of one length need only be even among the threads. */
    bool are_even = product->contraction->ragged == DREF_RAGGED_NONE || !product->tiled;
    int64_t least_rows = product->tiled ? 8 * product->tile_rows : 1;
    int64_t pieces = product->batches * product->row_blocks;
    while (pieces < wanted && !(are_even && pieces % threads == 0) &&
           product->rows / (product->row_blocks + 1) >= least_rows)
        pieces = product->batches * ++product->row_blocks;
    product->parts = wanted > 1 ? DREF_MIN_OF(pieces, most) : 1;
}

void dref_cpu_cut_attention(const dref_cpu_launch *launch, const dref_attention *attention,
                            dref_attention_job *out_job)
{
    const dref_cpu_choices *choices = &launch->recipe->choices;
    dref_product *scoring = &out_job->scoring;
    dref_product *averaging = &out_job->averaging;
    out_job->products = dref_attention_products_of(attention);
    dref_product_init(scoring, launch, &out_job->products.scoring, 2);
    dref_product_init(averaging, launch, &out_job->products.averaging, 2);
    scoring->tiled = averaging->tiled = averaging->rows > DREF_DECODING_MAX_ROWS;

    int64_t columns = dref_nest_steps(attention->columns, launch->binding, NULL);
    out_job->key_block = averaging->tiled ? choices->key_block : MATVEC_KEYS;
    if (averaging->batches <= 0 || averaging->rows <= 0 || columns == 0)
        return;

    dref_product_set_slab(scoring, SCORING_DEPTH_SIZE / scoring->element_size, choices->key_block);
    dref_product_set_slab(averaging, choices->key_block, columns);
    int64_t rows = DREF_MATVEC_MAX_ROWS;
    if (averaging->tiled)
        rows = dref_block_max_rows(averaging, dref_block_max_rows(scoring, choices->query_block));
    averaging->row_blocks = dref_divide_up(averaging->rows, rows);
    assert(averaging->row_blocks > 0);
    averaging->batches = DREF_MIN_OF(averaging->batches, INT64_MAX / averaging->row_blocks);
    averaging->parts = 1;
    if (launch->threads > 1)
        share_out(out_job, choices, launch->threads);
}

dref_status dref_cpu_run_attention(const dref_cpu_launch *launch, const dref_attention *attention,
                                   const dref_stage_code *code, dref_error *err)
{
    dref_attention_job job;
    dref_cpu_cut_attention(launch, attention, &job);
    job.scoring.code = job.averaging.code = code;
    return dref_machine_run(launch, do_pieces, &job, job.averaging.parts, err);
}
