#include "backends/schedule.h"

#include "backends/access.h"
#include "backends/contraction.h"

static dref_nest parallel_loops(const dref_statement *statement)
{
    dref_nest nest = {.loops = statement->loops};
    while (nest.count < statement->loop_count && nest.loops[nest.count].independent &&
           dref_expr_is_uniform(nest.loops[nest.count].bound))
        nest.count++;
    return nest;
}

/* ---- Transposing ---- */

static bool reads_across(const dref_expr *expr, int outer, int inner)
{
    if (expr->op == DREF_OP_LOAD)
        return dref_expr_uses(expr, inner) && dref_access_is_contiguous(expr->load, outer) &&
               !dref_access_is_contiguous(expr->load, inner);

    for (int i = 0; i < expr->operand_count; i++) {
        if (reads_across(expr->operands[i], outer, inner))
            return true;
    }
    return false;
}

static int find_crossing(const dref_stage *stage)
{
    int inner = stage->statement->loop_count - 1;
    for (int outer = 0; stage->parallel.count > inner && outer < inner; outer++) {
        if (reads_across(stage->statement->value, outer, inner))
            return outer;
    }
    return -1;
}

/* ---- Joining stages ---- */

static bool stays_in_row(const dref_access *access)
{
    return access->rank > 0 && access->subscripts[0]->op == DREF_OP_INDEX &&
           access->subscripts[0]->index == 0;
}

static bool reads_only_own_row(const dref_expr *expr, int tensor)
{
    if (expr->op == DREF_OP_LOAD && expr->load->tensor == tensor && !stays_in_row(expr->load))
        return false;

    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++) {
        if (!reads_only_own_row(dref_expr_part(expr, i), tensor))
            return false;
    }
    return true;
}

/* True if each step of the first loop of `reader` reads only what that step of `writer` writes. */
static bool keeps_step_with(const dref_statement *reader, const dref_statement *writer)
{
    int tensor = writer->target.tensor;
    for (int axis = 0; axis < reader->target.rank; axis++) {
        if (!reads_only_own_row(reader->target.subscripts[axis], tensor))
            return false;
    }
    return stays_in_row(&writer->target) && reads_only_own_row(reader->value, tensor);
}

static bool can_join(const dref_stage *a, const dref_stage *b)
{
    return a->parallel.count > 0 && b->parallel.count > 0 && a->crossing < 0 && b->crossing < 0 &&
           dref_expr_equal(a->parallel.loops[0].bound, b->parallel.loops[0].bound) &&
           keeps_step_with(a->statement, b->statement) &&
           keeps_step_with(b->statement, a->statement);
}

static bool joins_those_before(const dref_stage *stages, int number)
{
    for (int i = number - 1; i >= 0 && can_join(&stages[i], &stages[number]); i--) {
        if (!stages[i].joined)
            return true;
    }
    return false;
}

dref_status dref_schedule_init(dref_schedule *schedule, const dref_typed_task *task,
                               dref_error *err)
{
    *schedule = (dref_schedule){.task = task};
    dref_arena *arena = &schedule->arena;
    schedule->stages = dref_arena_alloc(arena, (size_t)task->statement_count, sizeof(dref_stage));
    schedule->checked = dref_arena_alloc(arena, (size_t)task->site_count, sizeof(bool));
    if (!schedule->stages || !schedule->checked)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "scheduling a task");

    dref_sites_mark_doubtful(task, schedule->checked);
    for (int i = 0; i < task->statement_count; i++) {
        dref_stage *stage = &schedule->stages[i];
        *stage = (dref_stage){.statement = &task->statements[i], .crossing = -1};
        if (!dref_contraction_find(schedule, stage))
            return dref_fail(err, DREF_OUT_OF_MEMORY, "scheduling a task");
        if (stage->contraction)
            continue;

        stage->parallel = parallel_loops(stage->statement);
        stage->crossing = find_crossing(stage);
        stage->joined = joins_those_before(schedule->stages, i);
    }
    return DREF_OK;
}

void dref_schedule_fini(dref_schedule *schedule)
{
    dref_arena_fini(&schedule->arena);
}
