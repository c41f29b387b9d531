/* Names that outlive a controller. It stores nothing, so the workers remember each name, and offer
 * what they have when they join the next one.
 *
 * A name is usable from the first offer on; members that have not come back count as lost. Each
 * member's stamp says which command last wrote the register on any rank. If two differ, or one is
 * unsettled, the register was caught half-written, and it is claimed everywhere. */
#include <string.h>

#include "common/log.h"
#include "common/text.h"
#include "controller/state.h"

static uint64_t key_of(dref_moment moment)
{
    return dref_hash(0, &moment, sizeof moment);
}

static bool is_same(dref_moment a, dref_moment b)
{
    return a.controller == b.controller && a.sequence == b.sequence;
}

/* What this controller has done is the latest, whatever has happened to the clock. */
static bool precedes(const dref_core *core, dref_moment a, dref_moment b)
{
    if (a.controller == b.controller)
        return a.sequence < b.sequence;
    if (a.controller == core->config.started || b.controller == core->config.started)
        return b.controller == core->config.started;
    return a.controller < b.controller;
}

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "the controller has no memory for a worker's names");
}

void dref_heirlooms_bury(dref_core *core, const dref_name *name)
{
    /* Without memory, the worst is that a late member brings the name back. */
    if (name->given.controller != core->config.started)
        dref_map_insert(&core->buried, key_of(name->given));
}

static dref_shared *find_inherited(const dref_core *core, dref_moment born)
{
    const dref_map_entry *entry = dref_map_find(&core->inherited, key_of(born));
    dref_shared *shared = entry ? dref_map_get(&core->shared, entry->count) : NULL;
    return shared && is_same(shared->born, born) ? shared : NULL;
}

/* ---- Claims ---- */

static void send_claim(dref_core *core, const dref_shared *shared, size_t rank,
                       const dref_error *claim)
{
    dref_order_flush(core);
    dref_core_send(core, shared->workers[rank]->connection,
                   &(dref_message){.kind = DREF_MESSAGE_ADOPT,
                                   .adoption = {.reg = shared->reg, .claim = claim}});
}

static dref_error describe_spoiling(const dref_shared *shared, const char *name)
{
    dref_error claim;
    dref_error_set(&claim, DREF_MISMATCH, "'%s' was being written when the controller was lost",
                   name);
    claim.root = claim.sequence = shared->stamp.sequence;
    return claim;
}

static void spoil(dref_core *core, dref_shared *shared, const char *name)
{
    dref_order_flush(core);
    shared->stamp = (dref_moment){core->config.started, ++core->last_sequence};
    shared->spoiled = true;

    dref_error claim = describe_spoiling(shared, name);
    dref_log(DREF_LOG_WARNING, "%s", claim.message);
    dref_reports_record(core, &claim);
    for (size_t rank = 0; rank < shared->worker_count; rank++)
        send_claim(core, shared, rank, &claim);
}

/* ---- Taking offers in ---- */

static bool lists_once(const dref_naming *offer, const char *worker)
{
    size_t count = 0;
    for (size_t i = 0; i < offer->worker_count; i++)
        count += strcmp(offer->workers[i], worker) == 0;
    return count == 1;
}

static dref_status check_offer(const dref_naming *offer, const char *from, dref_error *err)
{
    DREF_TRY(dref_text_check_name("a register's name", offer->name, DREF_MAX_NAME, err));

    bool is_member = lists_once(offer, from);
    for (size_t i = 0; i < offer->worker_count && is_member; i++) {
        DREF_TRY(
            dref_text_check_name("a worker's name", offer->workers[i], DREF_MAX_WORKER_NAME, err));
        is_member = lists_once(offer, offer->workers[i]);
    }
    if (!is_member)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "the workers of '%s' make no sense",
                         offer->name);
    return DREF_OK;
}

/* The caller has the register's one reference. */
static dref_status inherit(dref_core *core, const dref_naming *offer, dref_shared **out_shared,
                           dref_error *err)
{
    dref_worker *workers[DREF_MAX_WORKERS];
    for (size_t rank = 0; rank < offer->worker_count; rank++) {
        workers[rank] = dref_workers_expect(core, offer->workers[rank]);
        if (!workers[rank])
            return no_memory(err);
    }

    dref_map_entry *entry = dref_map_insert(&core->inherited, key_of(offer->born));
    if (!entry)
        return no_memory(err);

    entry->count = ++core->last_reg;
    DREF_TRY(
        dref_registers_share(core, entry->count, workers, offer->worker_count, out_shared, err));
    (*out_shared)->born = offer->born;
    (*out_shared)->stamp = offer->stamp;
    return DREF_OK;
}

static bool is_superseded(const dref_core *core, const dref_naming *offer)
{
    const dref_name *known = dref_names_look_up(core, offer->name);
    return dref_map_find(&core->buried, key_of(offer->given)) ||
           (known && !precedes(core, known->given, offer->given));
}

static dref_status take_name(dref_core *core, const dref_naming *offer, dref_error *err)
{
    if (is_superseded(core, offer))
        return DREF_OK;
    if (core->name_count == DREF_MAX_NAMES && !dref_names_look_up(core, offer->name)) {
        dref_log(DREF_LOG_WARNING, "there is no room to inherit the name '%s'", offer->name);
        return DREF_OK;
    }

    dref_shared *shared = find_inherited(core, offer->born);
    if (shared)
        return dref_names_give(core, offer->name, shared, offer->given, err);

    DREF_TRY(inherit(core, offer, &shared, err));
    dref_status status = dref_names_give(core, offer->name, shared, offer->given, err);
    dref_registers_unshare(core, shared->reg);
    return status;
}

static dref_status merge(dref_core *core, const char *from, const dref_naming *offer,
                         dref_error *err)
{
    DREF_TRY(check_offer(offer, from, err));
    DREF_TRY(take_name(core, offer, err));

    /* What has been written under this controller replaces the heirloom, and does not contest it.
     */
    dref_shared *shared = find_inherited(core, offer->born);
    if (shared && shared->stamp.controller != core->config.started &&
        (!offer->stamp.sequence || !is_same(shared->stamp, offer->stamp)))
        spoil(core, shared, offer->name);
    return DREF_OK;
}

static dref_status adopt(dref_core *core, const char *from, const dref_naming *offer,
                         dref_error *err)
{
    (void)err;
    const dref_worker *worker = dref_workers_find(core, from);
    const dref_shared *shared = find_inherited(core, offer->born);
    if (shared && dref_shared_rank(shared, worker) >= 0 && is_same(shared->stamp, offer->stamp))
        dref_core_send(core, worker->connection,
                       &(dref_message){.kind = DREF_MESSAGE_ADOPT,
                                       .adoption = {.reg = shared->reg, .heirloom = offer->reg}});
    return DREF_OK;
}

typedef dref_status offer_step(dref_core *core, const char *from, const dref_naming *offer,
                               dref_error *err);

static dref_status go_through(dref_core *core, const char *from, dref_view offers, offer_step *step,
                              dref_error *err)
{
    for (dref_view frame; dref_frame_take(&offers, &frame);) {
        dref_message message;
        DREF_TRY(dref_decode(&core->decoder, frame, &message, err));
        DREF_TRY(step(core, from, &message.naming, err));
    }
    return DREF_OK;
}

dref_status dref_heirlooms_merge(dref_core *core, const char *from, dref_view offers,
                                 dref_error *err)
{
    return go_through(core, from, offers, merge, err);
}

dref_status dref_heirlooms_hand_back(dref_core *core, dref_worker *worker, dref_view offers,
                                     dref_error *err)
{
    for (size_t i = 0; i < core->name_count; i++) {
        const dref_name *name = &core->names[i];
        int rank = dref_shared_rank(name->target, worker);
        if (rank < 0)
            continue;

        dref_names_tell(core, name, worker);
        if (name->target->spoiled) {
            dref_error claim = describe_spoiling(name->target, name->text);
            send_claim(core, name->target, (size_t)rank, &claim);
        }
    }

    DREF_TRY(go_through(core, worker->info.name, offers, adopt, err));
    dref_core_send(core, worker->connection, &(dref_message){.kind = DREF_MESSAGE_ADOPT});
    return DREF_OK;
}
