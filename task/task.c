#include "task/task.h"

#include <string.h>

#include "common/memory.h"
#include "common/text.h"
#include "task/attr.h"
#include "task/binding.h"
#include "task/checker.h"
#include "task/fuse.h"
#include "task/place.h"
#include "task/port.h"

/* Keeps the search for tasks of one name cheap. */
enum {
    MAX_TASKS = 1024
};

static dref_status check_names_differ(dref_compilation *compilation, const dref_syntax *first)
{
    int count = 0;

    for (const dref_syntax *syntax = first; syntax; syntax = syntax->next) {
        const dref_node *name = syntax->name;
        if (++count > MAX_TASKS)
            dref_compilation_fail(compilation, name->span, "a text has at most %d tasks",
                                  MAX_TASKS);
        DREF_TRY(compilation->status);

        for (const dref_syntax *earlier = first; earlier != syntax; earlier = earlier->next) {
            if (strcmp(earlier->name->name, name->name) == 0)
                dref_compilation_fail(compilation, name->span, "there is already a task '%s'",
                                      name->name);
        }
    }
    return compilation->status;
}

static dref_status choose(dref_syntax *first, const char *name, dref_syntax **out_syntax,
                          dref_error *err)
{
    dref_name_list names = {""};

    for (dref_syntax *syntax = first; syntax; syntax = syntax->next) {
        if (name ? strcmp(syntax->name->name, name) == 0 : !first->next) {
            *out_syntax = syntax;
            return DREF_OK;
        }
        dref_name_list_add(&names, syntax->name->name);
    }

    if (name)
        return dref_fail(err, DREF_NOT_FOUND, "the text has no task '%s'; it has %s", name,
                         names.text);
    return dref_fail(err, DREF_INVALID_ARGUMENT, "the text has several tasks; name one of %s",
                     names.text);
}

static dref_status refuse_attr(const dref_syntax *syntax, const char *name, dref_error *err)
{
    dref_name_list names = {""};
    for (const dref_clause *clause = syntax->clauses; clause; clause = clause->next) {
        if (clause->kind == DREF_CLAUSE_ATTR)
            dref_name_list_add(&names, clause->target->name);
    }
    return dref_fail(err, DREF_INVALID_ARGUMENT, "%s has no attr '%s'; it has %s",
                     syntax->name->name, name, names.text[0] ? names.text : "none");
}

static dref_status set_attr(dref_task *task, const dref_attr *attr, dref_error *err)
{
    if (strncmp(attr->name, DREF_LET_PIN, strlen(DREF_LET_PIN)) == 0)
        return dref_let_pin(task->syntax, attr, err);
    if (strcmp(attr->name, DREF_SCHEDULE_PIN) == 0)
        return dref_attr_read(dref_task_name(task), attr, DREF_KIND_STRING, &(dref_scalar){0}, err);

    dref_clause *clause = dref_syntax_attr(task->syntax, attr->name);
    if (!clause)
        return refuse_attr(task->syntax, attr->name, err);

    dref_scalar *value = &clause->value->literal;
    DREF_TRY(dref_attr_read(dref_task_name(task), attr, value->kind, value, err));
    if (value->kind != DREF_KIND_STRING)
        return DREF_OK;

    value->string = dref_arena_text(&task->arena, value->string, strlen(value->string));
    return value->string ? DREF_OK : dref_fail(err, DREF_OUT_OF_MEMORY, "copying an attr");
}

static void describe_signature(dref_task *task)
{
    const dref_syntax *syntax = task->syntax;
    dref_signature *signature = &task->signature;

    signature->min_inputs = signature->max_inputs = (size_t)syntax->input_count;
    signature->output_count = (size_t)syntax->output_count;
    for (int i = 0; i < DREF_MAX_ARGUMENTS; i++)
        signature->shares[i] =
            (int8_t)(i < syntax->output_count ? syntax->outputs[i].shared_input : -1);
}

/* Finds all that is wrong with a task whatever its arguments. */
static dref_status try_out(const dref_task *task, dref_error *err)
{
    dref_typed_task *trial;
    DREF_TRY(dref_check_task(task, NULL, &trial, err));

    dref_status status = dref_constant_assertions_decide(trial, err);
    if (status == DREF_OK)
        status = dref_typed_task_fuse(trial, err);
    dref_typed_task_destroy(trial);
    return status;
}

static dref_status read_task(dref_task *task, const char *name, const dref_attr *attrs,
                             size_t attr_count, dref_error *err)
{
    dref_compilation compilation = {.text = task->text, .arena = &task->arena, .err = err};
    dref_syntax *first = dref_syntax_parse(&compilation);
    dref_syntax *syntax;
    DREF_TRY(check_names_differ(&compilation, first));
    DREF_TRY(choose(first, name, &syntax, err));
    task->syntax = syntax;

    DREF_TRY(dref_attrs_differ(dref_task_name(task), attrs, attr_count, err));
    for (size_t i = 0; i < attr_count; i++)
        DREF_TRY(set_attr(task, &attrs[i], err));

    dref_ports_resolve(&compilation, syntax);
    DREF_TRY(compilation.status);
    describe_signature(task);
    return try_out(task, err);
}

dref_status dref_task_create(const char *text, const char *name, const dref_attr *attrs,
                             size_t attr_count, dref_task **out_task, dref_error *err)
{
    *out_task = NULL;

    /* Dropped before the lexer sees it, so that it takes no column in a diagnostic. */
    text = dref_text_skip_bom(text);
    size_t length = strlen(text);
    if (length > DREF_MAX_TEXT)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "task text has at most %d bytes, not %zu",
                         DREF_MAX_TEXT, length);

    dref_task *task = dref_calloc(1, sizeof *task);
    if (task)
        task->text = dref_arena_text(&task->arena, text, length);

    dref_status status = task && task->text ? read_task(task, name, attrs, attr_count, err)
                                            : dref_fail(err, DREF_OUT_OF_MEMORY, "copying a task");
    if (status != DREF_OK) {
        dref_task_destroy(task);
        return status;
    }
    *out_task = task;
    return DREF_OK;
}

void dref_task_destroy(dref_task *task)
{
    if (!task)
        return;
    dref_arena_fini(&task->arena);
    dref_dealloc(task);
}

const char *dref_task_name(const dref_task *task)
{
    return task->syntax->name->name;
}

const dref_signature *dref_task_signature(const dref_task *task)
{
    return &task->signature;
}

const char *dref_task_input_name(const dref_task *task, size_t index)
{
    return task->syntax->inputs[index].name->name;
}

bool dref_task_input_is_scalar(const dref_task *task, size_t index)
{
    return !task->syntax->inputs[index].is_tensor;
}

dref_status dref_typed_task_create(const dref_task *task, const dref_task_arg *args,
                                   size_t arg_count, dref_typed_task **out_typed, dref_error *err)
{
    *out_typed = NULL;
    DREF_TRY(dref_ports_accept(task, args, arg_count, err));

    dref_status status = dref_check_task(task, args, out_typed, err);
    if (status == DREF_INVALID_ARGUMENT)
        dref_error_prefix(err, "%s, for the dtypes of these inputs", dref_task_name(task));
    DREF_TRY(status);

    status = dref_typed_task_fuse(*out_typed, err);
    if (status != DREF_OK) {
        dref_typed_task_destroy(*out_typed);
        *out_typed = NULL;
    }
    return status;
}
