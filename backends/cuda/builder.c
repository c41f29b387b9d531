#include "backends/cuda/builder.h"

#include "backends/cuda/kernels/abi.h"
#include "common/type.h"

enum {
    USUAL_THREADS = 256,
    PACK_SIZE = 16, /* bytes of the narrowest tensor */
    MAX_PACK_SIZE = 32,
    LEVEL_SIZE = 2, /* what a quantised element counts as: blocks allow no wider loads */
    /* Lanes are unrolled, so a long expression has fewer. It is not bound by memory anyway. */
    MAX_UNROLLED_NODES = 512,
};

/* ---- Boxes ---- */

/* The host must know how many steps a loop has at most. It can limit a ragged loop by the target's
 * size, but only if each step is sure to store something. */
uint32_t dref_cuda_free_loops(const dref_statement *statement)
{
    uint32_t indices = 0;
    for (int i = 0; i < statement->loop_count; i++) {
        const dref_loop *loop = &statement->loops[i];
        if (loop->independent && (loop->bound->indices & ~indices) == 0 &&
            (dref_expr_is_uniform(loop->bound) ||
             dref_nest_is_uniform(dref_nest_after(dref_statement_nest(statement), i + 1))))
            indices |= dref_index_bit(i);
    }
    return indices;
}

bool dref_cuda_is_all_free(const dref_statement *statement)
{
    return dref_cuda_free_loops(statement) == dref_nest_indices(dref_statement_nest(statement));
}

static dref_nest gather(dref_cuda_builder *b, const dref_statement *statement, const uint32_t *sets,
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

dref_cuda_routine *dref_cuda_add_routine(dref_cuda_builder *b, dref_cuda_form form,
                                         const dref_stage *stage, const uint32_t *sets,
                                         int set_count)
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
        .most_threads = form == DREF_CUDA_ROWS ? DREF_ROWS_THREADS : DREF_COLUMNS_THREADS,
        .threads = dref_cuda_knob_or(b->setting, DREF_CUDA_KNOB_BLOCK_THREADS, USUAL_THREADS),
        .team_threads = b->setting->values[DREF_CUDA_KNOB_TEAM_THREADS],
    };
    return routine;
}

/* ---- Widths ---- */

static void survey_access(dref_cuda_survey *s, const dref_access *access, int index)
{
    if (!dref_schedule_can_pack(s->schedule, access, index))
        return;

    dref_dtype dtype = s->schedule->task->tensors[access->tensor].dtype;
    size_t size =
        dref_dtype_is(dtype, DREF_CLASS_QUANTISED) ? LEVEL_SIZE : dref_dtype_block_size(dtype);
    s->narrowest = s->narrowest ? DREF_MIN_OF(s->narrowest, size) : size;
    s->widest = DREF_MAX_OF(s->widest, size);
}

void dref_cuda_survey_expr(dref_cuda_survey *s, const dref_expr *expr, int index)
{
    if (!dref_expr_uses(expr, index))
        return;

    s->nodes++;
    s->has_loops |= expr->reduces && expr->operand_count == 0;
    if (expr->op == DREF_OP_LOAD)
        survey_access(s, expr->load, index);
    for (int i = 0; i < expr->operand_count; i++)
        dref_cuda_survey_expr(s, expr->operands[i], index);
}

void dref_cuda_survey_store(dref_cuda_survey *s, const dref_statement *statement)
{
    survey_access(s, &statement->target, statement->loop_count - 1);
    dref_cuda_survey_expr(s, statement->value, statement->loop_count - 1);
}

int dref_cuda_survey_width(const dref_cuda_survey *s)
{
    if (s->narrowest == 0 || s->has_loops)
        return 1;

    int width = (int)DREF_MIN_OF(PACK_SIZE / s->narrowest, MAX_PACK_SIZE / s->widest);
    while (width > 1 && width * s->nodes > MAX_UNROLLED_NODES)
        width /= 2;
    return width;
}
