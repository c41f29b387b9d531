/* Every list is written after its length, and every node after its op, so no key is the start of
 * another. */
#include "task/identity.h"

/* Seven bits to a byte, lowest first. */
static void put(dref_bytes *key, uint64_t number)
{
    do {
        unsigned char byte = (number & 0x7f) | (number > 0x7f ? 0x80 : 0);
        dref_bytes_append(key, &byte, 1);
        number >>= 7;
    } while (number > 0);
}

static void put_expr(dref_bytes *key, const dref_expr *expr);

static void put_access(dref_bytes *key, const dref_access *access)
{
    put(key, (uint64_t)access->tensor);
    put(key, (uint64_t)access->first_site);
    for (int axis = 0; axis < access->rank; axis++)
        put_expr(key, access->subscripts[axis]);
}

static void put_loops(dref_bytes *key, const dref_loop *loops, int count)
{
    put(key, (uint64_t)count);
    for (int i = 0; i < count; i++) {
        put(key, loops[i].independent);
        put_expr(key, loops[i].bound);
    }
}

static void put_expr(dref_bytes *key, const dref_expr *expr)
{
    put(key, expr->op);
    put(key, expr->op == DREF_OP_CAST ? expr->storage : expr->dtype);

    if (expr->op == DREF_OP_CONSTANT) {
        put(key, expr->constant.natural);
    } else if (expr->op == DREF_OP_PARAMETER) {
        put(key, (uint64_t)expr->parameter);
    } else if (expr->op == DREF_OP_INDEX) {
        put(key, (uint64_t)expr->index);
    } else if (expr->op == DREF_OP_LOAD) {
        put_access(key, expr->load);
    } else if (expr->op == DREF_OP_REDUCE) {
        put(key, expr->reduce->reducer);
        put_loops(key, expr->reduce->loops, expr->reduce->loop_count);
        put_expr(key, expr->reduce->body);
    }
    for (int i = 0; i < expr->operand_count; i++)
        put_expr(key, expr->operands[i]);
}

static void put_tensor(dref_bytes *key, const dref_tensor *tensor)
{
    put(key, tensor->role);
    put(key, (uint64_t)tensor->position);
    put(key, tensor->dtype);
    put(key, tensor->zeroed);
    put(key, tensor->place);
    put(key, (uint64_t)tensor->rank);
    for (int axis = 0; axis < tensor->rank; axis++)
        put_expr(key, tensor->sizes[axis]);
}

static void put_parameter(dref_bytes *key, const dref_parameter *parameter)
{
    put(key, parameter->origin);
    put(key, parameter->dtype);
    put(key, (uint64_t)parameter->position);
    put(key, parameter->storage);
    if (parameter->origin == DREF_ORIGIN_LET)
        put_expr(key, parameter->definition);
}

static void put_statement(dref_bytes *key, const dref_statement *statement)
{
    put_loops(key, statement->loops, statement->loop_count);
    put_access(key, &statement->target);
    put(key, statement->adds);
    put_expr(key, statement->value);
}

void dref_typed_task_identify(const dref_typed_task *typed, dref_bytes *key)
{
    put(key, (uint64_t)typed->tensor_count);
    for (int i = 0; i < typed->tensor_count; i++)
        put_tensor(key, &typed->tensors[i]);

    const dref_signature *signature = dref_task_signature(typed->task);
    for (size_t i = 0; i < signature->output_count; i++)
        put(key, (uint64_t)(signature->shares[i] + 1));

    put(key, (uint64_t)typed->parameter_count);
    for (int i = 0; i < typed->parameter_count; i++)
        put_parameter(key, &typed->parameters[i]);

    put(key, (uint64_t)typed->site_count);
    for (int i = 0; i < typed->site_count; i++)
        put(key, typed->sites[i].from_data);

    put(key, (uint64_t)typed->statement_count);
    for (int i = 0; i < typed->statement_count; i++)
        put_statement(key, &typed->statements[i]);
}
