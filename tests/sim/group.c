/* Groups of simulated GPUs, to the contract of backends/group.h. As under NCCL, members match their
 * work by its order alone; and work that one member aborts hangs the others, or ends in garbage. */
#include <string.h>

#include "tests/sim/device.h"

#define STAGE_LIMIT (4 * DREF_SECOND)

/* What one member puts into one piece of the group's work. */
typedef struct share {
    struct share *next;
    dref_group *group;
    const sim_op *op;
    const sim_op *capture; /* as in sim_worker */
    int turn;
    dref_group_work work;
    dref_group_lane lanes[SIM_MAX_WORKERS];
    const uint32_t *given; /* its source, once its stream has come this far */
    bool has_arrived;
} share;

struct dref_group {
    dref_group *next_made;
    dref_backend *backend;
    uint64_t invitation;
    dref_group_config config;
    int stage;
    int64_t stage_start;
    bool is_proved;
    share *shares; /* the latest first */
    dref_error breakage;
};

static dref_group *groups;

void sim_groups_begin(void)
{
    groups = NULL;
}

static dref_group *member(const dref_group *group, int index)
{
    dref_group *found = groups;
    while (found && (found->invitation != group->invitation || found->config.self != index))
        found = found->next_made;
    return found;
}

static void stir_members(const dref_group *group)
{
    for (int index = 0; index < group->config.count; index++) {
        if (member(group, index))
            sim_device_stir(member(group, index)->backend);
    }
}

/* ---- Breaking ---- */

static bool is_broken(const dref_group *group)
{
    return group->breakage.code != DREF_OK;
}

static bool abort_group(dref_group *group, const dref_error *cause)
{
    if (is_broken(group))
        return false;

    group->breakage = *cause;
    stir_members(group);
    return true;
}

static void destroy(dref_group *group)
{
    dref_error cause;
    dref_error_set(&cause, DREF_UNAVAILABLE, "the group was dropped");
    abort_group(group, &cause);
}

void sim_groups_break_one(const dref_backend *backend)
{
    dref_group *group = groups;
    while (group && (group->backend != backend || !group->is_proved || is_broken(group)))
        group = group->next_made;

    dref_error cause;
    dref_error_set(&cause, DREF_UNAVAILABLE, "the fabric has failed");
    if (group && abort_group(group, &cause))
        group->config.alarm.ring(group->config.alarm.context, &cause);
}

/* ---- Forming ---- */

static dref_status invite(dref_backend *backend, dref_invitation *out_invitation, dref_error *err)
{
    (void)backend;
    (void)err;
    *out_invitation = (dref_invitation){0};
    memcpy(out_invitation->bytes, &(uint64_t){sim_moment()}, sizeof(uint64_t));
    return DREF_OK;
}

static dref_status begin_stage(dref_group *group, dref_error *err)
{
    if (sim_one_in(4 * sim_world.kernel_odds)) {
        sim_trouble_note();
        return dref_fail(err, DREF_UNAVAILABLE, "stage %d of forming has failed", group->stage);
    }

    group->stage++;
    group->stage_start = sim_now();
    return DREF_OK;
}

static dref_status create(dref_backend *backend, const dref_group_config *config,
                          dref_group **out_group, dref_error *err)
{
    dref_group *group = sim_alloc(sizeof *group);
    *group = (dref_group){.next_made = groups, .backend = backend, .config = *config};
    memcpy(&group->invitation, config->invitation->bytes, sizeof group->invitation);
    DREF_TRY(begin_stage(group, err));

    *out_group = groups = group;
    return DREF_OK;
}

static dref_status poll_stage(dref_group *group, bool *out_done, dref_error *err)
{
    int64_t waited = sim_now() - group->stage_start;
    sim_fibre_sleep(waited / 2 + 20 * DREF_MICROSECOND);
    if (is_broken(group)) {
        sim_trouble_note();
        return dref_error_copy(err, &group->breakage);
    }

    *out_done = true;
    for (int index = 0; index < group->config.count; index++)
        *out_done &= member(group, index) && member(group, index)->stage >= group->stage;
    group->is_proved = *out_done && group->stage == 2;
    if (*out_done || waited < STAGE_LIMIT)
        return DREF_OK;

    sim_trouble_note();
    return dref_fail(err, DREF_TIMEOUT, "stage %d of forming is overdue", group->stage);
}

/* ---- Work ---- */

static share *counterpart(const share *own, int index)
{
    share *found = member(own->group, index)->shares;
    while (found && found->turn != own->turn)
        found = found->next;
    return found;
}

static void take_from(const share *own, int index, char *target)
{
    const share *from = counterpart(own, index);
    const dref_group_work *work = &own->work;

    if (work->pattern == DREF_GROUP_EXCHANGE) {
        const dref_stripe *incoming = &own->lanes[index].incoming;
        size_t size = dref_stripe_size(incoming);
        if (size > 0) {
            char *packed = sim_alloc(size);
            dref_stripe_pack(&from->lanes[work->self].outgoing, from->given, 0, size, packed);
            dref_stripe_unpack(incoming, target, 0, size, packed);
        }
    } else if (index == (work->pattern == DREF_GROUP_BROADCAST ? work->root : 0)) {
        memcpy(target, from->given, work->size);
    } else if (work->pattern != DREF_GROUP_BROADCAST) {
        for (size_t i = 0; i < work->size / sizeof(uint32_t); i++)
            ((uint32_t *)(void *)target)[i] += from->given[i];
    }
}

static bool end_badly(sim_work *work, const dref_error *cause)
{
    sim_trace("the group's work for #%d ends in garbage%s",
              ((const share *)work->subject)->op->number, cause ? "" : ", unawares");
    sim_tallies[cause ? SIM_GROUP_ABORTED : SIM_GROUP_SPILLED]++;
    sim_tallies[SIM_GRAPH_ABORTED] += work->run->was_in_graph;
    sim_trouble_note();
    work->run->was_aborted = true;
    sim_work_spoil(work, cause);
    return true;
}

static void arrive(share *own, const dref_memory *source)
{
    own->has_arrived = true;
    if (source)
        own->given = memcpy(sim_alloc(source->size), source->bytes, source->size);
    stir_members(own->group);
}

static bool perform(sim_work *work)
{
    share *own = (share *)work->subject;
    if (is_broken(own->group))
        return end_badly(work, &own->group->breakage);
    if (!own->has_arrived)
        arrive(own, work->memories[1]);

    for (int index = 0; index < own->work.count; index++) {
        const share *other = counterpart(own, index);
        if (other && other->op != own->op)
            sim_fail("a group has matched %s with #%d", sim_op_text(own->op), other->op->number);
        if (other && other->capture != own->capture)
            sim_fail("the members of a group do %s by different graphs", sim_op_text(own->op));
        if (!other || !other->has_arrived)
            return other && is_broken(other->group) && sim_one_in(2) && end_badly(work, NULL);
    }

    for (int index = 0; work->memories[0] && index < own->work.count; index++)
        take_from(own, index, work->memories[0]->bytes);
    sim_tallies[SIM_GROUP_WORK]++;
    return true;
}

static dref_status queue(dref_group *group, const dref_group_work *work, dref_error *err)
{
    sim_slices_catch_up(sim_this_worker());
    sim_tallies[SIM_REPLAY_GROUP_WORK] += sim_this_worker()->replay != NULL;

    share *own = sim_alloc(sizeof *own);
    *own = (share){.next = group->shares,
                   .group = group,
                   .op = sim_this_worker()->op,
                   .capture = sim_this_worker()->capture,
                   .turn = group->shares ? group->shares->turn + 1 : 0,
                   .work = *work};
    memcpy(own->lanes, work->lanes, (size_t)work->count * sizeof *work->lanes);
    group->shares = own;

    sim_work queued = {
        .perform = perform, .memories = {work->target, work->source}, .subject = own};
    return sim_device_queue(group->backend, &queued, true, err);
}

static bool can_reduce(dref_dtype dtype, dref_reduction op)
{
    return dtype == DREF_I32 && op == DREF_SUM;
}

static dref_status prepare(dref_backend *backend, const dref_group_work *work, size_t *out_size,
                           dref_error *err)
{
    (void)backend;
    (void)work;
    (void)err;
    *out_size = 0;
    return DREF_OK;
}

const dref_group_ops sim_group_ops = {
    .invite = invite,
    .create = create,
    .prove = begin_stage,
    .poll = poll_stage,
    .destroy = destroy,
    .abort = abort_group,
    .is_broken = is_broken,
    .can_reduce = can_reduce,
    .prepare = prepare,
    .queue = queue,
};
