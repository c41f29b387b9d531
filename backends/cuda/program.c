#include "backends/cuda/program.h"

#include <limits.h>

#include "backends/access.h"
#include "backends/cuda/kernels/abi.h"
#include "backends/places.h"
#include "common/type.h"
#include "task/number.h"

enum {
    USUAL_THREADS = 256,
    PACK_SIZE = 16, /* bytes of the narrowest tensor */
    MAX_PACK_SIZE = 32,
    LEVEL_SIZE = 2, /* what a quantised element counts as: blocks allow no wider loads */
    QUANTISED_RESULTS = 4,
    /* Lanes are unrolled, so a long expression has fewer. It is not bound by memory anyway. */
    MAX_UNROLLED_NODES = 512,
};

static dref_nest loops_after(dref_nest nest, int count)
{
    return (dref_nest){nest.count - count, nest.loops + count};
}

/* ---- Boxes ---- */

/* The host must know how many steps a loop has at most. It can limit a ragged loop by the target's
 * size, but only if each step is sure to store something. */
static uint32_t free_loops(const dref_statement *statement)
{
    uint32_t indices = 0;
    for (int i = 0; i < statement->loop_count; i++) {
        const dref_loop *loop = &statement->loops[i];
        if (loop->independent && (loop->bound->indices & ~indices) == 0 &&
            (dref_expr_is_uniform(loop->bound) ||
             dref_nest_is_uniform(loops_after(dref_statement_nest(statement), i + 1))))
            indices |= dref_index_bit(i);
    }
    return indices;
}

static bool is_all_free(const dref_statement *statement)
{
    return free_loops(statement) == dref_nest_indices(dref_statement_nest(statement));
}

typedef struct builder {
    dref_cuda_program *program;
    const dref_setting *setting;
    bool out_of_memory;
} builder;

/* The statement's loops that are in each of these sets in turn. */
static dref_nest gather(builder *b, const dref_statement *statement, const uint32_t *sets,
                        int set_count)
{
    dref_loop *loops = dref_arena_alloc(&b->program->schedule.arena,
                                        (size_t)statement->loop_count + 1, sizeof *loops);
    b->out_of_memory |= !loops;

    dref_nest nest = {.loops = loops};
    for (int set = 0; loops && set < set_count; set++) {
        for (int i = 0; i < statement->loop_count; i++) {
            if (sets[set] & dref_index_bit(i))
                loops[nest.count++] = statement->loops[i];
        }
    }
    return nest;
}

static dref_cuda_routine *add_routine(builder *b, dref_cuda_form form, const dref_stage *stage,
                                      const uint32_t *sets, int set_count)
{
    dref_nest box = gather(b, stage->statement, sets, set_count);
    uint32_t others = ~dref_nest_indices(box);

    dref_cuda_routine *routine = &b->program->routines[b->program->routine_count];
    *routine = (dref_cuda_routine){
        .form = form,
        .number = b->program->routine_count++,
        .stages = stage,
        .stage_count = 1,
        .box = box,
        .rest = gather(b, stage->statement, &others, 1),
        .width = 1,
        .results = 1,
        .threads = dref_cuda_knob_or(b->setting, DREF_CUDA_KNOB_BLOCK_THREADS, USUAL_THREADS),
        .team_threads = b->setting->values[DREF_CUDA_KNOB_TEAM_THREADS],
    };
    return routine;
}

/* ---- Widths ---- */

typedef struct survey {
    const dref_schedule *schedule;
    size_t narrowest; /* of the elements that could be packed; 0 if none could */
    size_t widest;
    int nodes;
    bool has_loops; /* that differ from lane to lane */
} survey;

static void survey_access(survey *s, const dref_access *access, int index)
{
    if (!dref_schedule_can_pack(s->schedule, access, index))
        return;

    dref_dtype dtype = s->schedule->task->tensors[access->tensor].dtype;
    size_t size =
        dref_dtype_is(dtype, DREF_CLASS_QUANTISED) ? LEVEL_SIZE : dref_dtype_block_size(dtype);
    s->narrowest = s->narrowest ? DREF_MIN_OF(s->narrowest, size) : size;
    s->widest = DREF_MAX_OF(s->widest, size);
}

static void survey_expr(survey *s, const dref_expr *expr, int index)
{
    if (!dref_expr_uses(expr, index))
        return;

    s->nodes++;
    s->has_loops |= expr->reduces && expr->operand_count == 0;
    if (expr->op == DREF_OP_LOAD)
        survey_access(s, expr->load, index);
    for (int i = 0; i < expr->operand_count; i++)
        survey_expr(s, expr->operands[i], index);
}

static void survey_store(survey *s, const dref_statement *statement)
{
    survey_access(s, &statement->target, statement->loop_count - 1);
    survey_expr(s, statement->value, statement->loop_count - 1);
}

static int width_of(const survey *s)
{
    if (s->narrowest == 0 || s->has_loops)
        return 1;

    int width = (int)DREF_MIN_OF(PACK_SIZE / s->narrowest, MAX_PACK_SIZE / s->widest);
    while (width > 1 && width * s->nodes > MAX_UNROLLED_NODES)
        width /= 2;
    return width;
}

/* ---- Maps ---- */

bool dref_cuda_is_key(const dref_cuda_routine *routine, const dref_expr *subscript)
{
    return subscript->indices != 0 && (subscript->indices & dref_nest_indices(routine->box)) == 0;
}

static bool has_key(const dref_cuda_routine *routine)
{
    const dref_access *target = &routine->stages->statement->target;
    for (int axis = 0; axis < target->rank; axis++) {
        if (dref_cuda_is_key(routine, target->subscripts[axis]))
            return true;
    }
    return false;
}

/* Integers add up to the same in any order. */
static bool can_add_atomically(const dref_typed_task *task, const dref_statement *statement)
{
    dref_dtype dtype = task->tensors[statement->target.tensor].dtype;
    return statement->adds && dref_dtype_is(dtype, DREF_CLASS_INT) &&
           dref_dtype_block_size(dtype) >= sizeof(uint32_t) &&
           dref_nest_is_uniform(dref_statement_nest(statement)) &&
           !dref_expr_reads(statement->value, statement->target.tensor);
}

static dref_cuda_routine *add_map(builder *b, const dref_stage *stage)
{
    const dref_statement *statement = stage->statement;
    const dref_schedule *schedule = &b->program->schedule;
    if (!is_all_free(statement) && can_add_atomically(schedule->task, statement))
        return add_routine(b, DREF_CUDA_ATOMIC, stage, (const uint32_t[]){UINT32_MAX}, 1);

    dref_cuda_routine *routine =
        add_routine(b, DREF_CUDA_MAP, stage, (const uint32_t[]){free_loops(statement)}, 1);
    if (routine->rest.count > 0 && dref_nest_is_uniform(dref_statement_nest(statement)) &&
        has_key(routine))
        routine->form = DREF_CUDA_SCATTER;

    if (routine->rest.count == 0 && routine->box.count > 0) {
        survey s = {.schedule = schedule};
        survey_store(&s, statement);
        routine->width = width_of(&s);
    }
    return routine;
}

static dref_cuda_routine *add_squares(builder *b, const dref_stage *stage)
{
    uint32_t down = dref_index_bit(stage->parallel.loops[stage->parallel.count - 1].index);
    uint32_t across = dref_index_bit(stage->parallel.count);
    return add_routine(b, DREF_CUDA_SQUARES, stage,
                       (const uint32_t[]){~(down | across), down, across}, 3);
}

/* ---- Teams ---- */

typedef struct totals {
    int count;
    dref_cuda_total list[DREF_CUDA_MAX_TOTALS];
} totals;

/* A worker must be able to tell a step's place without counting those before it. */
static bool can_share(const dref_reduce *reduce)
{
    return !dref_reducer_gives_place(reduce->reducer) ||
           dref_nest_is_uniform(loops_after(dref_reduce_nest(reduce), 1));
}

static void collect_totals(const dref_stage *stage, const dref_expr *expr, totals *found)
{
    for (int i = 0; i < found->count; i++) {
        if (found->list[i].expr == expr)
            return;
    }
    if (expr->op == DREF_OP_REDUCE && found->count < DREF_MAX_TERMS && can_share(expr->reduce))
        found->list[found->count++] = (dref_cuda_total){stage, expr};

    int count = expr->op == DREF_OP_SELECT ? 1 : expr->operand_count;
    for (int i = 0; i < count && expr->reduces; i++)
        collect_totals(stage, expr->operands[i], found);
}

static totals totals_of(const dref_stage *stage)
{
    totals found = {0};
    collect_totals(stage, stage->statement->value, &found);
    return found;
}

/* True if memory is read in better order across a statement's items than along its reductions. */
static bool runs_across(const dref_stage *stage, const totals *found)
{
    int column = stage->statement->loop_count - 1;
    int lead = 0;
    for (int i = 0; i < found->count && column >= 0; i++) {
        const dref_expr *expr = found->list[i].expr;
        int step = dref_reduce_index(expr->reduce);
        lead += dref_expr_crossing_loads(expr->reduce->body, column, step) -
                dref_expr_crossing_loads(expr->reduce->body, step, column);
    }
    return lead != 0 ? lead > 0 : stage->contraction && !stage->contraction->terms[0].along_depth;
}

const dref_loop *dref_cuda_team_loop(const dref_cuda_routine *routine, const dref_stage *stage)
{
    const dref_statement *statement = stage->statement;
    return statement->loop_count > routine->box.count ? &statement->loops[routine->box.count]
                                                      : NULL;
}

static void take_totals(dref_cuda_routine *routine, const dref_stage *stage)
{
    totals found = totals_of(stage);
    for (int i = 0; i < found.count; i++)
        routine->totals[routine->total_count++] = found.list[i];
}

static int rows_width(const dref_schedule *schedule, const dref_cuda_routine *routine)
{
    survey s = {.schedule = schedule};
    for (int i = 0; i < routine->total_count; i++) {
        const dref_expr *expr = routine->totals[i].expr;
        survey_expr(&s, expr->reduce->body, dref_reduce_index(expr->reduce));
    }
    for (int i = 0; i < routine->stage_count; i++) {
        if (dref_cuda_team_loop(routine, &routine->stages[i]))
            survey_store(&s, routine->stages[i].statement);
    }
    return width_of(&s);
}

/* The lanes of a pack of columns run their reductions in step. */
static int columns_width(const dref_schedule *schedule, const dref_cuda_routine *routine)
{
    const dref_loop *column = &routine->box.loops[routine->box.count - 1];
    survey s = {.schedule = schedule, .has_loops = !dref_expr_is_uniform(column->bound)};

    for (int i = 0; i < routine->total_count; i++) {
        const dref_reduce *reduce = routine->totals[i].expr->reduce;
        survey_expr(&s, reduce->body, column->index);
        for (int loop = 0; loop < reduce->loop_count; loop++)
            s.has_loops |= dref_expr_uses(reduce->loops[loop].bound, column->index);
    }
    return width_of(&s);
}

static bool reads_levels(const dref_typed_task *task, const dref_expr *expr)
{
    for (int i = 0; i < task->tensor_count; i++) {
        if (dref_dtype_is(task->tensors[i].dtype, DREF_CLASS_QUANTISED) && dref_expr_reads(expr, i))
            return true;
    }
    return false;
}

bool dref_cuda_can_share_vector(const dref_cuda_routine *routine)
{
    const dref_contraction *contraction = routine->stages->contraction;
    if (routine->form != DREF_CUDA_ROWS || !contraction ||
        !dref_nest_is_uniform(contraction->columns) ||
        routine->total_count != contraction->term_count)
        return false;

    for (int i = 0; i < routine->total_count; i++) {
        if (routine->totals[i].expr != contraction->terms[i].sum)
            return false;
    }
    return true;
}

/* A vector is several times the size of a row of quantised weights, and reading it again for each
 * would be more than the cache can give. */
static int count_results(const builder *b, const dref_cuda_routine *routine)
{
    if (!dref_cuda_can_share_vector(routine) || b->setting->values[DREF_KNOB_PLAIN])
        return 1;

    const dref_expr *weights = routine->stages->contraction->terms[0].right;
    int usual = reads_levels(b->program->schedule.task, weights) ? QUANTISED_RESULTS : 1;
    return dref_cuda_knob_or(b->setting, DREF_CUDA_KNOB_TEAM_COLUMNS, usual);
}

static dref_cuda_routine *add_team(builder *b, const dref_stage *stage, bool across)
{
    /* The rows of a product go by fastest, so that neighbouring teams read the same weights. */
    uint32_t last = stage->contraction && !across ? dref_nest_indices(stage->contraction->rows) : 0;
    dref_cuda_routine *routine = add_routine(b, across ? DREF_CUDA_COLUMNS : DREF_CUDA_ROWS, stage,
                                             (const uint32_t[]){~last, last}, 2);
    take_totals(routine, stage);
    routine->results = count_results(b, routine);
    if (!b->out_of_memory)
        routine->width = (across ? columns_width : rows_width)(&b->program->schedule, routine);
    return routine;
}

static dref_cuda_routine *add_crews(builder *b, const dref_stage *stage)
{
    const dref_attention *attention = stage->attention;
    const dref_reduce *product = attention->scores.sum->reduce;
    const uint32_t order[] = {dref_nest_indices(attention->batch),
                              dref_nest_indices(attention->rows),
                              dref_nest_indices(attention->columns)};
    dref_cuda_routine *routine = add_routine(b, DREF_CUDA_CREWS, stage, order, DREF_COUNT(order));
    routine->totals[routine->total_count++] = (dref_cuda_total){stage, attention->mean.sum};

    survey s = {.schedule = &b->program->schedule};
    survey_expr(&s, product->body, dref_reduce_index(product));
    survey_expr(&s, attention->mean.right, attention->columns.loops->index);
    routine->width = width_of(&s);
    return routine;
}

/* ---- Joined rows ---- */

/* The totals of a stage whose first `depth` loops are a team's row, or -1 if it is not of that
 * kind: it must give one value for the row, or have one more loop that its totals do not use. */
static int count_row_totals(const dref_stage *stage, int depth)
{
    const dref_statement *statement = stage->statement;
    int beyond = statement->loop_count - depth;
    if (stage->contraction || stage->transposes || stage->parallel.count < depth || beyond > 1 ||
        !is_all_free(statement))
        return -1;

    totals found = totals_of(stage);
    for (int i = 0; beyond > 0 && i < found.count; i++) {
        if (dref_expr_uses(found.list[i].expr, depth))
            return -1;
    }
    return beyond == 0 && runs_across(stage, &found) ? -1 : found.count;
}

/* How many stages one team can take through a row of `depth` loops; 0 if none of them reduces.
 * Without any loop there is a single team, which is too few for stages that can go alone. */
static int count_joined(const dref_stage *stages, int available, int depth)
{
    int most = depth == 0 ? 1 : DREF_MIN_OF(available, DREF_CUDA_MAX_JOINED);
    int total_count = 0;
    int count = 0;

    for (; count < most; count++) {
        int more = count_row_totals(&stages[count], depth);
        bool fits = more >= 0 && total_count + more <= DREF_CUDA_MAX_TOTALS;
        for (int i = 0; fits && i < count; i++)
            fits = dref_stages_share_rows(&stages[i], &stages[count], depth);
        if (!fits)
            break;
        total_count += more;
    }
    return total_count > 0 ? count : 0;
}

/* NULL if the first stage is better off alone. */
static dref_cuda_routine *add_joined(builder *b, const dref_stage *stages, int available)
{
    int depth = stages->statement->loop_count;
    int count = count_joined(stages, available, depth);
    if (count < 2) {
        depth--;
        count = depth >= 0 ? count_joined(stages, available, depth) : 0;
    }
    if (count == 0)
        return NULL;

    uint32_t rows = dref_nest_indices((dref_nest){depth, stages->statement->loops});
    dref_cuda_routine *routine = add_routine(b, DREF_CUDA_ROWS, stages, &rows, 1);
    routine->stage_count = count;
    for (int i = 0; i < count; i++)
        take_totals(routine, &stages[i]);
    routine->width = rows_width(&b->program->schedule, routine);
    return routine;
}

/* ---- Passes ---- */

static dref_cuda_routine *add_plain(builder *b, const dref_stage *stage, int available)
{
    if (stage->attention)
        return add_crews(b, stage);

    dref_cuda_routine *joined = add_joined(b, stage, available);
    if (joined)
        return joined;

    totals found = totals_of(stage);
    if (found.count > 0 && is_all_free(stage->statement))
        return add_team(b, stage, runs_across(stage, &found));
    return add_map(b, stage);
}

static dref_status add_tiles(builder *b, dref_cuda_pass *pass, dref_error *err)
{
    const dref_stage *stage = pass->plain->stages;
    const dref_contraction *contraction = stage->contraction;
    pass->tiled = add_routine(b, DREF_CUDA_TILES, stage,
                              (const uint32_t[]){dref_nest_indices(contraction->batch)}, 1);
    pass->always_tiled = dref_cuda_setting_wants_tiles(b->setting);
    if (!pass->always_tiled)
        pass->library_rank = dref_cuda_knob_or(b->setting, DREF_CUDA_KNOB_CUBLASLT, 1);
    return dref_cuda_tile_for_contraction(&b->program->schedule, contraction, b->setting,
                                          &pass->tiled->tile, err);
}

static dref_status add_attention(builder *b, dref_cuda_pass *pass, dref_error *err)
{
    const dref_stage *stage = pass->plain->stages;
    pass->tiled = add_routine(b, DREF_CUDA_ATTENTION, stage,
                              (const uint32_t[]){dref_nest_indices(stage->attention->batch)}, 1);
    pass->always_tiled = dref_cuda_setting_wants_tiles(b->setting);
    return dref_cuda_tile_for_attention(stage->attention, b->setting, &pass->tiled->tile, err);
}

static dref_status add_pass(builder *b, const dref_stage *stage, int available, dref_error *err)
{
    bool is_plain = b->setting->values[DREF_KNOB_PLAIN];
    dref_cuda_pass *pass = &b->program->passes[b->program->pass_count++];
    *pass = (dref_cuda_pass){.plain = add_plain(b, stage, available)};

    int most = is_plain ? 1 : dref_cuda_knob_or(b->setting, DREF_CUDA_KNOB_VECTOR_WIDTH, INT_MAX);
    pass->plain->width = DREF_MIN_OF(pass->plain->width, most);
    if (is_plain)
        return DREF_OK;

    if (stage->contraction && stage->contraction->rows.count > 0)
        return add_tiles(b, pass, err);
    if (stage->attention && stage->attention->rows.count > 0)
        return add_attention(b, pass, err);
    if (stage->transposes)
        pass->tiled = add_squares(b, stage);
    return DREF_OK;
}

dref_status dref_cuda_program_init(dref_cuda_program *program, const dref_typed_task *task,
                                   const dref_setting *setting, bool checks_all, dref_error *err)
{
    *program = (dref_cuda_program){0};
    DREF_TRY(dref_cuda_setting_check(setting, err));
    dref_schedule *schedule = &program->schedule;
    DREF_TRY(dref_schedule_init(schedule, task, err));
    for (int site = 0; checks_all && site < task->site_count; site++)
        schedule->checked[site] = true;

    size_t count = (size_t)task->statement_count;
    program->passes = dref_arena_alloc(&schedule->arena, count, sizeof(dref_cuda_pass));
    program->routines = dref_arena_alloc(&schedule->arena, 2 * count, sizeof(dref_cuda_routine));

    builder b = {program, setting, .out_of_memory = !program->passes || !program->routines};
    for (int first = 0; first < task->statement_count && !b.out_of_memory;) {
        DREF_TRY(dref_scratch_allow_cut(task, first, err));
        DREF_TRY(add_pass(&b, &schedule->stages[first], task->statement_count - first, err));
        first += program->passes[program->pass_count - 1].plain->stage_count;
    }
    return b.out_of_memory ? dref_fail(err, DREF_OUT_OF_MEMORY, "scheduling a task") : DREF_OK;
}

dref_status dref_cuda_program_fit(dref_cuda_program *program, const dref_typed_task *task,
                                  const dref_setting *setting, bool checks_all,
                                  const dref_cuda_limits *limits, dref_phase *out_phase,
                                  dref_error *err)
{
    *out_phase = DREF_PHASE_TRANSFORM;
    DREF_TRY(dref_cuda_program_init(program, task, setting, checks_all, err));
    *out_phase = DREF_PHASE_LIMITS;
    return dref_cuda_limits_check(limits, program, err);
}

void dref_cuda_program_fini(dref_cuda_program *program)
{
    for (int i = 0; i < program->routine_count; i++) {
        dref_bytes_fini(&program->routines[i].arguments);
        dref_bytes_fini(&program->routines[i].packs);
    }
    dref_schedule_fini(&program->schedule);
}
