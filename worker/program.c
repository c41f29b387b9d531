#include "worker/program.h"

#include "common/memory.h"
#include "worker/itinerary.h"
#include "worker/trace.h"

static bool is_closer(const dref_command *step)
{
    return step->op == DREF_OPCODE_EMIT || step->op == DREF_OPCODE_STOP_IF;
}

static void note_uses(size_t *last_steps, const dref_operand *operands, size_t count, size_t step)
{
    for (size_t i = 0; i < count; i++) {
        if (dref_is_local(operands[i].reg)) {
            size_t *last = &last_steps[dref_local_index(operands[i].reg)];
            *last = DREF_MAX_OF(*last, step);
        }
    }
}

static void find_lifetimes(dref_worker_program *program)
{
    const dref_listing *listing = &program->listing;
    for (size_t i = 0; i < listing->parameter_count; i++)
        program->last_steps[i] = listing->step_count;

    for (size_t i = 0; i < listing->step_count; i++) {
        const dref_command *step = &listing->steps[i];
        note_uses(program->last_steps, step->inputs, step->input_count, i);
        note_uses(program->last_steps, step->outputs, step->output_count,
                  is_closer(step) ? listing->step_count : i);

        if (is_closer(step))
            program->closers[program->closer_count++] = step;
        program->may_stop |= step->op == DREF_OPCODE_STOP_IF;
    }
}

static bool ends_at(const dref_worker_program *program, uint64_t reg, size_t index)
{
    return dref_is_local(reg) && program->last_steps[dref_local_index(reg)] == index;
}

static bool writes(const dref_command *step, uint64_t reg)
{
    for (size_t i = 0; i < step->output_count; i++) {
        if (step->outputs[i].reg == reg)
            return true;
    }
    return false;
}

static void give_up_last_uses(dref_worker_program *program)
{
    for (size_t index = 0; index < program->listing.step_count; index++) {
        dref_command *step = &program->listing.steps[index];
        for (size_t i = 0; i < step->input_count; i++) {
            uint64_t reg = step->inputs[i].reg;
            if (ends_at(program, reg, index) && !writes(step, reg))
                step->inputs[i].use = DREF_USE_LAST;
        }
    }
}

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a program");
}

static dref_status fill(dref_worker_program *program, const dref_op_record *record, int size,
                        dref_error *err)
{
    const dref_listing *listing = &program->listing;
    DREF_TRY(dref_listing_init(&program->listing, record, size, err));

    program->last_steps = dref_calloc(listing->local_count, sizeof *program->last_steps);
    program->closers = dref_calloc(listing->step_count, sizeof(dref_command *));
    program->has_told = dref_calloc(listing->step_count, sizeof *program->has_told);
    if (!program->last_steps || !program->closers || !program->has_told)
        return no_memory(err);

    find_lifetimes(program);
    give_up_last_uses(program);
    dref_graphing_init(&program->graphing, listing, size);
    return DREF_OK;
}

dref_status dref_worker_program_create(const dref_op_record *record, int size,
                                       dref_worker_program **out_program, dref_error *err)
{
    *out_program = NULL;
    dref_worker_program *program = dref_calloc(1, sizeof *program);
    if (!program)
        return no_memory(err);

    dref_status status = fill(program, record, size, err);
    if (status != DREF_OK) {
        dref_worker_program_destroy(program);
        return status;
    }
    *out_program = program;
    return DREF_OK;
}

void dref_worker_program_destroy(dref_worker_program *program)
{
    if (!program)
        return;

    dref_graphing_drop(&program->graphing);
    dref_itinerary_destroy(program->itinerary);
    dref_trace_destroy(program->trace);
    dref_dealloc(program->last_steps);
    dref_dealloc(program->closers);
    dref_dealloc(program->has_told);
    dref_listing_fini(&program->listing);
    dref_dealloc(program);
}

void dref_worker_program_end_step(const dref_worker_program *program, size_t index,
                                  dref_table *table)
{
    const dref_command *step = &program->listing.steps[index];
    for (size_t i = 0; i < step->output_count; i++) {
        if (ends_at(program, step->outputs[i].reg, index))
            dref_table_remove(table, step->outputs[i].reg);
    }
}
