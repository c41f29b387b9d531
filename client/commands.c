/* The commands that are sent and forgotten. */
#include "client/reserved.h"
#include "client/submit.h"

dref_status dref_zeros(dref_session *session, const dref_type *type, const dref_split *shard,
                       const dref_options *options, dref_reg *out_reg, dref_error *err)
{
    if (!type)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the type is NULL");

    size_t size;
    DREF_TRY(dref_type_size(type, &size, err));
    DREF_TRY(dref_split_check(shard, err));

    dref_command alloc = {.op = DREF_OPCODE_ALLOC, .alloc = {*type, shard}};
    return dref_submit_making(session, alloc, options, out_reg, err);
}

/* Pooled memory has held other sessions' data, so even an empty tensor is zeroed. */
dref_status dref_empty(dref_session *session, const dref_type *type, const dref_split *shard,
                       const dref_options *options, dref_reg *out_reg, dref_error *err)
{
    return dref_zeros(session, type, shard, options, out_reg, err);
}

dref_status dref_load(dref_session *session, const char *path, const char *key,
                      const dref_placement *placement, const dref_options *options,
                      dref_reg *out_reg, dref_error *err)
{
    dref_path absolute;
    DREF_TRY(dref_path_anchor(path, &absolute, err));
    DREF_TRY(dref_placement_check(placement, err));

    dref_command load = {.op = DREF_OPCODE_LOAD, .load = {.path = absolute.text, .key = key}};
    if (placement) {
        load.load.shard = placement->shard;
        load.load.dtype = placement->dtype;
    }
    return dref_submit_making(session, load, options, out_reg, err);
}

static dref_status transform(dref_session *session, dref_command command, dref_arg input,
                             const dref_options *options, dref_reg *out_reg, dref_error *err)
{
    dref_operand operand = dref_operand_of_arg(input);
    command.inputs = &operand;
    command.input_count = 1;
    return dref_submit_making(session, command, options, out_reg, err);
}

dref_status dref_copy(dref_session *session, dref_arg input, const dref_options *options,
                      dref_reg *out_reg, dref_error *err)
{
    return transform(session, (dref_command){.op = DREF_OPCODE_COPY}, input, options, out_reg, err);
}

dref_status dref_reshape(dref_session *session, dref_arg input, const int64_t *shape, size_t rank,
                         const dref_options *options, dref_reg *out_reg, dref_error *err)
{
    if (rank > DREF_MAX_RANK)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "a tensor has at most %d axes, not %zu",
                         DREF_MAX_RANK, rank);

    dref_command reshape = {.op = DREF_OPCODE_RESHAPE, .reshape = {shape, rank}};
    return transform(session, reshape, input, options, out_reg, err);
}

dref_status dref_slice(dref_session *session, dref_arg input, int axis, int64_t start, int64_t stop,
                       const dref_options *options, dref_reg *out_reg, dref_error *err)
{
    dref_command slice = {.op = DREF_OPCODE_SLICE, .slice = {axis, start, stop}};
    return transform(session, slice, input, options, out_reg, err);
}

dref_status dref_astype(dref_session *session, dref_arg input, dref_dtype dtype,
                        const dref_options *options, dref_reg *out_reg, dref_error *err)
{
    dref_attr attr = {"dtype", {.kind = DREF_KIND_STRING, .string = dref_dtype_name(dtype)}};
    return dref_call(session, "astype", &input, 1, &attr, 1, options, out_reg, err);
}

dref_status dref_free(dref_session *session, dref_reg reg, dref_error *err)
{
    if (!reg)
        return DREF_OK;

    DREF_TRY(dref_session_enter(session, err));
    return dref_session_leave(session, dref_submit_free(session, reg, err));
}

/* ---- Collectives ---- */

/* The ranks of the groups are the ones that take part, unless the caller has chosen. The pairs of a
 * send are different: a rank in none still gets an absent result. */
static void narrow_to_groups(dref_command *command, int size)
{
    const dref_op_collective *collective = &command->collective;
    if (collective->kind == DREF_SEND)
        return;

    for (size_t i = 0; i < collective->group_count; i++) {
        for (size_t j = 0; j < collective->groups[i].count; j++) {
            int rank = collective->groups[i].ranks[j];
            if (rank >= 0 && rank < size)
                dref_rankset_add(&command->on, rank);
        }
    }
}

static dref_status list_groups(const dref_collective *collective, dref_rank_list *out_groups,
                               dref_error *err)
{
    if (collective->group_count > DREF_MAX_WORKERS)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "a collective has at most %d groups, not %zu",
                         DREF_MAX_WORKERS, collective->group_count);

    for (size_t i = 0; i < collective->group_count; i++) {
        if (!collective->groups || (!collective->groups[i].ranks && collective->groups[i].count))
            return dref_fail(err, DREF_INVALID_ARGUMENT, "group %zu is NULL", i);
        out_groups[i] = (dref_rank_list){collective->groups[i].ranks, collective->groups[i].count};
    }
    return DREF_OK;
}

dref_status dref_collect(dref_session *session, const dref_collective *collective, dref_arg input,
                         const dref_options *options, dref_reg *out_reg, dref_error *err)
{
    if (!collective)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the collective is NULL");

    dref_rank_list groups[DREF_MAX_WORKERS];
    DREF_TRY(DREF_CHECK_RESERVED(collective, dref_collective, err));
    DREF_TRY(list_groups(collective, groups, err));

    dref_command command = {
        .op = DREF_OPCODE_COLLECTIVE,
        .collective = {collective->kind, collective->op, collective->root, collective->axis, groups,
                       collective->group_count},
    };
    if (!options || !options->on)
        narrow_to_groups(&command, dref_num_workers(session));

    if (collective->kind == DREF_BARRIER)
        return dref_submit_with(session, command, options, err);
    return transform(session, command, input, options, out_reg, err);
}

dref_status dref_allreduce(dref_session *session, dref_arg input, dref_reduction op,
                           const dref_options *options, dref_reg *out_reg, dref_error *err)
{
    dref_collective collective = {.kind = DREF_ALLREDUCE, .op = op};
    return dref_collect(session, &collective, input, options, out_reg, err);
}

dref_status dref_cancel(dref_session *session, dref_error *err)
{
    DREF_TRY(dref_session_enter(session, err));

    dref_message message = dref_command_message((dref_command){.op = DREF_OPCODE_CANCEL});
    dref_status status = dref_submit(session, &message, NULL, err);
    if (status == DREF_OK)
        dref_link_flush(session->link);
    return dref_session_leave(session, status);
}
