#include "backends/cuda/program.h"

#include "backends/cuda/builder.h"
#include "backends/places.h"
#include "common/type.h"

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

static dref_cuda_routine *add_map(dref_cuda_builder *b, const dref_stage *stage)
{
    const dref_statement *statement = stage->statement;
    const dref_schedule *schedule = &b->program->schedule;
    if (!dref_cuda_is_all_free(statement) && can_add_atomically(schedule->task, statement))
        return dref_cuda_add_routine(b, DREF_CUDA_ATOMIC, stage, (const uint32_t[]){UINT32_MAX}, 1);

    dref_cuda_routine *routine = dref_cuda_add_routine(
        b, DREF_CUDA_MAP, stage, (const uint32_t[]){dref_cuda_free_loops(statement)}, 1);
    if (routine->rest.count > 0 && dref_nest_is_uniform(dref_statement_nest(statement)) &&
        has_key(routine))
        routine->form = DREF_CUDA_SCATTER;

    if (routine->rest.count == 0 && routine->box.count > 0) {
        dref_cuda_survey s = {.schedule = schedule};
        dref_cuda_survey_store(&s, statement);
        routine->width = dref_cuda_survey_width(&s);
    }
    return routine;
}

static dref_cuda_routine *add_squares(dref_cuda_builder *b, const dref_stage *stage)
{
    uint32_t down = dref_index_bit(stage->parallel.loops[stage->parallel.count - 1].index);
    uint32_t across = dref_index_bit(stage->parallel.count);
    return dref_cuda_add_routine(b, DREF_CUDA_SQUARES, stage,
                                 (const uint32_t[]){~(down | across), down, across}, 3);
}

/* ---- Passes ---- */

static void limit_width(const dref_cuda_builder *b, dref_cuda_routine *routine, int width)
{
    int most = dref_cuda_knob_or(b->setting, DREF_CUDA_KNOB_VECTOR_WIDTH, width);
    routine->width = b->setting->values[DREF_KNOB_PLAIN] ? 1 : DREF_MIN_OF(width, most);
}

static dref_status add_tiles(dref_cuda_builder *b, dref_cuda_pass *pass, dref_error *err)
{
    const dref_stage *stage = pass->plain->stages;
    const dref_attention *attention = stage->attention;
    uint32_t batch = dref_nest_indices(attention ? attention->batch : stage->contraction->batch);
    pass->tiled = dref_cuda_add_routine(b, attention ? DREF_CUDA_ATTENTION : DREF_CUDA_TILES, stage,
                                        &batch, 1);
    DREF_TRY(
        dref_cuda_tile_init(&pass->tiled->tile, &b->program->schedule, stage, b->setting, err));
    limit_width(b, pass->tiled, pass->tiled->tile.width);

    pass->always_tiled = dref_cuda_setting_wants_tiles(b->setting);
    if (!attention && !pass->always_tiled)
        pass->library_rank = dref_cuda_knob_or(b->setting, DREF_CUDA_KNOB_CUBLASLT, 1);
    return DREF_OK;
}

static dref_status add_pass(dref_cuda_builder *b, const dref_stage *stage, int available,
                            dref_error *err)
{
    dref_cuda_pass *pass = &b->program->passes[b->program->pass_count++];
    dref_cuda_routine *teams = dref_cuda_add_teams(b, stage, available);
    *pass = (dref_cuda_pass){.plain = teams ? teams : add_map(b, stage)};
    limit_width(b, pass->plain, pass->plain->width);
    if (b->setting->values[DREF_KNOB_PLAIN])
        return DREF_OK;

    if ((stage->contraction || stage->attention) && dref_cuda_tiled_rows(stage).count > 0)
        return add_tiles(b, pass, err);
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

    dref_cuda_builder b = {program, setting,
                           .out_of_memory = !program->passes || !program->routines};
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
