#include "tests/unit/task/dummy_call.h"

#include <stdlib.h>
#include <string.h>

#include "common/type.h"
#include "task/dummy.h"
#include "task/interpreter.h"

/* Exactly `size` bytes, so that ASan sees any access beyond them. */
static void *garbage(size_t size)
{
    void *memory = malloc(size ? size : 1);
    if (!memory)
        abort();
    return memset(memory, 0xa5, size);
}

static size_t output_size(const dummy_call *call, size_t output)
{
    return dref_type_bytes(&call->binding->types[call->typed->first_output + (int)output]);
}

dref_status dummy_call_init(dummy_call *call, const char *text, const char *attrs,
                            const char *givens, dref_error *err)
{
    *call = (dummy_call){0};
    dref_test_attrs parsed;
    dref_test_parse_attrs(attrs, &parsed);
    DREF_TRY(dref_task_create(text, NULL, parsed.items, parsed.count, &call->task, err));

    dref_test_parse_attrs(givens, &parsed);
    dref_dummy_request request = {.task = call->task,
                                  .givens = parsed.items,
                                  .given_count = parsed.count,
                                  .picks_sizes = !givens};
    size_t count = dref_task_signature(call->task)->max_inputs;
    DREF_TRY(dref_dummy_args(&request, call->args, err));
    DREF_TRY(dref_typed_task_create(call->task, call->args, count, &call->typed, err));
    DREF_TRY(dref_binding_create(call->typed, call->args, count, dref_dummy_worker_rank(&request),
                                 dref_dummy_num_workers(&request), &call->binding, err));

    for (int i = 0; i < call->typed->first_output; i++) {
        int position = call->typed->tensors[i].position;
        call->inputs[position] = garbage(dref_type_bytes(&call->binding->types[i]));
        dref_dummy_fill(call->binding, position, call->inputs[position]);
    }
    return DREF_OK;
}

void dummy_call_fini(dummy_call *call)
{
    for (int i = 0; i < DREF_MAX_ARGUMENTS; i++) {
        free(call->inputs[i]);
        free(call->outputs[i]);
    }
    dref_binding_destroy(call->binding);
    dref_typed_task_destroy(call->typed);
    dref_task_destroy(call->task);
}

dref_status dummy_call_run(dummy_call *call, dref_error *err)
{
    const dref_signature *signature = dref_task_signature(call->task);
    for (size_t i = 0; i < signature->output_count; i++) {
        call->outputs[i] = garbage(output_size(call, i));
        if (signature->shares[i] >= 0)
            memcpy(call->outputs[i], call->inputs[signature->shares[i]], output_size(call, i));
    }

    void *scratch = garbage(call->binding->scratch_size);
    dref_status status = dref_interpret(call->binding, call->inputs, call->outputs, scratch, err);
    free(scratch);
    return status;
}

bool dummy_calls_agree(const dummy_call *a, const dummy_call *b)
{
    for (size_t i = 0; i < dref_task_signature(a->task)->output_count; i++) {
        if (memcmp(a->outputs[i], b->outputs[i], output_size(a, i)) != 0)
            return false;
    }
    return true;
}
