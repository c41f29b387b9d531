#include "worker/collective_plan.h"

enum {
    /* Up to here, an allreduce's second exchange would cost more than it saves. */
    SMALL_ALLREDUCE = 16 << 10,
    SLICE_GRAIN = 64, /* a cache line, and whole elements of every dtype */
};

static const dref_type *own_input(const dref_collective_plan *plan)
{
    return &plan->inputs[plan->team->self];
}

static bool is_root(const dref_collective_plan *plan)
{
    return plan->team->self == plan->collective->root;
}

static dref_stripe all_of(const dref_type *type)
{
    return dref_stripe_run(0, dref_type_bytes(type));
}

/* The member's part of `whole`, as np.array_split has it. */
static dref_status part_for(const dref_collective_plan *plan, const dref_type *whole, int index,
                            dref_part *out_part, dref_error *err)
{
    dref_split split = {.axis = plan->collective->axis};
    return dref_part_split(whole, &split, (size_t)index, (size_t)plan->team->count, out_part, err);
}

/* ---- Inputs ---- */

bool dref_collective_reduces(const dref_op_collective *collective)
{
    return collective->kind == DREF_ALLREDUCE || collective->kind == DREF_REDUCE ||
           collective->kind == DREF_REDUCE_SCATTER;
}

static bool joins(const dref_op_collective *collective)
{
    return collective->kind == DREF_ALLGATHER || collective->kind == DREF_GATHER ||
           collective->kind == DREF_ALL_TO_ALL;
}

static bool is_sender(const dref_collective_plan *plan)
{
    for (size_t i = 0; i < plan->collective->group_count; i++) {
        if (plan->collective->groups[i].ranks[0] == plan->team->ranks[plan->team->self])
            return true;
    }
    return false;
}

bool dref_collective_needs_input(const dref_collective_plan *plan)
{
    switch (plan->collective->kind) {
    case DREF_BARRIER:
        return false;
    case DREF_SCATTER:
    case DREF_BROADCAST:
        return is_root(plan);
    case DREF_SEND:
        return is_sender(plan);
    default:
        return true;
    }
}

dref_status dref_collective_check_input(const dref_collective_plan *plan, dref_error *err)
{
    const dref_op_collective *collective = plan->collective;
    if (dref_collective_reduces(collective))
        DREF_TRY(
            dref_reducer_check(&(dref_reducer){own_input(plan)->dtype, collective->op, 0}, err));

    int axis;
    if (joins(collective) || collective->kind == DREF_REDUCE_SCATTER ||
        collective->kind == DREF_SCATTER)
        return dref_type_axis(own_input(plan), collective->axis, &axis, err);
    return DREF_OK;
}

static bool agree_off_axis(const dref_type *first, dref_type other, int given_axis)
{
    int axis;
    if (dref_type_axis(first, given_axis, &axis, NULL) != DREF_OK)
        return false;

    other.shape[axis] = first->shape[axis];
    return dref_type_equal(first, &other);
}

static dref_status disagree(const dref_collective_plan *plan, int index, const char *rule,
                            dref_error *err)
{
    return dref_fail(err, DREF_MISMATCH, "rank %d has %s, but rank %d has %s; %s needs %s",
                     plan->team->ranks[0], dref_type_format(&plan->inputs[0]).text,
                     plan->team->ranks[index], dref_type_format(&plan->inputs[index]).text,
                     dref_collective_name(plan->collective->kind), rule);
}

dref_status dref_collective_compare_inputs(const dref_collective_plan *plan, int *out_blamed,
                                           dref_error *err)
{
    const dref_op_collective *collective = plan->collective;
    const dref_type *inputs = plan->inputs;

    for (int i = 1; i < plan->team->count; i++) {
        *out_blamed = i;
        if (dref_collective_reduces(collective) && !dref_type_equal(&inputs[0], &inputs[i]))
            return disagree(plan, i, "one dtype and shape", err);
        if (joins(collective) && !agree_off_axis(&inputs[0], inputs[i], collective->axis))
            return disagree(plan, i, "one dtype, and shapes that differ only along its axis", err);
    }
    return DREF_OK;
}

/* ---- Routes ---- */

/* The type of a member that sends. Only a faulty one has voted without it. */
static dref_status input_of(const dref_collective_plan *plan, int index, const dref_type **out_type,
                            dref_error *err)
{
    *out_type = &plan->inputs[index];
    if ((*out_type)->dtype == DREF_NO_DTYPE)
        return dref_fail(err, DREF_MISMATCH, "rank %d voted without a tensor",
                         plan->team->ranks[index]);
    return DREF_OK;
}

static void send_whole_to_all(const dref_collective_plan *plan, dref_member_lane *lanes)
{
    for (int i = 0; i < plan->team->count; i++)
        lanes[i].outgoing = all_of(own_input(plan));
}

static dref_status send_a_part_to_each(const dref_collective_plan *plan, dref_member_lane *lanes,
                                       dref_error *err)
{
    for (int i = 0; i < plan->team->count; i++) {
        dref_part part;
        DREF_TRY(part_for(plan, own_input(plan), i, &part, err));
        lanes[i].outgoing = part.stripe;
    }
    return DREF_OK;
}

static void receive_whole(dref_collective_plan *plan, const dref_type *type, dref_member_lane *lane)
{
    plan->output = *type;
    lane->incoming = all_of(type);
}

static dref_status receive_whole_of(dref_collective_plan *plan, int sender, dref_member_lane *lanes,
                                    dref_error *err)
{
    const dref_type *type;
    DREF_TRY(input_of(plan, sender, &type, err));

    plan->keeps_input = sender == plan->team->self;
    if (!plan->keeps_input)
        receive_whole(plan, type, &lanes[sender]);
    return DREF_OK;
}

static dref_status receive_part_of(dref_collective_plan *plan, int sender, dref_member_lane *lanes,
                                   dref_error *err)
{
    const dref_type *type;
    dref_part part;
    DREF_TRY(input_of(plan, sender, &type, err));
    DREF_TRY(part_for(plan, type, plan->team->self, &part, err));

    receive_whole(plan, &part.type, &lanes[sender]);
    return DREF_OK;
}

/* What a member gives to this worker's joined output. */
static dref_status share_of(const dref_collective_plan *plan, int index, dref_type *out_type,
                            dref_error *err)
{
    dref_part part = {.type = plan->inputs[index]};
    if (plan->collective->kind == DREF_ALL_TO_ALL)
        DREF_TRY(part_for(plan, &plan->inputs[index], plan->team->self, &part, err));

    *out_type = part.type;
    return DREF_OK;
}

static dref_status receive_and_join(dref_collective_plan *plan, dref_member_lane *lanes,
                                    dref_error *err)
{
    int axis;
    DREF_TRY(dref_type_axis(own_input(plan), plan->collective->axis, &axis, err));

    int64_t starts[DREF_MAX_WORKERS + 1];
    int count = plan->team->count;
    starts[0] = 0;
    plan->output = *own_input(plan);
    plan->output.shape[axis] = 0;
    for (int i = 0; i < count; i++) {
        dref_type share;
        DREF_TRY(share_of(plan, i, &share, err));
        DREF_TRY(dref_part_join(&plan->output, &share, axis, err));
        starts[i + 1] = plan->output.shape[axis];
    }

    for (int i = 0; i < count; i++) {
        dref_part part;
        DREF_TRY(
            dref_part_range(&plan->output, axis, starts[i], starts[i + 1] - starts[i], &part, err));
        lanes[i].incoming = part.stripe;
    }
    return DREF_OK;
}

/* The bytes of an allreduce that one member reduces for all. */
static dref_stripe slice_for(const dref_collective_plan *plan, int index)
{
    size_t size = dref_type_bytes(own_input(plan));
    size_t each = (size / (size_t)plan->team->count / SLICE_GRAIN + 1) * SLICE_GRAIN;
    size_t start = DREF_MIN_OF(each * (size_t)index, size);
    return dref_stripe_run(start, DREF_MIN_OF(each, size - start));
}

/* Two members move the same bytes with slices as without. */
static void route_allreduce(dref_collective_plan *plan, dref_member_lane *lanes)
{
    const dref_team *team = plan->team;
    plan->shares_result = plan->always_slices ||
                          (team->count > 2 && dref_type_bytes(own_input(plan)) > SMALL_ALLREDUCE);
    plan->output = *own_input(plan);

    for (int i = 0; i < team->count; i++)
        lanes[i].outgoing = plan->shares_result ? slice_for(plan, i) : all_of(own_input(plan));
    lanes[team->self].incoming = lanes[team->self].outgoing;
}

void dref_collective_route_result(const dref_collective_plan *plan, dref_member_lane *lanes)
{
    for (int i = 0; i < plan->team->count; i++) {
        if (i != plan->team->self) {
            lanes[i].outgoing = slice_for(plan, plan->team->self);
            lanes[i].incoming = slice_for(plan, i);
        }
    }
}

static int index_of(const dref_team *team, int rank)
{
    int index = 0;
    while (team->ranks[index] != rank)
        index++;
    return index;
}

static dref_status route_pairs(dref_collective_plan *plan, dref_member_lane *lanes, dref_error *err)
{
    const dref_team *team = plan->team;
    int rank = team->ranks[team->self];

    for (size_t i = 0; i < plan->collective->group_count; i++) {
        const int32_t *pair = plan->collective->groups[i].ranks;
        if (pair[0] == rank)
            lanes[index_of(team, pair[1])].outgoing = all_of(own_input(plan));
        if (pair[1] == rank)
            DREF_TRY(receive_whole_of(plan, index_of(team, pair[0]), lanes, err));
    }
    return DREF_OK;
}

dref_status dref_collective_route(dref_collective_plan *plan, dref_member_lane *lanes,
                                  dref_error *err)
{
    dref_collective_kind kind = plan->collective->kind;
    int root = plan->collective->root;
    int self = plan->team->self;

    plan->output = (dref_type){0};
    plan->shares_result = false;
    plan->keeps_input = plan->team->count == 1 && dref_collective_needs_input(plan);
    if (plan->keeps_input)
        return DREF_OK;

    switch (kind) {
    case DREF_ALLREDUCE:
        route_allreduce(plan, lanes);
        return DREF_OK;
    case DREF_REDUCE:
        lanes[root].outgoing = all_of(own_input(plan));
        if (is_root(plan))
            receive_whole(plan, own_input(plan), &lanes[self]);
        return DREF_OK;
    case DREF_REDUCE_SCATTER:
        DREF_TRY(send_a_part_to_each(plan, lanes, err));
        return receive_part_of(plan, self, lanes, err);
    case DREF_ALLGATHER:
        send_whole_to_all(plan, lanes);
        return receive_and_join(plan, lanes, err);
    case DREF_GATHER:
        lanes[root].outgoing = all_of(own_input(plan));
        return is_root(plan) ? receive_and_join(plan, lanes, err) : DREF_OK;
    case DREF_SCATTER:
        if (is_root(plan))
            DREF_TRY(send_a_part_to_each(plan, lanes, err));
        return receive_part_of(plan, root, lanes, err);
    case DREF_BROADCAST:
        if (is_root(plan))
            send_whole_to_all(plan, lanes);
        return receive_whole_of(plan, root, lanes, err);
    case DREF_ALL_TO_ALL:
        DREF_TRY(send_a_part_to_each(plan, lanes, err));
        return receive_and_join(plan, lanes, err);
    case DREF_SEND:
        return route_pairs(plan, lanes, err);
    case DREF_BARRIER:
        break;
    }
    return DREF_OK;
}
