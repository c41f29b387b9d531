#include "backends/cpu/recipe.h"

#include <unistd.h>

#include "backends/cpu/product.h"
#include "common/type.h"

enum {
    DEFAULT_STREAMS = 4,
    DEFAULT_DEPTH_BLOCK = 256,
    DEFAULT_QUERY_BLOCK = 512,
    DEFAULT_KEY_BLOCK = 256,
    LEAST_SLAB_SIZE = 256 << 10,
    MOST_SLAB_SIZE = 512 << 10,
};

static const dref_knob knobs[DREF_CPU_KNOB_COUNT] = {
    [DREF_KNOB_PLAIN] = {"plain", "loops with no tiles", {1}},
    [DREF_CPU_KNOB_TILE_ROWS] = {"tile_rows",
                                 "rows of sums that stay in registers",
                                 {2, 3, 4, 5, 6, 8, 12, 14}},
    [DREF_CPU_KNOB_TILE_VECTORS] = {"tile_vectors", "vectors in each of those rows", {1, 2, 3, 4}},
    [DREF_CPU_KNOB_STREAMS] = {"streams",
                               "lines of weights that a matrix-vector product reads at once",
                               {1, 2, 4, 8}},
    [DREF_CPU_KNOB_DEPTH_BLOCK] = {"depth_block",
                                   "steps of a sum in a packed slab",
                                   {64, 128, 192, 256, 384, 512}},
    [DREF_CPU_KNOB_COLUMN_BLOCK] = {"column_block",
                                    "columns in a packed slab",
                                    {64, 128, 192, 256, 384, 512, 768, 1024}},
    [DREF_CPU_KNOB_ROW_BLOCK] = {"row_block",
                                 "the most rows that share a packed slab",
                                 {64, 128, 256, 512, 1024, 2048}},
    [DREF_CPU_KNOB_QUERY_BLOCK] = {"query_block",
                                   "the most queries that share a block of keys",
                                   {32, 64, 128, 256, 512, 1024, 2048}},
    [DREF_CPU_KNOB_KEY_BLOCK] = {"key_block",
                                 "keys whose scores are held at once",
                                 {64, 128, 192, 256, 384, 512}},
    [DREF_CPU_KNOB_SPLIT] = {"split",
                             "threads share out a product's rows (1) or columns (2)",
                             {DREF_SPLIT_ROWS, DREF_SPLIT_COLUMNS}},
    [DREF_CPU_KNOB_THREAD_PARTS] = {"thread_parts",
                                    "parts of a kernel for each thread",
                                    {1, 2, 4, 8, 16, 32}},
    [DREF_CPU_KNOB_STORES] = {"stores",
                              "a map stores through the caches (1) or past them (2)",
                              {DREF_STORES_CACHED, DREF_STORES_BYPASS}},
};

dref_knobs dref_cpu_knobs(void)
{
    return (dref_knobs){DREF_CPU_KNOB_COUNT, knobs};
}

static dref_status check_values(const dref_setting *setting, dref_error *err)
{
    for (int i = 0; i < DREF_CPU_KNOB_COUNT; i++) {
        bool is_offered = setting->values[i] == 0;
        for (int place = 0; place < DREF_MAX_KNOB_VALUES; place++)
            is_offered |= setting->values[i] == knobs[i].values[place];
        if (!is_offered)
            return dref_fail(err, DREF_INVALID_ARGUMENT, "%s cannot be %d", knobs[i].name,
                             setting->values[i]);
    }
    return DREF_OK;
}

static int value_or(const dref_setting *setting, dref_cpu_knob knob, int usual)
{
    return setting->values[knob] ? setting->values[knob] : usual;
}

static int slab_size(void)
{
    long half_of_cache = sysconf(_SC_LEVEL2_CACHE_SIZE) / 2;
    return half_of_cache >= MOST_SLAB_SIZE ? MOST_SLAB_SIZE : LEAST_SLAB_SIZE;
}

static dref_cpu_choices choose(const dref_cpu_target *target, const dref_setting *setting)
{
    return (dref_cpu_choices){
        .plain = setting->values[DREF_KNOB_PLAIN],
        .tile_rows = value_or(setting, DREF_CPU_KNOB_TILE_ROWS, target->tile_rows),
        .tile_vectors = value_or(setting, DREF_CPU_KNOB_TILE_VECTORS, target->tile_vectors),
        .streams = value_or(setting, DREF_CPU_KNOB_STREAMS, DEFAULT_STREAMS),
        .depth_block = value_or(setting, DREF_CPU_KNOB_DEPTH_BLOCK, DEFAULT_DEPTH_BLOCK),
        .query_block = value_or(setting, DREF_CPU_KNOB_QUERY_BLOCK, DEFAULT_QUERY_BLOCK),
        .key_block = value_or(setting, DREF_CPU_KNOB_KEY_BLOCK, DEFAULT_KEY_BLOCK),
        .column_block = setting->values[DREF_CPU_KNOB_COLUMN_BLOCK],
        .row_block = setting->values[DREF_CPU_KNOB_ROW_BLOCK],
        .thread_parts = setting->values[DREF_CPU_KNOB_THREAD_PARTS],
        .split = (dref_split_side)setting->values[DREF_CPU_KNOB_SPLIT],
        .stores = (dref_store_path)setting->values[DREF_CPU_KNOB_STORES],
        .slab_size = slab_size(),
    };
}

/* A tile needs its sums, a line of the right matrix, and one value of the left. */
static dref_status check_registers(const dref_cpu_recipe *recipe, dref_error *err)
{
    const dref_cpu_choices *choices = &recipe->choices;
    int needed = (choices->tile_rows + 1) * choices->tile_vectors + 1;
    if (needed <= recipe->target->registers)
        return DREF_OK;
    return dref_fail(err, DREF_LIMIT_EXCEEDED,
                     "a tile of %d rows by %d vectors needs %d registers, and %s has %d",
                     choices->tile_rows, choices->tile_vectors, needed, recipe->target->name,
                     recipe->target->registers);
}

static dref_status check_slab(const dref_cpu_choices *choices, dref_dtype dtype, dref_error *err)
{
    size_t size =
        (size_t)choices->depth_block * choices->column_block * dref_dtype_block_size(dtype);
    if (size <= DREF_PACKED_SIZE)
        return DREF_OK;
    return dref_fail(err, DREF_LIMIT_EXCEEDED,
                     "a slab of %d by %d needs %zu KiB, and a thread's workspace has %d",
                     choices->depth_block, choices->column_block, size >> 10,
                     DREF_PACKED_SIZE >> 10);
}

static dref_status check_limits(const dref_cpu_recipe *recipe, dref_error *err)
{
    for (int i = 0; i < recipe->schedule.task->statement_count; i++) {
        const dref_stage *stage = &recipe->schedule.stages[i];
        if (stage->contraction || stage->attention)
            DREF_TRY(check_registers(recipe, err));
        if (stage->contraction)
            DREF_TRY(check_slab(&recipe->choices, stage->contraction->dtype, err));
    }
    return DREF_OK;
}

dref_status dref_cpu_recipe_init(dref_cpu_recipe *recipe, const dref_typed_task *task,
                                 const dref_cpu_target *target, const dref_setting *setting,
                                 dref_phase *out_phase, dref_error *err)
{
    *recipe = (dref_cpu_recipe){.target = target, .choices = choose(target, setting)};
    *out_phase = DREF_PHASE_TRANSFORM;
    DREF_TRY(check_values(setting, err));
    DREF_TRY(dref_schedule_init(&recipe->schedule, task, err));
    if (recipe->choices.plain)
        dref_schedule_make_plain(&recipe->schedule);

    *out_phase = DREF_PHASE_LIMITS;
    return check_limits(recipe, err);
}

void dref_cpu_recipe_fini(dref_cpu_recipe *recipe)
{
    dref_schedule_fini(&recipe->schedule);
}

int dref_cpu_recipe_joined(const dref_cpu_recipe *recipe, int first)
{
    const dref_schedule *schedule = &recipe->schedule;
    int last = first + 1;
    while (last < schedule->task->statement_count && schedule->stages[last].joined)
        last++;
    return last - first;
}

bool dref_stage_can_bypass(const dref_schedule *schedule, const dref_stage *stage)
{
    const dref_statement *statement = stage->statement;
    const dref_tensor *target = &schedule->task->tensors[statement->target.tensor];
    return !stage->contraction && !stage->attention && !stage->transposes && statement->plain &&
           target->role == DREF_ROLE_OUTPUT && target->dtype == statement->value->dtype &&
           !dref_expr_reads(statement->value, statement->target.tensor);
}

dref_attention_products dref_attention_products_of(const dref_attention *attention)
{
    dref_contraction both = {attention->dtype, attention->batch, attention->rows, .term_count = 1};
    dref_attention_products products = {both, both};

    products.scoring.columns = attention->keys;
    products.scoring.ragged = attention->ragged ? DREF_RAGGED_COLUMNS : DREF_RAGGED_NONE;
    products.scoring.terms[0] = attention->scores;

    products.averaging.columns = attention->columns;
    products.averaging.ragged = attention->ragged ? DREF_RAGGED_DEPTH : DREF_RAGGED_NONE;
    products.averaging.terms[0] = attention->mean;
    return products;
}
