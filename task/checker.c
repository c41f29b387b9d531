#include "task/checker.h"

#include <string.h>

#include "common/memory.h"

/* ---- Names ---- */

dref_entry *dref_checker_find(const dref_checker *checker, const char *name)
{
    for (dref_entry *entry = checker->scope; entry; entry = entry->outer) {
        if (strcmp(entry->name, name) == 0)
            return entry;
    }
    return NULL;
}

dref_name_list dref_checker_list(const dref_checker *checker, dref_meaning meaning)
{
    dref_name_list list = {""};
    for (const dref_entry *entry = checker->scope; entry; entry = entry->outer) {
        if (entry->meaning == meaning)
            dref_name_list_add(&list, entry->name);
    }
    return list;
}

dref_entry *dref_checker_declare(dref_checker *checker, const dref_node *node, dref_meaning meaning)
{
    if (dref_checker_find(checker, node->name))
        dref_checker_fail(checker, node, "the name '%s' is already in use", node->name);

    dref_entry *entry = dref_compilation_alloc(&checker->compilation, 1, sizeof *entry);
    if (!entry)
        return &checker->spare;

    *entry = (dref_entry){node->name, meaning, .shared_by = -1, .outer = checker->scope};
    checker->scope = entry;
    return entry;
}

/* ---- The tables of the typed task ---- */

const dref_expr *dref_checker_add_parameter(dref_checker *checker, dref_parameter parameter)
{
    dref_typed_task *typed = checker->typed;
    if (dref_checker_failed(checker))
        return dref_build_integer(&checker->compilation, 0);

    typed->parameters[typed->parameter_count] = parameter;
    return dref_build_parameter(&checker->compilation, parameter.dtype, typed->parameter_count++);
}

dref_entry *dref_checker_add_tensor(dref_checker *checker, const dref_node *node, dref_role role,
                                    int position, dref_dtype dtype)
{
    dref_typed_task *typed = checker->typed;
    if (node->child_count > DREF_MAX_RANK)
        dref_checker_fail(checker, node, "'%s' has %d axes, but a tensor has at most %d",
                          node->name, node->child_count, DREF_MAX_RANK);

    dref_entry *entry = dref_checker_declare(checker, node, DREF_MEANS_TENSOR);
    entry->tensor = typed->tensor_count++;
    entry->term.weak = dref_dtype_is_weak(dtype);
    typed->tensors[entry->tensor] = (dref_tensor){
        .name = node->name,
        .role = role,
        .position = position,
        .dtype = dtype,
        .rank = DREF_MIN_OF(node->child_count, DREF_MAX_RANK),
        .span = node->span,
    };
    return entry;
}

static bool comes_from_data(const dref_checker *checker, const dref_expr *expr)
{
    return expr->reads || (expr->indices & checker->data_bounds);
}

dref_loop dref_checker_open_loop(dref_checker *checker, const dref_node *node,
                                 const dref_expr *bound)
{
    if (checker->depth == DREF_MAX_LOOP_DEPTH) {
        dref_checker_fail(checker, node, "at most %d indices can be in use at once",
                          DREF_MAX_LOOP_DEPTH);
        checker->depth--;
    }

    int index = checker->depth++;
    checker->data_bounds &= ~(1U << index);
    checker->data_bounds |= (uint32_t)comes_from_data(checker, bound) << index;

    dref_entry *entry = dref_checker_declare(checker, node, DREF_MEANS_VALUE);
    entry->term = (dref_term){dref_build_index(&checker->compilation, index), true};
    return (dref_loop){.name = node->name, .index = index, .bound = bound};
}

void dref_checker_add_sites(dref_checker *checker, dref_access *access, const dref_node *node)
{
    dref_typed_task *typed = checker->typed;
    if (dref_checker_failed(checker))
        return;

    access->first_site = typed->site_count;
    for (int axis = 0; axis < access->rank; axis++) {
        typed->sites[typed->site_count++] = (dref_site){
            .tensor = access->tensor,
            .axis = axis,
            .guarded = checker->guards > 0,
            .from_data = comes_from_data(checker, access->subscripts[axis]),
            .span = node->span,
        };
    }
}

/* ---- A whole task ---- */

static void *allocate(dref_checker *checker, int count, size_t size)
{
    return dref_compilation_alloc(&checker->compilation, (size_t)count, size);
}

static int count_names(const dref_node *node)
{
    int count = 0;
    for (const dref_node *child = node->children; child; child = child->next)
        count += (child->kind == DREF_NODE_NAME) + count_names(child);
    return count;
}

/* The syntax bounds the length of each table, so none has to grow. */
static void allocate_tables(dref_checker *checker)
{
    const dref_syntax *syntax = checker->syntax;
    dref_typed_task *typed = checker->typed;

    int symbols = 0;
    for (int i = 0; i < syntax->input_count; i++)
        symbols += count_names(syntax->inputs[i].name);
    int parameters = 2 + syntax->input_count + symbols + syntax->clause_count * DREF_MAX_RANK;
    int tensors = syntax->input_count + syntax->output_count + syntax->clause_count;

    typed->tensors = allocate(checker, tensors, sizeof *typed->tensors);
    typed->parameters = allocate(checker, parameters, sizeof *typed->parameters);
    typed->statements = allocate(checker, syntax->clause_count, sizeof *typed->statements);
    typed->sites = allocate(checker, syntax->subscript_count, sizeof *typed->sites);
    typed->solutions = allocate(checker, symbols, sizeof *typed->solutions);
    typed->assertions = allocate(checker, syntax->clause_count, sizeof *typed->assertions);
}

static void declare_worker_value(dref_checker *checker, const char *name, dref_origin origin)
{
    dref_parameter parameter = {.name = name, .origin = origin, .dtype = DREF_I64};
    dref_entry *entry = dref_checker_declare(checker, &(dref_node){.name = name}, DREF_MEANS_VALUE);
    entry->term = (dref_term){dref_checker_add_parameter(checker, parameter), true};
}

/* Attrs are declared first wherever they stand, since the signature may use them. */
static void declare_attrs(dref_checker *checker)
{
    int count = 0;

    for (const dref_clause *clause = checker->syntax->clauses; clause; clause = clause->next) {
        if (clause->kind != DREF_CLAUSE_ATTR)
            continue;
        if (++count > DREF_MAX_ARGUMENTS)
            dref_checker_fail(checker, clause->target, "a task has at most %d attrs",
                              DREF_MAX_ARGUMENTS);

        dref_scalar value = clause->value->literal;
        if (value.kind == DREF_KIND_STRING)
            dref_checker_declare(checker, clause->target, DREF_MEANS_STRING)->string = value.string;
        else
            dref_checker_declare(checker, clause->target, DREF_MEANS_VALUE)->term =
                dref_check_literal(checker, value);
    }
}

static void check(dref_checker *checker, const dref_task_arg *args)
{
    allocate_tables(checker);
    declare_worker_value(checker, "worker_rank", DREF_ORIGIN_WORKER_RANK);
    declare_worker_value(checker, "num_workers", DREF_ORIGIN_NUM_WORKERS);
    declare_attrs(checker);
    if (!dref_checker_failed(checker))
        dref_check_signature(checker, args);
    if (!dref_checker_failed(checker))
        dref_check_body(checker);
}

dref_status dref_check_task(const dref_task *task, const dref_task_arg *args,
                            dref_typed_task **out_typed, dref_error *err)
{
    *out_typed = NULL;
    dref_typed_task *typed = dref_calloc(1, sizeof *typed);
    if (!typed)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "compiling a task");
    typed->task = task;
    typed->name = dref_task_name(task);

    dref_checker checker = {
        .compilation = {.text = task->text, .arena = &typed->arena, .err = err},
        .syntax = task->syntax,
        .typed = typed,
        .target = -1,
    };
    check(&checker, args);
    if (dref_checker_failed(&checker)) {
        dref_typed_task_destroy(typed);
        return checker.compilation.status;
    }
    *out_typed = typed;
    return DREF_OK;
}

void dref_typed_task_destroy(dref_typed_task *typed)
{
    if (!typed)
        return;
    dref_arena_fini(&typed->arena);
    dref_dealloc(typed);
}
