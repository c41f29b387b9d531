#include "client/recording.h"

#include <string.h>

#include "client/submit.h"
#include "common/memory.h"
#include "common/text.h"
#include "protocol/codec.h"

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory to record a program");
}

/* ---- What is owed ---- */

static dref_map_entry *find_capture(const dref_session *session, dref_reg reg)
{
    dref_program *program;
    LIST_FOREACH (program, &session->recordings, in_recordings) {
        dref_map_entry *capture = dref_map_find(&program->captures, reg);
        if (capture)
            return capture;
    }
    return NULL;
}

dref_loans dref_recordings_borrow(const dref_session *session, dref_command *command)
{
    dref_loans loans = {.any = !LIST_EMPTY(&session->recordings)};
    for (size_t i = 0; loans.any && i < command->input_count; i++) {
        dref_operand *input = &command->inputs[i];
        loans.inputs[i] = input->use == DREF_USE_LAST && find_capture(session, input->reg);
        if (loans.inputs[i])
            input->use = DREF_USE_BORROW;
    }
    return loans;
}

void dref_recordings_owe(const dref_session *session, const dref_command *command, dref_loans loans)
{
    for (size_t i = 0; loans.any && i < command->input_count; i++) {
        if (loans.inputs[i])
            find_capture(session, command->inputs[i].reg)->count++;
    }
}

/* ---- Steps ---- */

/* A local carries its program's number, so that it cannot be taken for another program's. */
static dref_reg local_of(const dref_program *program, size_t index)
{
    return dref_local(index) + (program->id << DREF_LOCAL_BITS) % DREF_FIRST_LOCAL;
}

static dref_status admit_local(const dref_program *program, dref_reg reg, bool is_written,
                               dref_error *err)
{
    size_t index = dref_local_index(reg);
    if (reg != local_of(program, index) || index >= program->local_count)
        return dref_fail_stale(err, reg);
    if (is_written && index < program->parameter_count)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "a program's parameter cannot be written");
    return DREF_OK;
}

static dref_status capture(dref_program *program, dref_reg reg, dref_error *err)
{
    if (dref_map_find(&program->captures, reg))
        return DREF_OK;
    if (program->captures.count == DREF_MAX_CAPTURES)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "a program captures at most %d registers",
                         DREF_MAX_CAPTURES);
    return dref_map_insert(&program->captures, reg) ? DREF_OK : no_memory(err);
}

static dref_status admit(dref_program *program, const dref_operand *operands, size_t count,
                         bool are_written, dref_error *err)
{
    for (size_t i = 0; i < count; i++) {
        if (dref_is_local(operands[i].reg))
            DREF_TRY(admit_local(program, operands[i].reg, are_written, err));
        else if (operands[i].reg)
            DREF_TRY(capture(program, operands[i].reg, err));
    }
    return DREF_OK;
}

static dref_status append(dref_program *program, dref_command step, dref_error *err)
{
    const char *file = step.file;
    if (file && strcmp(file, program->file) == 0)
        step.file = "";

    size_t size = program->steps.size;
    dref_message message = dref_command_message(step);
    DREF_TRY(dref_encode(&program->steps, &message, err));
    if (program->step_count == DREF_MAX_STEPS || program->steps.size > DREF_MAX_LISTING) {
        dref_bytes_truncate(&program->steps, size);
        return dref_fail_steps(err);
    }

    dref_text_format(program->file, sizeof program->file, "%s", file ? file : "");
    program->step_count++;
    return DREF_OK;
}

/* Workers find the last use of a temporary for themselves. */
static dref_status add_step(dref_program *program, dref_command *step, dref_error *err)
{
    dref_session *session = program->session;
    DREF_TRY(dref_session_check(session, err));
    DREF_TRY(admit(program, step->inputs, step->input_count, false, err));
    DREF_TRY(admit(program, step->outputs, step->output_count, true, err));

    dref_loans loans = dref_recordings_borrow(session, step);
    for (size_t i = 0; i < step->input_count; i++)
        step->inputs[i].use = DREF_USE_BORROW;

    size_t local_count = program->local_count;
    for (size_t i = 0; i < step->output_count; i++) {
        if (step->outputs[i].use == DREF_USE_FRESH)
            step->outputs[i].reg = local_of(program, local_count++);
    }

    DREF_TRY(dref_step_check(step, session->size, err));
    DREF_TRY(append(program, *step, err));
    program->local_count = local_count;
    program->emit_count += step->op == DREF_OPCODE_EMIT;
    dref_recordings_owe(session, step, loans);
    return DREF_OK;
}

/* The value is made now, in a register that only the program holds, and a step hands it on. */
static dref_status add_constant(dref_program *program, const dref_command *maker, dref_wait *wait,
                                dref_error *err)
{
    dref_operand value = dref_operand_of_output(0);
    dref_message message = dref_command_message(*maker);
    message.command.outputs = &value;
    DREF_TRY(dref_send_command(program->session, &message, wait, err));

    dref_command step = *maker;
    step.op = DREF_OPCODE_CONSTANT;
    step.inputs = &value;
    step.input_count = 1;
    value.use = DREF_USE_LAST;

    dref_status status = add_step(program, &step, err);
    if (status != DREF_OK)
        dref_submit_free(program->session, value.reg, NULL);
    return status;
}

dref_status dref_recording_take(dref_program *program, dref_message *message, dref_wait *wait,
                                dref_error *err)
{
    dref_command *command = &message->command;
    if (dref_opcode_is_step(command->op))
        return add_step(program, command, err);
    if (command->request)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "%s cannot be used while recording, since nothing runs yet%s",
                         dref_command_name(command),
                         command->op == DREF_OPCODE_READ ? "; emit the value instead" : "");
    if (command->output_count > 0 && command->op != DREF_OPCODE_DEFINE)
        return add_constant(program, command, wait, err);
    return dref_send_command(program->session, message, wait, err);
}

static dref_status check_recording(const dref_program *program, dref_error *err)
{
    if (program->phase != DREF_PROGRAM_RECORDING)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the program's recording has ended");
    return DREF_OK;
}

static dref_status enter(const dref_program *program, dref_error *err)
{
    if (!program)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the program is NULL");
    return dref_session_enter(program->session, err);
}

static dref_status add_closer(dref_program *program, dref_opcode op, dref_arg arg,
                              const dref_options *options, dref_error *err)
{
    dref_operand input = dref_operand_of_arg(arg);
    dref_operand kept = dref_operand_of_output(0);
    dref_command step = {
        .op = op, .inputs = &input, .input_count = 1, .outputs = &kept, .output_count = 1};
    DREF_TRY(check_recording(program, err));
    DREF_TRY(dref_options_apply(program->session, options, &step, err));

    if (op == DREF_OPCODE_EMIT)
        step.on = dref_rankset_of(0);
    return add_step(program, &step, err);
}

dref_status dref_emit(dref_program *program, dref_arg value, const dref_options *options,
                      dref_error *err)
{
    DREF_TRY(enter(program, err));
    return dref_session_leave(program->session,
                              add_closer(program, DREF_OPCODE_EMIT, value, options, err));
}

dref_status dref_stop_if(dref_program *program, dref_arg condition, const dref_options *options,
                         dref_error *err)
{
    DREF_TRY(enter(program, err));
    return dref_session_leave(program->session,
                              add_closer(program, DREF_OPCODE_STOP_IF, condition, options, err));
}

/* ---- Beginning and ending ---- */

static dref_status begin(dref_session *session, size_t parameter_count, dref_reg *out_parameters,
                         dref_program **out_program, dref_error *err)
{
    DREF_TRY(dref_session_admits(session, DREF_OPCODE_RECORD, err));
    if (dref_recordings_find_own(session))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "this thread is recording a program already");

    dref_program *program = dref_calloc(1, sizeof *program);
    if (!program)
        return no_memory(err);

    program->session = session;
    program->id = ++session->last_number;
    program->thread = pthread_self();
    program->parameter_count = program->local_count = parameter_count;
    for (size_t i = 0; i < parameter_count; i++)
        out_parameters[i] = local_of(program, i);

    LIST_INSERT_HEAD(&session->recordings, program, in_recordings);
    *out_program = program;
    return DREF_OK;
}

dref_status dref_record_begin(dref_session *session, size_t parameter_count,
                              dref_reg *out_parameters, dref_program **out_program, dref_error *err)
{
    if (!out_program)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "out_program is NULL");

    *out_program = NULL;
    if (parameter_count > DREF_MAX_PARAMETERS)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "a program has at most %d parameters, not %zu",
                         DREF_MAX_PARAMETERS, parameter_count);
    if (parameter_count > 0 && !out_parameters)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "out_parameters is NULL");

    DREF_TRY(dref_session_enter(session, err));
    return dref_session_leave(session,
                              begin(session, parameter_count, out_parameters, out_program, err));
}

/* It does not wait, so no other thread can change the program meanwhile. */
static dref_status send_listing(dref_program *program, dref_operand *captures, dref_error *err)
{
    dref_session *session = program->session;
    dref_op_record record = {.id = program->id,
                             .parameter_count = (uint32_t)program->parameter_count,
                             .captures = captures,
                             .steps = dref_bytes_view(&program->steps)};
    DREF_MAP_EACH (entry, &program->captures)
        captures[record.capture_count++] = (dref_operand){.reg = entry->key};

    size_t cost = dref_record_cost(&record);
    if (session->program_bytes + cost > DREF_SESSION_PROGRAMS)
        return dref_fail_programs(err);

    dref_message message =
        dref_command_message((dref_command){.op = DREF_OPCODE_RECORD, .record = record});
    DREF_TRY(dref_send_command(session, &message, NULL, err));

    program->cost = cost;
    program->capture_count = record.capture_count;
    session->program_bytes += cost;
    session->references += record.capture_count;
    return DREF_OK;
}

static void stop_recording(dref_program *program, dref_program_phase outcome)
{
    program->phase = outcome;
    LIST_REMOVE(program, in_recordings);
    DREF_MAP_EACH (entry, &program->captures) {
        for (uint64_t owed = entry->count; owed > 0; owed--)
            dref_submit_free(program->session, entry->key, NULL);
    }

    dref_map_fini(&program->captures);
    dref_bytes_fini(&program->steps);
}

static dref_status end(dref_program *program, dref_error *err)
{
    dref_wait wait = {.timeout = DREF_FOREVER};
    dref_status status = DREF_OK;
    while (status == DREF_OK && program->session->credit <= 0)
        status = dref_session_wait(program->session, &wait, err);
    DREF_TRY(check_recording(program, err));

    dref_operand *captures = dref_calloc(program->captures.count, sizeof *captures);
    if (status == DREF_OK)
        status = captures ? send_listing(program, captures, err) : no_memory(err);
    dref_dealloc(captures);

    stop_recording(program, status == DREF_OK ? DREF_PROGRAM_KEPT : DREF_PROGRAM_FAILED);
    return status;
}

dref_status dref_record_end(dref_program *program, dref_error *err)
{
    DREF_TRY(enter(program, err));
    return dref_session_leave(program->session, end(program, err));
}

static void discard(const dref_program *program)
{
    dref_session *session = program->session;
    dref_message message =
        dref_command_message((dref_command){.op = DREF_OPCODE_DISCARD, .record.id = program->id});
    if (dref_send_command(session, &message, NULL, NULL) != DREF_OK)
        return;

    session->program_bytes -= program->cost;
    session->references -= DREF_MIN_OF(session->references, (uint64_t)program->capture_count);
}

void dref_program_destroy(dref_program *program)
{
    if (enter(program, NULL) != DREF_OK)
        return;

    if (program->phase == DREF_PROGRAM_RECORDING)
        stop_recording(program, DREF_PROGRAM_FAILED);
    else if (program->phase == DREF_PROGRAM_KEPT)
        discard(program);

    dref_session_leave(program->session, DREF_OK);
    dref_dealloc(program);
}
