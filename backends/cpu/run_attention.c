/* Attention is two contractions, run on a block of rows and one block of keys at a time. Where the
 * first would store a tile of scores, they become weights, and are at once the left rows of the
 * second. So no score leaves the first-level cache, and a row keeps only its running sums.
 *
 * A *piece* is a batch's block of rows. If the pieces are too few for the threads, each is done in
 * shares of its keys, and a second run joins their sums. */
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

    LEAST_SHARE_KEYS = 256,
    SHARE_UNIT = 64, /* keys; whole vectors and quantised blocks */
};

/* One thread's two blocks, which have the same rows. */
typedef struct weighing_blocks {
    dref_block scoring;
    dref_block averaging;
    dref_weighing *weighings; /* of each row */
    const dref_attention_job *job;
} weighing_blocks;

/* ---- Doing a part ---- */

static dref_slab keys_of(const dref_block *scoring)
{
    return (dref_slab){.first = scoring->first_column, .count = scoring->columns};
}

static void weigh_scores(dref_block *scoring, int64_t row, const dref_panel *scores)
{
    weighing_blocks *blocks = (weighing_blocks *)scoring;
    dref_block *averaging = &blocks->averaging;
    const dref_stage_code *code = scoring->product->code;
    dref_slab keys = keys_of(scoring);

    dref_window window = {scoring->indices, scoring->first_row + row, keys.first, .panel = *scores};
    code->score(scoring->frame, &window);
    if (scoring->frame->faulted)
        return;

    for (int64_t i = 0; i < scores->lines; i++) {
        int64_t seen = dref_block_depth_in_row(averaging, row + i, keys);
        if (seen > 0)
            code->weigh(&blocks->weighings[row + i],
                        dref_block_element(scoring, scores->data, i * scores->stride), seen,
                        dref_block_left_row(averaging, i));
    }
    dref_block_add(averaging, keys, row, scores->lines);
}

static void blocks_init(weighing_blocks *blocks, const dref_attention_job *job,
                        dref_cpu_thread *thread)
{
    blocks->job = job;
    dref_block_init(&blocks->scoring, &job->scoring, thread, 0);
    dref_block_init(&blocks->averaging, &job->averaging, thread, 1);
    blocks->scoring.finish = weigh_scores;
    blocks->weighings = blocks->averaging.space->weighings;
}

/* Gives the blocks a piece, with all of its columns. Returns the keys of its longest row. */
static int64_t take_piece(weighing_blocks *blocks, int64_t piece)
{
    dref_block *averaging = &blocks->averaging;
    const dref_product *product = averaging->product;
    const dref_contraction *contraction = product->contraction;

    /* Under a causal mask the last rows take longest, so they go first. */
    int64_t batch = piece / product->row_blocks;
    int64_t row_block = product->row_blocks - 1 - piece % product->row_blocks;
    dref_block_place(&blocks->scoring, batch, row_block, product->row_blocks);
    dref_block_place(averaging, batch, row_block, product->row_blocks);

    averaging->first_column = 0;
    averaging->columns = dref_nest_steps(contraction->columns, product->binding, NULL);
    return dref_block_measure(averaging, contraction->terms[0].depth, DREF_RAGGED_DEPTH);
}

static void clear_rows(const weighing_blocks *blocks)
{
    const dref_block *averaging = &blocks->averaging;
    dref_panel totals = dref_block_sums(averaging, 0, averaging->rows);
    memset(totals.data, 0,
           (size_t)(totals.lines * totals.stride * averaging->product->element_size));
    for (int64_t row = 0; row < totals.lines; row++) {
        void *line = dref_block_element(averaging, totals.data, row * totals.stride);
        blocks->weighings[row] = (dref_weighing){-INFINITY, 0, line, totals.length};
    }
}

static void weigh_keys(weighing_blocks *blocks, int64_t first, int64_t end)
{
    dref_block *scoring = &blocks->scoring;
    dref_block *averaging = &blocks->averaging;
    clear_rows(blocks);

    for (; first < end && !scoring->frame->faulted; first += scoring->columns) {
        scoring->first_column = first;
        scoring->columns = DREF_MIN_OF(blocks->job->key_block, end - first);
        if (averaging->product->tiled)
            dref_block_pack(averaging, keys_of(scoring));
        if (!scoring->frame->faulted)
            dref_block_run(scoring);
    }
}

static void store_means(weighing_blocks *blocks)
{
    dref_block *averaging = &blocks->averaging;
    for (int64_t row = 0; row < averaging->rows; row++)
        averaging->product->code->average(&blocks->weighings[row]);
    dref_panel means = dref_block_sums(averaging, 0, averaging->rows);
    dref_block_store(averaging, 0, &means);
}

/* ---- Whole pieces ---- */

/* Columns that do not fit one block each work the scores out again. */
static void do_piece(weighing_blocks *blocks, int64_t piece)
{
    dref_block *averaging = &blocks->averaging;
    int64_t keys = take_piece(blocks, piece);
    int64_t total = averaging->columns;
    int64_t most = dref_block_max_columns(averaging->product, averaging->rows);

    for (int64_t first = 0; first < total && !averaging->frame->faulted; first += most) {
        averaging->first_column = first;
        averaging->columns = DREF_MIN_OF(most, total - first);
        weigh_keys(blocks, 0, keys);
        if (!averaging->frame->faulted)
            store_means(blocks);
    }
}

static void do_pieces(const void *context, int64_t part, dref_cpu_thread *thread)
{
    const dref_attention_job *job = context;
    int64_t pieces = job->averaging.batches * job->averaging.row_blocks;
    int64_t last = dref_share_start(pieces, part + 1, job->averaging.parts);

    weighing_blocks blocks;
    blocks_init(&blocks, job, thread);
    for (int64_t piece = dref_share_start(pieces, part, job->averaging.parts);
         piece < last && !thread->frame.faulted; piece++)
        do_piece(&blocks, piece);
}

/* ---- Shares of the keys ----
 * There are no more shares than threads. Whichever thread does share n keeps its running sums in
 * the workspace of thread n, where they stay until they are joined. */

static void use_sums_of_share(weighing_blocks *blocks, int64_t share)
{
    weighing_blocks keeper;
    blocks_init(&keeper, blocks->job, &blocks->job->threads[share]);
    blocks->averaging.sums = keeper.averaging.sums;
    blocks->weighings = keeper.weighings;
}

static void do_share(const void *context, int64_t share, dref_cpu_thread *thread)
{
    const dref_attention_job *job = context;
    weighing_blocks blocks;
    blocks_init(&blocks, job, thread);
    use_sums_of_share(&blocks, share);

    int64_t keys = take_piece(&blocks, share / job->key_shares);
    int64_t nth = share % job->key_shares;
    weigh_keys(&blocks, dref_share_in_units(keys, SHARE_UNIT, nth, job->key_shares),
               dref_share_in_units(keys, SHARE_UNIT, nth + 1, job->key_shares));
}

static void join_shares(const void *context, int64_t piece, dref_cpu_thread *thread)
{
    const dref_attention_job *job = context;
    int64_t first = piece * job->key_shares;
    weighing_blocks blocks;
    blocks_init(&blocks, job, thread);
    use_sums_of_share(&blocks, first);
    take_piece(&blocks, piece);

    for (int64_t share = first + 1; share < first + job->key_shares; share++) {
        const dref_workspace *other = job->threads[share].workspace;
        for (int64_t row = 0; row < blocks.averaging.rows; row++)
            job->averaging.code->join(&blocks.weighings[row], &other->weighings[row]);
    }
    store_means(&blocks);
}

/* ---- Cutting it up ---- */

/* Threads share out batches, rows and lastly keys. A share of the columns would need all scores. */
static void share_out(dref_attention_job *job, const dref_cpu_choices *choices, int64_t threads)
{
    dref_product *product = &job->averaging;
    int64_t keys;
    int64_t columns;
    double work = dref_product_work(&job->scoring, &keys) + dref_product_work(product, &columns);
    int64_t most = threads * (choices->thread_parts ? choices->thread_parts : PARTS_PER_THREAD);
    int64_t wanted = (int64_t)DREF_MIN_OF(work / PART_WORK, (double)most);

    /* Rows of one length need only be even among the threads. */
    bool are_even = product->contraction->ragged == DREF_RAGGED_NONE || !product->tiled;
    int64_t least_rows = product->tiled ? 8 * product->tile_rows : 1;
    int64_t pieces = product->batches * product->row_blocks;
    while (pieces < wanted && !(are_even && pieces % threads == 0) &&
           product->rows / (product->row_blocks + 1) >= least_rows)
        pieces = product->batches * ++product->row_blocks;

    int64_t shares = DREF_MIN_OF(DREF_MIN_OF(wanted, threads) / pieces, keys / LEAST_SHARE_KEYS);
    int64_t rows = dref_divide_up(product->rows, product->row_blocks);
    if (shares > 1 && columns <= dref_block_max_columns(product, rows))
        job->key_shares = shares;
    product->parts = wanted > 1 ? DREF_MIN_OF(pieces * job->key_shares, most) : 1;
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
    out_job->key_shares = 1;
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
    job.threads = launch->machine->threads;
    if (job.key_shares == 1)
        return dref_machine_run(launch, do_pieces, &job, job.averaging.parts, err);

    DREF_TRY(dref_machine_run(launch, do_share, &job, job.averaging.parts, err));
    return dref_machine_run(launch, join_shares, &job, job.averaging.parts / job.key_shares, err);
}
