#include "worker/group_exchange.h"

#include <stdio.h>
#include <string.h>

void dref_group_exchange_init(dref_group_exchange *exchange, const dref_buffer *room)
{
    exchange->room = room;
    exchange->room_size = exchange->borrowed_count = 0;
}

/* The stream keeps its order, so queued work is done with them before their next use. */
void dref_group_exchange_fini(dref_group_exchange *exchange)
{
    for (size_t i = 0; i < exchange->borrowed_count; i++)
        dref_buffer_release(exchange->borrowed[i]);
}

static dref_status borrow(dref_group_exchange *exchange, dref_workshop *shop, size_t size,
                          dref_memory **out_memory, dref_error *err)
{
    *out_memory = NULL;
    if (size == 0)
        return DREF_OK;

    const dref_buffer *room = exchange->room;
    size_t offset = exchange->room_size;
    exchange->room_size += (size + DREF_VIEW_ALIGNMENT - 1) & -(size_t)DREF_VIEW_ALIGNMENT;
    if (room && exchange->room_size > room->size)
        return dref_fail(err, DREF_MISMATCH, "a collective needs more memory than before");
    if (room) {
        *out_memory = shop->backend->ops->view(shop->backend, room->memory, offset, size);
        return DREF_OK;
    }

    dref_buffer *buffer;
    dref_status status = dref_pool_alloc(shop->pool, size, &buffer, err);
    if (status != DREF_OK) {
        dref_error_prefix(err, "temporary memory");
        return status;
    }
    exchange->borrowed[exchange->borrowed_count++] = buffer;
    *out_memory = buffer->memory;
    return DREF_OK;
}

/* ---- Patterns. Members have types that agree, so all choose alike. ---- */

/* The size of each member's part, if all are runs of one size, and otherwise 0. */
static size_t even_share(const dref_group_work *work, bool outgoing)
{
    size_t size = 0;
    for (int i = 0; i < work->count; i++) {
        const dref_stripe *part = outgoing ? &work->lanes[i].outgoing : &work->lanes[i].incoming;
        if (part->count != 1 || (i > 0 && part->length != size))
            return 0;
        size = part->length;
    }
    return size;
}

static void offer(dref_group_work *work, dref_group_pattern pattern, size_t size)
{
    work->pattern = size > 0 ? pattern : DREF_GROUP_EXCHANGE;
    work->size = size;
}

static void choose_pattern(dref_group_work *work, const dref_collective_plan *plan,
                           const dref_group_ops *ops)
{
    if (dref_collective_reduces(plan->collective) && !ops->can_reduce(work->dtype, work->op))
        return;

    switch (plan->collective->kind) {
    case DREF_ALLREDUCE:
        offer(work, DREF_GROUP_ALLREDUCE, dref_type_bytes(&plan->inputs[work->self]));
        break;
    case DREF_REDUCE:
        offer(work, DREF_GROUP_REDUCE, dref_type_bytes(&plan->inputs[work->self]));
        break;
    case DREF_REDUCE_SCATTER:
        offer(work, DREF_GROUP_REDUCE_SCATTER, even_share(work, true));
        break;
    case DREF_ALLGATHER:
        offer(work, DREF_GROUP_ALLGATHER, even_share(work, false));
        break;
    case DREF_BROADCAST:
        offer(work, DREF_GROUP_BROADCAST, dref_type_bytes(&plan->inputs[work->root]));
        break;
    default:
        break;
    }
}

/* ---- Folding ---- */

static dref_status make_fold(dref_workshop *shop, dref_reduction op, dref_error *err)
{
    char text[128];
    snprintf(text, sizeof text,
             "task fold(x: any[N, M]) -> (y: like(x)[M]) { y[j] = %s(i < N: x[i, j])%s }",
             dref_reduction_name(op == DREF_AVG ? DREF_SUM : op), op == DREF_AVG ? " / N" : "");
    return dref_function_create(shop->library, text, NULL, NULL, 0, &shop->folds[op], err);
}

static dref_status plan_fold(dref_group_exchange *exchange, dref_workshop *shop, size_t row_size,
                             dref_error *err)
{
    const dref_group_work *work = &exchange->first;
    if (!shop->folds[work->op])
        DREF_TRY(make_fold(shop, work->op, err));

    int64_t row_length = (int64_t)(row_size / dref_dtype_block_size(work->dtype));
    exchange->rows = (dref_task_arg){.type = {work->dtype, 2, {work->count, row_length}},
                                     .scalar.kind = DREF_KIND_TENSOR};
    exchange->fold_request = (dref_plan_request){.function = shop->folds[work->op],
                                                 .args = &exchange->rows,
                                                 .arg_count = 1,
                                                 .num_workers = 1};

    const dref_plan *fold;
    DREF_TRY(dref_library_plan(shop->library, &exchange->fold_request, &fold, err));
    exchange->fold = fold;
    return borrow(exchange, shop, fold->scratch_size, &exchange->fold_scratch, err);
}

/* Has the first exchange bring the rows, in place of the target. */
static dref_status prepare_fold(dref_group_exchange *exchange, dref_workshop *shop, size_t row_size,
                                dref_error *err)
{
    dref_group_work *first = &exchange->first;
    exchange->folded = first->target;
    if (row_size == 0)
        return DREF_OK;

    DREF_TRY(borrow(exchange, shop, (size_t)first->count * row_size, &first->target, err));
    for (int i = 0; i < first->count; i++)
        exchange->first_lanes[i].incoming = dref_stripe_run((size_t)i * row_size, row_size);
    return plan_fold(exchange, shop, row_size, err);
}

/* Has the fold write a slice, in place of the target. A slice lies in the target as in the source.
 */
static dref_status prepare_sharing(dref_group_exchange *exchange, dref_workshop *shop,
                                   size_t row_size, dref_error *err)
{
    dref_memory *slice;
    DREF_TRY(borrow(exchange, shop, row_size, &slice, err));
    for (int i = 0; i < exchange->first.count; i++)
        exchange->second_lanes[i] =
            (dref_group_lane){dref_stripe_run(0, row_size), exchange->first_lanes[i].outgoing};

    exchange->second = exchange->first;
    exchange->second.lanes = exchange->second_lanes;
    exchange->second.target = exchange->folded;
    exchange->second.source = exchange->folded = slice;
    exchange->first.is_followed = true;
    return DREF_OK;
}

/* ---- The whole ---- */

dref_status dref_group_exchange_prepare(dref_group_exchange *exchange,
                                        const dref_collective_plan *plan,
                                        const dref_member_lane *lanes, const dref_item *input,
                                        const dref_item *output, dref_error *err)
{
    const dref_team *team = plan->team;
    dref_workshop *shop = team->step->shop;
    dref_group_work *first = &exchange->first;
    for (int i = 0; i < team->count; i++)
        exchange->first_lanes[i] = (dref_group_lane){lanes[i].outgoing, lanes[i].incoming};

    exchange->fold = NULL;
    *first = (dref_group_work){
        .count = team->count,
        .self = team->self,
        .lanes = exchange->first_lanes,
        .dtype = plan->inputs[team->self].dtype,
        .op = plan->collective->op,
        .root = plan->collective->root,
        .source = input ? input->buffer->memory : NULL,
        .target = output ? output->buffer->memory : NULL,
    };
    choose_pattern(first, plan, shop->backend->groups);

    if (first->pattern == DREF_GROUP_EXCHANGE && dref_collective_reduces(plan->collective)) {
        size_t row_size = dref_stripe_size(&lanes[team->self].incoming);
        DREF_TRY(prepare_fold(exchange, shop, row_size, err));
        if (plan->shares_result)
            DREF_TRY(prepare_sharing(exchange, shop, row_size, err));
    }

    size_t scratch_size;
    DREF_TRY(shop->backend->groups->prepare(shop->backend, first, &scratch_size, err));
    return borrow(exchange, shop, scratch_size, &first->scratch, err);
}

void dref_group_exchange_record(const dref_group_exchange *exchange,
                                const dref_collective_plan *plan, dref_group_terms *out_terms)
{
    out_terms->room_size = exchange->room_size;
    memcpy(out_terms->inputs, plan->inputs, (size_t)plan->team->count * sizeof *plan->inputs);
}

dref_status dref_group_exchange_queue(const dref_group_exchange *exchange,
                                      const dref_backend *backend, dref_group *group,
                                      dref_error *err)
{
    DREF_TRY(backend->groups->queue(group, &exchange->first, err));
    if (exchange->fold) {
        dref_launch_memory memory = {&exchange->first.target, &exchange->folded,
                                     exchange->fold_scratch};
        DREF_TRY(dref_plan_launch(exchange->fold, &memory, err));
    }
    return exchange->first.is_followed ? backend->groups->queue(group, &exchange->second, err)
                                       : DREF_OK;
}
