#include "task/givens.h"

#include <string.h>

#include "common/type.h"
#include "task/checker.h"
#include "task/port.h"

const dref_scalar *dref_given_find(const dref_dummy_request *request, const char *name)
{
    for (size_t i = 0; i < request->given_count; i++) {
        if (strcmp(request->givens[i].name, name) == 0)
            return &request->givens[i].value;
    }
    return NULL;
}

bool dref_given_spells_type(const dref_scalar *given)
{
    return given && given->kind == DREF_KIND_STRING && strchr(given->string, '[');
}

static dref_status choose_type(const dref_dummy_request *request, const dref_port *port,
                               const dref_task_arg *earlier, dref_type *out_type, dref_error *err)
{
    const dref_scalar *given = dref_given_find(request, port->name->name);
    *out_type = (dref_type){port->dtype, port->name->child_count, {0}};

    if (given && given->kind != DREF_KIND_STRING)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "give it a dtype such as f16, or a type such as f16[2, 3]");
    if (given)
        return dref_given_spells_type(given)
                   ? dref_type_parse(given->string, out_type, err)
                   : dref_dtype_parse(given->string, &out_type->dtype, err);

    if (port->classes)
        out_type->dtype = port->classes & DREF_CLASS_FLOAT ? DREF_F32 : DREF_I32;
    else if (!port->dtype)
        out_type->dtype = earlier[port->source].type.dtype;
    return DREF_OK;
}

static dref_status choose_dtypes(const dref_dummy_request *request, dref_task_arg *args,
                                 dref_error *err)
{
    const dref_syntax *syntax = request->task->syntax;

    for (int i = 0; i < syntax->input_count; i++) {
        const dref_port *port = &syntax->inputs[i];
        const dref_scalar *given = dref_given_find(request, port->name->name);
        if (!port->is_tensor) {
            args[i] = (dref_task_arg){.scalar = {DREF_KIND_INT, .integer = 1}};
            args[i].scalar = given ? *given : args[i].scalar;
            continue;
        }

        args[i] = (dref_task_arg){.scalar.kind = DREF_KIND_TENSOR};
        dref_status status = choose_type(request, port, args, &args[i].type, err);
        if (status != DREF_OK) {
            dref_error_prefix(err, "%s: tensor '%s'", syntax->name->name, port->name->name);
            return status;
        }
    }
    return dref_ports_accept(request->task, args, (size_t)syntax->input_count, err);
}

static dref_status check_worker(const dref_dummy_request *request, const dref_scalar *given,
                                dref_error *err)
{
    bool fits = given->kind == DREF_KIND_INT && given->integer >= 0 && given->integer <= INT32_MAX;
    if (fits && dref_dummy_worker_rank(request) < dref_dummy_num_workers(request))
        return DREF_OK;
    return dref_fail(err, DREF_INVALID_ARGUMENT,
                     "%s: worker_rank and num_workers are integers, and 0 <= worker_rank < "
                     "num_workers",
                     dref_task_name(request->task));
}

static dref_status check_given(const dref_dummy_request *request, const dref_typed_task *typed,
                               const dref_attr *given, dref_error *err)
{
    if (strcmp(given->name, "worker_rank") == 0 || strcmp(given->name, "num_workers") == 0)
        return check_worker(request, &given->value, err);

    const dref_syntax *syntax = typed->task->syntax;
    for (int i = 0; i < syntax->input_count; i++) {
        if (strcmp(syntax->inputs[i].name->name, given->name) == 0)
            return DREF_OK;
    }

    for (int i = 0; i < typed->solution_count; i++) {
        if (strcmp(typed->parameters[typed->solutions[i].parameter].name, given->name) != 0)
            continue;
        if (given->value.kind == DREF_KIND_INT && given->value.integer >= 0)
            return DREF_OK;
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%s: symbol '%s' must be a size, but is %s",
                         typed->name, given->name,
                         dref_task_arg_format(&(dref_task_arg){.scalar = given->value}).text);
    }
    return dref_fail(err, DREF_INVALID_ARGUMENT, "%s has no symbol or input '%s'%s", typed->name,
                     given->name, dref_syntax_attr(syntax, given->name) ? "; it is an attr" : "");
}

dref_status dref_givens_read(const dref_dummy_request *request, dref_task_arg *args,
                             dref_typed_task **out_typed, dref_error *err)
{
    *out_typed = NULL;
    for (size_t i = 0; i < request->given_count; i++) {
        const dref_attr *given = &request->givens[i];
        if (dref_given_find(request, given->name) != &given->value)
            return dref_fail(err, DREF_INVALID_ARGUMENT, "%s: '%s' is given twice",
                             dref_task_name(request->task), given->name);
    }

    DREF_TRY(choose_dtypes(request, args, err));
    DREF_TRY(dref_check_task(request->task, args, out_typed, err));
    for (size_t i = 0; i < request->given_count; i++)
        DREF_TRY(check_given(request, *out_typed, &request->givens[i], err));
    return DREF_OK;
}
