/* A task as an object. All that it points to lies in its arena, or in the task that it keeps. */
#include <string.h>

#include "client/functions.h"
#include "client/task_json.h"
#include "common/memory.h"
#include "common/text.h"
#include "task/checker.h"
#include "task/landing.h"
#include "task/spell.h"

typedef struct task_object {
    dref_task_info info;
    dref_task *task;
    dref_arena arena;
} task_object;

typedef struct describer {
    dref_compilation compilation; /* in the object's arena */
    const dref_syntax *syntax;
    const dref_typed_task *typed; /* on trial dtypes, and not fused */
    dref_task_info *info;
    dref_bytes text; /* the string at hand */
} describer;

static void *allocate(describer *d, size_t count, size_t size)
{
    return dref_compilation_alloc(&d->compilation, count, size);
}

/* Ends the string at hand, and keeps it as well-formed UTF-8. */
static const char *keep_text(describer *d)
{
    char *kept = d->text.failed ? NULL : allocate(d, d->text.size + 1, 1);
    if (kept && d->text.size > 0)
        dref_text_repair(memcpy(kept, d->text.data, d->text.size));
    if (!kept)
        d->compilation.status =
            dref_fail(d->compilation.err, DREF_OUT_OF_MEMORY, "describing a task");

    dref_bytes_truncate(&d->text, 0);
    return kept ? kept : "";
}

static const char *keep_string(describer *d, const char *string)
{
    dref_bytes_append(&d->text, string, strlen(string));
    return keep_text(d);
}

static const char *keep_span(describer *d, dref_span span)
{
    dref_spell_span(d->compilation.text, span, &d->text);
    return keep_text(d);
}

/* ---- The signature and the body ---- */

static const dref_task_port *describe_ports(describer *d, const dref_port *ports, int count)
{
    dref_task_port *described = allocate(d, (size_t)count, sizeof *described);

    for (int i = 0; described && i < count; i++) {
        const dref_port *port = &ports[i];
        dref_task_port *out = &described[i];
        dref_bytes_printf(&d->text, port->like ? "like(%s)" : "%s",
                          port->dtype && !port->like ? dref_dtype_name(port->dtype)
                                                     : port->element->name);
        *out = (dref_task_port){.name = port->name->name,
                                .dtype = keep_text(d),
                                .is_scalar = !port->is_tensor,
                                .shares = port->shared_input};
        for (const dref_node *size = port->name->children; size; size = size->next)
            out->shape[out->rank++] = keep_span(d, size->span);
    }
    return described;
}

static void describe_symbols(describer *d)
{
    const dref_typed_task *typed = d->typed;
    const char **symbols = allocate(d, (size_t)typed->solution_count, sizeof *symbols);

    for (int i = 0; symbols && i < typed->parameter_count; i++) {
        if (typed->parameters[i].origin == DREF_ORIGIN_SYMBOL)
            symbols[d->info->symbol_count++] = typed->parameters[i].name;
    }
    d->info->symbols = symbols;
}

static void describe_clauses(describer *d)
{
    dref_task_info *info = d->info;
    size_t most = (size_t)d->syntax->clause_count;
    dref_attr *attrs = allocate(d, most, sizeof *attrs);
    dref_task_assertion *assertions = allocate(d, most, sizeof *assertions);
    const char **lets = allocate(d, most, sizeof *lets);
    if (!attrs || !assertions || !lets)
        return;

    for (const dref_clause *clause = d->syntax->clauses; clause; clause = clause->next) {
        if (clause->kind == DREF_CLAUSE_LET) {
            lets[info->let_count++] = clause->target->name;
        } else if (clause->kind == DREF_CLAUSE_ASSERT) {
            dref_task_assertion *assertion = &assertions[info->assertion_count++];
            assertion->condition = keep_span(d, clause->value->span);
            assertion->message = clause->message ? keep_string(d, clause->message) : NULL;
        } else if (clause->kind == DREF_CLAUSE_ATTR) {
            dref_attr *attr = &attrs[info->attr_count++];
            *attr = (dref_attr){clause->target->name, clause->value->literal};
            if (attr->value.kind == DREF_KIND_STRING)
                attr->value.string = keep_string(d, attr->value.string);
        }
    }
    info->attrs = attrs;
    info->assertions = assertions;
    info->lets = lets;
}

static void describe_arguments(describer *d)
{
    dref_task_info *info = d->info;
    const char **names = allocate(d, info->input_count + info->output_count, sizeof *names);

    for (int i = 0; names && i < d->syntax->input_count; i++)
        names[info->argument_count++] = d->syntax->inputs[i].name->name;
    for (int i = 0; names && i < d->syntax->output_count; i++)
        names[info->argument_count++] = d->syntax->outputs[i].name->name;
    info->arguments = names;
}

/* ---- Inverse maps ---- */

/* "i", unless that and a digit is the name of a parameter; then "ii", and so on. */
static const char *choose_index_prefix(describer *d)
{
    size_t length = 1;
    for (int i = 0; i < d->typed->parameter_count; i++) {
        const char *name = d->typed->parameters[i].name;
        size_t run = strspn(name, "i");
        if (name[run] >= '0' && name[run] <= '9')
            length = DREF_MAX_OF(length, run + 1);
    }

    while (length-- > 0)
        dref_bytes_append(&d->text, "i", 1);
    return keep_text(d);
}

static void describe_map(describer *d, const char *prefix, const dref_tensor_element *landing,
                         dref_inverse_map *map)
{
    for (int axis = 0; axis < d->info->inputs[map->input].rank; axis++) {
        dref_bytes_printf(&d->text, "%s%d", prefix, axis);
        map->indices[axis] = keep_text(d);
    }
    for (int axis = 0; axis < landing->rank; axis++) {
        dref_spell_expr(d->typed, landing->subscripts[axis], prefix, &d->text);
        map->lands_at[axis] = keep_text(d);
    }
}

static dref_status describe_maps_of(describer *d, int input, const char *prefix,
                                    dref_inverse_map *maps)
{
    dref_arena arena = {0};
    dref_compilation tracing = {d->compilation.text, &arena, .err = d->compilation.err};
    const dref_landing *landings = dref_landings_find(&tracing, d->typed, input);

    for (size_t output = 0; landings && output < d->info->output_count; output++) {
        const dref_landing *landing = &landings[d->typed->first_output + (int)output];
        if (landing->kind != DREF_LANDS_ONCE)
            continue;

        dref_inverse_map *map = &maps[d->info->inverse_map_count++];
        map->input = (size_t)d->typed->tensors[input].position;
        map->output = output;
        describe_map(d, prefix, &landing->element, map);
    }
    dref_arena_fini(&arena);
    return tracing.status;
}

static dref_status describe_inverse_maps(describer *d)
{
    const char *prefix = choose_index_prefix(d);
    dref_inverse_map *maps =
        allocate(d, (size_t)d->typed->first_output * d->info->output_count, sizeof *maps);
    DREF_TRY(d->compilation.status);

    d->info->inverse_maps = maps;
    for (int input = 0; input < d->typed->first_output; input++)
        DREF_TRY(describe_maps_of(d, input, prefix, maps));
    return d->compilation.status;
}

/* ---- The object ---- */

static dref_status describe(describer *d)
{
    dref_task_info *info = d->info;
    info->name = d->typed->name;
    info->input_count = (size_t)d->syntax->input_count;
    info->inputs = describe_ports(d, d->syntax->inputs, d->syntax->input_count);
    info->output_count = (size_t)d->syntax->output_count;
    info->outputs = describe_ports(d, d->syntax->outputs, d->syntax->output_count);
    describe_symbols(d);
    describe_clauses(d);
    describe_arguments(d);
    DREF_TRY(describe_inverse_maps(d));

    dref_task_info_write_json(info, &d->text);
    info->json = keep_text(d);
    return d->compilation.status;
}

static dref_status describe_task(task_object *object, dref_error *err)
{
    dref_typed_task *typed;
    DREF_TRY(dref_check_task(object->task, NULL, &typed, err));

    describer d = {
        .compilation = {.text = object->task->text, .arena = &object->arena, .err = err},
        .syntax = object->task->syntax,
        .typed = typed,
        .info = &object->info,
    };
    dref_status status = describe(&d);
    dref_bytes_fini(&d.text);
    dref_typed_task_destroy(typed);
    return status;
}

dref_status dref_task_info_create(const char *text, const char *name, const dref_attr *attrs,
                                  size_t attr_count, dref_task_info **out_info, dref_error *err)
{
    if (!out_info)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "out_info is NULL");

    *out_info = NULL;
    task_object *object = dref_calloc(1, sizeof *object);
    if (!object)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "describing a task");

    dref_status status = dref_read_task(text, name, attrs, attr_count, &object->task, err);
    if (status == DREF_OK)
        status = describe_task(object, err);
    if (status != DREF_OK) {
        dref_task_info_destroy(&object->info);
        return status;
    }
    *out_info = &object->info;
    return DREF_OK;
}

void dref_task_info_destroy(dref_task_info *info)
{
    task_object *object = (task_object *)info;
    if (!object)
        return;

    dref_task_destroy(object->task);
    dref_arena_fini(&object->arena);
    dref_dealloc(object);
}

static dref_status check_count(const dref_task_info *info, const char *noun, size_t count,
                               size_t given, dref_error *err)
{
    if (given == count)
        return DREF_OK;
    return dref_fail(err, DREF_INVALID_ARGUMENT, "%s has %zu %s%s, not %zu", info->name, count,
                     noun, dref_text_plural(count), given);
}

dref_status dref_task_info_arguments(const dref_task_info *info, const dref_arg *inputs,
                                     size_t input_count, const dref_arg *outputs,
                                     size_t output_count, dref_arg *out_arguments, dref_error *err)
{
    if (!info || (input_count > 0 && !inputs) || !outputs || !out_arguments)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the task or a list of arguments is NULL");
    DREF_TRY(check_count(info, "input", info->input_count, input_count, err));
    DREF_TRY(check_count(info, "output", info->output_count, output_count, err));

    for (size_t i = 0; i < input_count; i++)
        out_arguments[i] = inputs[i];
    for (size_t i = 0; i < output_count; i++)
        out_arguments[input_count + i] = outputs[i];
    return DREF_OK;
}
