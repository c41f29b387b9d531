/* The calls that wait for workers. */
#include "client/future.h"
#include "client/reserved.h"
#include "client/results.h"
#include "client/string_list.h"
#include "client/submit.h"
#include "common/clock.h"
#include "common/memory.h"

void dref_value_fini(dref_value *value)
{
    if (!value)
        return;

    size_t size = 0;
    if (value->kind == DREF_KIND_TENSOR)
        dref_type_size(&value->type, &size, NULL);
    dref_results_release(value->data, size);
    *value = (dref_value){0};
}

/* Sends a command, and waits for all its answers. */
static dref_status consult(dref_session *session, dref_command command,
                           const dref_read_options *options, double timeout, dref_value *out_value,
                           dref_error *err)
{
    DREF_TRY(dref_session_enter(session, err));

    dref_wait wait = {.timeout = timeout};
    dref_future *future;
    dref_status status = dref_future_order(session, command, options, &wait, &future, err);
    if (status == DREF_OK) {
        status = dref_future_take(future, &wait, out_value, err);
        dref_future_discard(future);
    }
    return dref_session_leave(session, status);
}

/* ---- Reads ---- */

static const dref_read_options worker_zero;

static dref_status describe_read(const dref_session *session, dref_operand *input, bool everywhere,
                                 const dref_read_options *options, dref_command *out_read,
                                 dref_error *err)
{
    *out_read = (dref_command){.op = DREF_OPCODE_READ,
                               .inputs = input,
                               .input_count = 1,
                               .header_only = options->type_only};
    DREF_TRY(DREF_CHECK_RESERVED(options, dref_read_options, err));
    if (everywhere || dref_num_workers(session) == 0)
        return DREF_OK;
    return dref_options_apply(session, &(dref_options){.on = &options->worker, .on_count = 1},
                              out_read, err);
}

dref_status dref_value_widen(dref_value *value, dref_error *err)
{
    dref_dtype dtype = value->type.dtype;
    if (dtype != DREF_BF16 && !dref_dtype_is(dtype, DREF_CLASS_QUANTISED))
        return DREF_OK;

    if (value->data) {
        size_t count = dref_type_elements(&value->type);
        void *wide =
            count <= SIZE_MAX / sizeof(float) ? dref_results_alloc(count * sizeof(float)) : NULL;
        if (!wide)
            return dref_fail(err, DREF_OUT_OF_MEMORY, "this process has no memory to widen %s",
                             dref_type_format(&value->type).text);

        dref_convert(dtype, value->data, DREF_F32, wide, count, NULL);
        dref_dealloc(value->data);
        value->data = wide;
    }
    value->type.dtype = DREF_F32;
    return DREF_OK;
}

dref_status dref_get(dref_session *session, dref_reg reg, const dref_read_options *options,
                     double timeout, dref_value *out_value, dref_error *err)
{
    if (!out_value)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "out_value is NULL");
    if (!options)
        options = &worker_zero;

    *out_value = (dref_value){0};
    dref_operand input = {.reg = reg};
    dref_command read;
    DREF_TRY(describe_read(session, &input, options->concat, options, &read, err));

    dref_status status = consult(session, read, options, timeout, out_value, err);
    if (status == DREF_OK && options->widen)
        status = dref_value_widen(out_value, err);
    if (status != DREF_OK)
        dref_value_fini(out_value);

    if (options->last && status != DREF_TIMEOUT && status != DREF_CANCELLED)
        dref_free(session, reg, NULL);
    return status;
}

dref_status dref_get_async(dref_session *session, dref_reg reg, const dref_read_options *options,
                           dref_future **out_future, dref_error *err)
{
    if (!out_future)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "out_future is NULL");
    if (!options)
        options = &worker_zero;

    *out_future = NULL;
    dref_operand input = {.reg = reg};
    dref_command read;
    dref_wait wait = {.timeout = DREF_FOREVER};
    DREF_TRY(describe_read(session, &input, options->concat, options, &read, err));
    DREF_TRY(dref_session_enter(session, err));

    dref_status status = dref_future_order(session, read, options, &wait, out_future, err);
    dref_session_leave(session, status);
    if (status == DREF_OK && options->last)
        dref_free(session, reg, NULL);
    return status;
}

bool dref_future_done(dref_future *future)
{
    if (!future || dref_session_enter(future->session, NULL) != DREF_OK)
        return true;

    if (!future->done)
        dref_session_look(future->session, dref_clock_ns());

    bool done = future->done || future->session->ending.code != DREF_OK;
    dref_session_leave(future->session, DREF_OK);
    return done;
}

dref_status dref_future_wait(dref_future *future, double timeout, dref_value *out_value,
                             dref_error *err)
{
    if (!future || !out_value)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%s is NULL", future ? "out_value" : "future");

    dref_session *session = future->session;
    dref_wait wait = {.timeout = timeout};
    *out_value = (dref_value){0};
    DREF_TRY(dref_session_enter(session, err));
    DREF_TRY(dref_session_leave(session, dref_future_take(future, &wait, out_value, err)));
    if (!future->options.widen || dref_value_widen(out_value, err) == DREF_OK)
        return DREF_OK;

    /* The value goes back, so that the wait can be repeated. */
    DREF_TRY(dref_session_enter(session, err));
    future->value = *out_value;
    future->taken = false;
    *out_value = (dref_value){0};
    return dref_session_leave(session, DREF_OUT_OF_MEMORY);
}

void dref_future_destroy(dref_future *future)
{
    if (!future || dref_session_enter(future->session, NULL) != DREF_OK)
        return;

    dref_session *session = future->session;
    dref_future_discard(future);
    dref_session_leave(session, DREF_OK);
}

dref_status dref_keys(dref_session *session, const char *path, char ***out_keys, dref_error *err)
{
    if (!out_keys)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "out_keys is NULL");

    *out_keys = NULL;
    dref_path absolute;
    DREF_TRY(dref_path_anchor(path, &absolute, err));

    dref_command keys = {
        .op = DREF_OPCODE_KEYS, .on = dref_rankset_of(0), .load.path = absolute.text};
    dref_value value;
    DREF_TRY(consult(session, keys, &worker_zero, DREF_FOREVER, &value, err));

    dref_view bytes = {value.data, (size_t)value.type.shape[0]};
    dref_status status = dref_string_list_make(bytes, out_keys, err);
    dref_value_fini(&value);
    return status;
}

/* ---- Claims ---- */

dref_status dref_get_claim(dref_session *session, dref_reg reg, int worker, double timeout,
                           dref_error *out_claim, dref_error *err)
{
    if (!out_claim)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "out_claim is NULL");

    dref_operand input = {.reg = reg};
    dref_read_options options = {.worker = worker, .type_only = true};
    dref_command read;
    DREF_TRY(describe_read(session, &input, worker == DREF_ANY_WORKER, &options, &read, err));

    dref_value nothing;
    dref_error outcome = {.worker = -1};
    if (consult(session, read, NULL, timeout, &nothing, &outcome) != DREF_OK && !outcome.root)
        return dref_error_copy(err, &outcome);

    *out_claim = outcome;
    return DREF_OK;
}

dref_status dref_rollback(dref_session *session, dref_reg reg, dref_error *err)
{
    dref_operand input = {.reg = reg};
    dref_command rollback = {.op = DREF_OPCODE_ROLLBACK, .inputs = &input, .input_count = 1};
    dref_value nothing;
    return consult(session, rollback, NULL, DREF_FOREVER, &nothing, err);
}

/* Each worker reports its failures before it answers, so by then all are known. A lost rank's
 * answer is not one of them: its loss is reported once, like any other failure. */
static dref_status sync_locked(dref_session *session, dref_wait *wait, dref_error *err)
{
    dref_future *future;
    DREF_TRY(dref_future_order(session, (dref_command){.op = DREF_OPCODE_SYNC}, NULL, wait, &future,
                               err));

    dref_status status = dref_future_await(future, wait, err);
    if (status == DREF_OK && future->failure.code != DREF_OK && !future->failure.root)
        status = dref_error_copy(err, &future->failure);
    dref_future_discard(future);
    return status == DREF_OK ? dref_failures_take(&session->failures, err) : status;
}

dref_status dref_sync(dref_session *session, double timeout, dref_error *err)
{
    DREF_TRY(dref_session_enter(session, err));
    return dref_session_leave(session, sync_locked(session, &(dref_wait){.timeout = timeout}, err));
}
