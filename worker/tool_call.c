/* Making a call up from a tool's request. */
#include "common/type.h"
#include "task/dummy.h"
#include "worker/tool.h"

static dref_status make_task_args(dref_dummy_call *call, const dref_tool_request *request,
                                  dref_error *err)
{
    for (size_t i = 0; i < request->size_count; i++) {
        if (!request->sizes[i].name)
            return dref_fail(err, DREF_INVALID_ARGUMENT,
                             "a task's sizes go by name, but size %zu has none", i);
    }

    const dref_op_function *named = &request->function;
    DREF_TRY(dref_function_create(call->library, named->text, named->name, named->attrs,
                                  named->attr_count, &call->request.function, err));

    dref_task *task;
    DREF_TRY(
        dref_task_create(named->text, named->name, named->attrs, named->attr_count, &task, err));

    dref_dummy_request dummy = {
        .task = task,
        .givens = request->sizes,
        .given_count = request->size_count,
        .picks_sizes = request->tool != DREF_TOOL_BENCH && request->tool != DREF_TOOL_TUNE,
    };
    call->request.arg_count = dref_task_signature(task)->max_inputs;
    call->request.worker_rank = dref_dummy_worker_rank(&dummy);
    call->request.num_workers = dref_dummy_num_workers(&dummy);
    dref_status status = dref_dummy_args(&dummy, call->args, err);
    dref_task_destroy(task);
    return status;
}

static dref_status make_builtin_args(dref_dummy_call *call, const dref_tool_request *request,
                                     dref_error *err)
{
    const dref_op_function *named = &request->function;
    if (!named->name)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "neither a task's text nor a built-in's name was given");
    if (request->size_count > DREF_MAX_ARGUMENTS)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "a call has at most %d inputs",
                         DREF_MAX_ARGUMENTS);

    call->request.builtin = named->name;
    call->request.attrs = named->attrs;
    call->request.attr_count = named->attr_count;
    call->request.arg_count = request->size_count;
    for (size_t i = 0; i < request->size_count; i++) {
        const dref_attr *size = &request->sizes[i];
        if (size->name)
            return dref_fail(err, DREF_INVALID_ARGUMENT,
                             "a built-in's inputs go in order, and none is named '%s'", size->name);

        bool is_tensor = size->value.kind == DREF_KIND_STRING;
        call->args[i].scalar = is_tensor ? (dref_scalar){.kind = DREF_KIND_TENSOR} : size->value;
        if (is_tensor)
            DREF_TRY(dref_type_parse(size->value.string, &call->args[i].type, err));
    }
    return DREF_OK;
}

dref_status dref_dummy_call_init(dref_dummy_call *call, dref_backend *backend,
                                 const dref_tool_request *request, dref_error *err)
{
    call->request = (dref_plan_request){.args = call->args, .num_workers = 1};
    DREF_TRY(dref_library_create(backend, &call->library, err));
    DREF_TRY((request->function.text ? make_task_args : make_builtin_args)(call, request, err));
    return dref_library_bind(call->library, &call->request, &call->binding, &call->choice, err);
}

void dref_dummy_call_fini(dref_dummy_call *call)
{
    if (call->binding)
        dref_binding_destroy(call->binding);
    dref_function_release(call->request.function);
    dref_library_destroy(call->library);
}
