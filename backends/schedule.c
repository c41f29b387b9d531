#include "backends/schedule.h"

#include "backends/access.h"
#include "backends/contraction.h"
#include "backends/places.h"

uint32_t dref_nest_indices(dref_nest nest)
{
    uint32_t indices = 0;
    for (int i = 0; i < nest.count; i++)
        indices |= dref_index_bit(nest.loops[i].index);
    return indices;
}

bool dref_nest_is_uniform(dref_nest nest)
{
    for (int i = 0; i < nest.count; i++) {
        if (!dref_expr_is_uniform(nest.loops[i].bound))
            return false;
    }
    return true;
}

bool dref_schedule_can_pack(const dref_schedule *schedule, const dref_access *access, int index)
{
    return dref_access_is_contiguous(access, index) &&
           !schedule->checked[access->first_site + access->rank - 1];
}

static dref_nest parallel_loops(const dref_statement *statement)
{
    dref_nest nest = {.loops = statement->loops};
    while (nest.count < statement->loop_count && nest.loops[nest.count].independent &&
           dref_expr_is_uniform(nest.loops[nest.count].bound))
        nest.count++;
    return nest;
}

/* ---- Transposing ---- */

/* The outer loop that a map had better read along, or -1. */
static int find_crossing(const dref_stage *stage)
{
    const dref_expr *value = stage->statement->value;
    int inner = stage->statement->loop_count - 1;
    if (stage->parallel.count <= inner || value->reduces)
        return -1;

    for (int outer = 0; outer < inner; outer++) {
        int gained = dref_expr_crossing_loads(value, outer, inner);
        if (gained > 0 && gained >= dref_expr_crossing_loads(value, inner, outer))
            return outer;
    }
    return -1;
}

/* False when memory has run out. */
static bool order_for_transposing(dref_arena *arena, dref_stage *stage)
{
    int crossing = find_crossing(stage);
    if (crossing < 0)
        return true;

    int count = stage->parallel.count - 1;
    dref_loop *loops = dref_arena_alloc(arena, (size_t)count, sizeof *loops);
    if (!loops)
        return false;

    for (int i = 0; i < count - 1; i++)
        loops[i] = stage->parallel.loops[i < crossing ? i : i + 1];
    loops[count - 1] = stage->parallel.loops[crossing];
    stage->parallel = (dref_nest){count, loops};
    stage->transposes = true;
    return true;
}

/* ---- Joining stages ---- */

static bool stays_in_row(const dref_access *access, int depth)
{
    for (int axis = 0; axis < depth && axis < access->rank; axis++) {
        const dref_expr *subscript = access->subscripts[axis];
        if (subscript->op != DREF_OP_INDEX || subscript->index != axis)
            return false;
    }
    return access->rank >= depth;
}

static bool reads_only_own_row(const dref_expr *expr, int tensor, int depth)
{
    if (expr->op == DREF_OP_LOAD && expr->load->tensor == tensor &&
        !stays_in_row(expr->load, depth))
        return false;

    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++) {
        if (!reads_only_own_row(dref_expr_part(expr, i), tensor, depth))
            return false;
    }
    return true;
}

/* True if each row of `reader` reads only what that row of `writer` writes. */
static bool keeps_step_with(const dref_statement *reader, const dref_statement *writer, int depth)
{
    int tensor = writer->target.tensor;
    for (int axis = 0; axis < reader->target.rank; axis++) {
        if (!reads_only_own_row(reader->target.subscripts[axis], tensor, depth))
            return false;
    }
    return stays_in_row(&writer->target, depth) && reads_only_own_row(reader->value, tensor, depth);
}

bool dref_stages_share_rows(const dref_stage *a, const dref_stage *b, int depth)
{
    if (a->parallel.count < depth || b->parallel.count < depth || a->transposes || b->transposes ||
        a->attention || b->attention || a->alone || b->alone)
        return false;

    for (int i = 0; i < depth; i++) {
        if (!dref_expr_equal(a->parallel.loops[i].bound, b->parallel.loops[i].bound))
            return false;
    }
    return keeps_step_with(a->statement, b->statement, depth) &&
           keeps_step_with(b->statement, a->statement, depth);
}

static bool joins_those_before(const dref_stage *stages, int number)
{
    for (int i = number - 1; i >= 0 && dref_stages_share_rows(&stages[i], &stages[number], 1);
         i--) {
        if (!stages[i].joined)
            return true;
    }
    return false;
}

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "scheduling a task");
}

static dref_status plan_stage(dref_schedule *schedule, int number, dref_error *err)
{
    const dref_typed_task *task = schedule->task;
    const dref_statement *statement = &task->statements[number];
    dref_stage *stage = &schedule->stages[number];
    *stage = (dref_stage){
        .statement = statement,
        .alone = task->tensors[statement->target.tensor].place == DREF_LET_STORED,
    };

    /* From a let that is pinned to scratch to its last reader, all are maps that go row by row. */
    bool must_join = dref_scratch_reaches(task, number);
    if (must_join || dref_scratch_reaches(task, number + 1)) {
        stage->parallel = parallel_loops(statement);
        stage->joined = must_join && joins_those_before(schedule->stages, number);
        return stage->joined ? DREF_OK : dref_scratch_allow_cut(task, number, err);
    }

    if (!dref_contraction_find(schedule, stage))
        return no_memory(err);
    if (stage->contraction)
        return DREF_OK;

    stage->parallel = parallel_loops(statement);
    if (!order_for_transposing(&schedule->arena, stage))
        return no_memory(err);
    stage->joined = joins_those_before(schedule->stages, number);
    return DREF_OK;
}

dref_status dref_schedule_init(dref_schedule *schedule, const dref_typed_task *task,
                               dref_error *err)
{
    *schedule = (dref_schedule){.task = task};
    dref_arena *arena = &schedule->arena;
    schedule->stages = dref_arena_alloc(arena, (size_t)task->statement_count, sizeof(dref_stage));
    schedule->checked = dref_arena_alloc(arena, (size_t)task->site_count, sizeof(bool));
    if (!schedule->stages || !schedule->checked)
        return no_memory(err);

    dref_sites_mark_doubtful(task, schedule->checked);
    for (int i = 0; i < task->statement_count; i++)
        DREF_TRY(plan_stage(schedule, i, err));
    return DREF_OK;
}

void dref_schedule_fini(dref_schedule *schedule)
{
    dref_arena_fini(&schedule->arena);
}

void dref_schedule_make_plain(dref_schedule *schedule)
{
    for (int i = 0; i < schedule->task->statement_count; i++) {
        const dref_statement *statement = schedule->stages[i].statement;
        schedule->stages[i] = (dref_stage){.statement = statement,
                                           .parallel = parallel_loops(statement),
                                           .joined = dref_scratch_reaches(schedule->task, i),
                                           .alone = schedule->stages[i].alone};
    }
}
