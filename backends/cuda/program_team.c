/* Choosing the routines in which teams share reductions. */
#include "backends/cuda/builder.h"
#include "backends/places.h"
#include "common/type.h"

enum {
    QUANTISED_RESULTS = 4,
    WIDE_RESIDENT_THREADS = 768, /* on a multiprocessor, which leaves each some 80 registers */
};

/* ---- Totals ---- */

typedef struct totals {
    int count;
    dref_cuda_total list[DREF_CUDA_MAX_TOTALS];
} totals;

/* A worker must be able to tell a step's place without counting those before it. */
static bool can_share(const dref_reduce *reduce)
{
    return !dref_reducer_gives_place(reduce->reducer) ||
           dref_nest_is_uniform(dref_nest_after(dref_reduce_nest(reduce), 1));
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

/* ---- One stage ---- */

static int rows_width(const dref_schedule *schedule, const dref_cuda_routine *routine)
{
    dref_cuda_survey s = {.schedule = schedule};
    for (int i = 0; i < routine->total_count; i++) {
        const dref_expr *expr = routine->totals[i].expr;
        dref_cuda_survey_expr(&s, expr->reduce->body, dref_reduce_index(expr->reduce));
    }
    for (int i = 0; i < routine->stage_count; i++) {
        if (dref_cuda_team_loop(routine, &routine->stages[i]))
            dref_cuda_survey_store(&s, routine->stages[i].statement);
    }
    return dref_cuda_survey_width(&s);
}

/* The lanes of a pack of columns run their reductions in step. */
static int columns_width(const dref_schedule *schedule, const dref_cuda_routine *routine)
{
    const dref_loop *column = &routine->box.loops[routine->box.count - 1];
    dref_cuda_survey s = {.schedule = schedule, .has_loops = !dref_expr_is_uniform(column->bound)};

    for (int i = 0; i < routine->total_count; i++) {
        const dref_reduce *reduce = routine->totals[i].expr->reduce;
        dref_cuda_survey_expr(&s, reduce->body, column->index);
        for (int loop = 0; loop < reduce->loop_count; loop++)
            s.has_loops |= dref_expr_uses(reduce->loops[loop].bound, column->index);
    }
    return dref_cuda_survey_width(&s);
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
static int count_results(const dref_cuda_builder *b, const dref_cuda_routine *routine)
{
    if (!dref_cuda_can_share_vector(routine) || b->setting->values[DREF_KNOB_PLAIN])
        return 1;

    const dref_expr *weights = routine->stages->contraction->terms[0].right;
    int usual = reads_levels(b->program->schedule.task, weights) ? QUANTISED_RESULTS : 1;
    return dref_cuda_knob_or(b->setting, DREF_CUDA_KNOB_TEAM_COLUMNS, usual);
}

/* For a thread with several results and their loads in flight. With the registers that the largest
 * block leaves it, the compiler would load for one only when the one before is done. */
static void allow_more_registers(dref_cuda_routine *routine)
{
    int wanted = DREF_MAX_OF(routine->threads, routine->team_threads);
    routine->most_threads = DREF_MIN_OF(routine->most_threads, wanted);
    routine->resident_blocks = DREF_MAX_OF(1, WIDE_RESIDENT_THREADS / routine->most_threads);
}

static dref_cuda_routine *add_team(dref_cuda_builder *b, const dref_stage *stage, bool across)
{
    /* The rows of a product go by fastest, so that neighbouring teams read the same weights. */
    uint32_t last = stage->contraction && !across ? dref_nest_indices(stage->contraction->rows) : 0;
    dref_cuda_routine *routine = dref_cuda_add_routine(
        b, across ? DREF_CUDA_COLUMNS : DREF_CUDA_ROWS, stage, (const uint32_t[]){~last, last}, 2);
    take_totals(routine, stage);
    routine->results = count_results(b, routine);
    if (routine->results > 1)
        allow_more_registers(routine);
    if (!b->out_of_memory)
        routine->width = (across ? columns_width : rows_width)(&b->program->schedule, routine);
    return routine;
}

static dref_cuda_routine *add_crews(dref_cuda_builder *b, const dref_stage *stage)
{
    const dref_attention *attention = stage->attention;
    const dref_reduce *product = attention->scores.sum->reduce;
    const uint32_t order[] = {dref_nest_indices(attention->batch),
                              dref_nest_indices(attention->rows),
                              dref_nest_indices(attention->columns)};
    dref_cuda_routine *routine =
        dref_cuda_add_routine(b, DREF_CUDA_CREWS, stage, order, DREF_COUNT(order));
    routine->totals[routine->total_count++] = (dref_cuda_total){stage, attention->mean.sum};
    allow_more_registers(routine);

    dref_cuda_survey s = {.schedule = &b->program->schedule};
    dref_cuda_survey_expr(&s, product->body, dref_reduce_index(product));
    dref_cuda_survey_expr(&s, attention->mean.right, attention->columns.loops->index);
    routine->width = dref_cuda_survey_width(&s);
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
        !dref_cuda_is_all_free(statement))
        return -1;

    totals found = totals_of(stage);
    for (int i = 0; beyond > 0 && i < found.count; i++) {
        if (dref_expr_uses(found.list[i].expr, depth))
            return -1;
    }
    return beyond == 0 && runs_across(stage, &found) ? -1 : found.count;
}

/* How many stages one team can take through a row of `depth` loops; 0 if none of them reduces,
 * unless a pin joins them. Without any loop there is a single team, which is too few for stages
 * that can go alone. */
static int count_joined(const dref_schedule *schedule, const dref_stage *stages, int available,
                        int depth)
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

    bool is_pinned = dref_scratch_reaches(schedule->task, (int)(stages - schedule->stages) + 1);
    return total_count > 0 || is_pinned ? count : 0;
}

/* NULL if the first stage is better off alone. */
static dref_cuda_routine *add_joined(dref_cuda_builder *b, const dref_stage *stages, int available)
{
    const dref_schedule *schedule = &b->program->schedule;
    int depth = stages->statement->loop_count;
    int count = count_joined(schedule, stages, available, depth);
    if (count < 2) {
        depth--;
        count = depth >= 0 ? count_joined(schedule, stages, available, depth) : 0;
    }
    if (count == 0)
        return NULL;

    uint32_t rows = dref_nest_indices((dref_nest){depth, stages->statement->loops});
    dref_cuda_routine *routine = dref_cuda_add_routine(b, DREF_CUDA_ROWS, stages, &rows, 1);
    routine->stage_count = count;
    for (int i = 0; i < count; i++)
        take_totals(routine, &stages[i]);
    routine->width = rows_width(&b->program->schedule, routine);
    return routine;
}

dref_cuda_routine *dref_cuda_add_teams(dref_cuda_builder *b, const dref_stage *stages,
                                       int available)
{
    if (stages->attention)
        return add_crews(b, stages);

    dref_cuda_routine *joined = add_joined(b, stages, available);
    if (joined)
        return joined;

    totals found = totals_of(stages);
    if (found.count == 0 || !dref_cuda_is_all_free(stages->statement))
        return NULL;
    return add_team(b, stages, runs_across(stages, &found));
}
