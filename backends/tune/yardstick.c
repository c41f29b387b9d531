#include "backends/tune/yardstick.h"

#include <math.h>

#include "common/type.h"
#include "task/number.h"

/* One value of this size or more that keeps coming is a mask, and says nothing of its neighbours.
 */
#define MASK_SIZE 1e9

/* Two roundings of a 16-bit float, or a few hundred of a wider one. */
static double share_of_dtype(dref_dtype dtype)
{
    switch (dtype) {
    case DREF_BF16:
        return 0x1p-6;
    case DREF_F16:
        return 0x1p-9;
    case DREF_F32:
        return 0x1p-15;
    default:
        return 0x1p-42;
    }
}

/* The least difference can tip a rounding, so the narrowest float on a value's way decides. */
static double share_of_expr(const dref_typed_task *task, const dref_expr *expr)
{
    dref_dtype dtype = expr->op == DREF_OP_CAST ? expr->storage : expr->dtype;
    if (expr->op == DREF_OP_LOAD && expr->load->tensor >= task->first_output)
        dtype = task->tensors[expr->load->tensor].dtype;

    double share = share_of_dtype(dtype);
    const dref_expr *part;
    for (int i = 0; (part = dref_expr_part(expr, i)); i++)
        share = fmax(share, share_of_expr(task, part));
    return share;
}

static double mean_size(const dref_yardstick *self, size_t first, size_t step, size_t count)
{
    double total = 0;
    size_t counted = 0;
    double mask = 0;
    for (size_t i = 0; i < count; i++) {
        double size = fabs(
            dref_number_load(self->type->dtype, self->model, (int64_t)(first + i * step)).real);
        if (!isfinite(size))
            continue;

        if (size >= MASK_SIZE && (mask == 0 || size == mask)) {
            mask = size;
        } else {
            total += size;
            counted++;
        }
    }
    return counted ? total / (double)counted : 0;
}

dref_yardstick dref_yardstick_of(const dref_binding *binding, int tensor, const void *model)
{
    const dref_typed_task *task = binding->typed;
    const dref_type *type = &binding->types[tensor];
    dref_yardstick made = {.type = type, .model = model, .share = share_of_dtype(type->dtype)};
    for (int i = 0; i < task->statement_count; i++)
        made.share = fmax(made.share, share_of_expr(task, task->statements[i].value));
    made.mean_size = mean_size(&made, 0, 1, dref_type_elements(type));
    return made;
}

/* One large row of a factor makes a whole line of a product large, and its errors too. So this is
 * the largest mean of any line through an element. */
static double local_size(dref_yardstick *self, size_t at)
{
    double size = 0;
    size_t step = 1;
    for (int axis = self->type->rank; axis-- > 0;) {
        size_t count = (size_t)self->type->shape[axis];
        size_t first = at - at / step % count * step;
        dref_line *line = &self->lines[axis];
        if (line->mean_size == 0 || line->first != first)
            *line = (dref_line){first, mean_size(self, first, step, count)};
        size = fmax(size, line->mean_size);
        step *= count;
    }
    return size;
}

bool dref_yardstick_allows(dref_yardstick *yardstick, size_t at, double got, double expected)
{
    if (!isfinite(expected))
        return isnan(expected) ? isnan(got) : got == expected;

    double needed_size = fabs(got - expected) / yardstick->share - fabs(expected);
    return needed_size <= yardstick->mean_size || needed_size <= local_size(yardstick, at);
}
