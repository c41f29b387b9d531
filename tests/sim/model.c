/* The model: docs/concepts.md, applied to a run's history in the global order.
 *
 * It knows which faults met which command, but not how the cluster raced them. So it keeps for each
 * rank of each register all that is allowed there, and narrows that with each read. It shares no
 * code with the product, and knows nothing of fences but where the manual promises one. */
#include "tests/sim/model.h"

#include <inttypes.h>
#include <stdlib.h>

#include "tests/sim/world.h"

typedef struct modelled_register {
    sim_cell cells[SIM_MAX_WORKERS];
    const sim_op *last_write;
    const sim_op *stamp_seen; /* of the inherited values that were read under one controller */
    int seen_generation;
} modelled_register;

typedef struct modelled_session {
    sim_causes exposure; /* late faults that may claim what it writes before its next fence */
    const sim_op *skips[SIM_MAX_WORKERS]; /* each rank's first since the last cancel */
} modelled_session;

static struct model {
    modelled_register *registers;
    modelled_session *sessions;
    unsigned codes[SIM_MAX_OPS + 1]; /* as in sim_effect */
} model;

static int worker_of(const sim_op *op, int rank)
{
    return op->session->lineup->workers[rank];
}

/* On TCP a link that has failed is not tried again until the client has had an answer. */
static uint64_t exposed_since(const sim_op *op)
{
    for (int number = 1; sim_world.is_remote && number < op->number; number++) {
        const sim_op *earlier = sim_past.ops[number];
        if (earlier->session == op->session && earlier->settled_at > op->issued_at)
            return earlier->issued_at;
    }
    return op->issued_at;
}

sim_causes sim_model_upsets(const sim_op *op, unsigned ranks)
{
    sim_causes upsets = {0};
    uint64_t settled_at = DREF_MIN_OF(op->settled_at, sim_past.quiet_at);
    for (int rank = 0; rank < op->session->lineup->size; rank++) {
        const sim_life *life = op->runs[rank].life;
        if (!(ranks >> rank & 1) || (life && life->lost_at >= settled_at))
            continue;

        sim_causes_add(&upsets, SIM_CAUSE_LOSS + worker_of(op, rank));
        sim_causes_add(&upsets, SIM_CAUSE_LINK);
        if (sim_past.poisoned_workers >> worker_of(op, rank) & 1)
            sim_causes_add(&upsets, SIM_CAUSE_POISON);
    }

    if (sim_trouble_between(exposed_since(op), settled_at))
        sim_causes_add(&upsets, SIM_CAUSE_LINK);
    return upsets;
}

bool sim_model_is_calm(const sim_op *op)
{
    sim_causes upsets = sim_model_upsets(op, ~0U);
    return !sim_causes_any(&upsets) && !sim_past.has_starved_worker;
}

/* ---- Lives ---- */

static void inherit(sim_cell *cell, const sim_register *reg, const sim_run *run)
{
    cell->is_inherited = true;
    if (sim_is_durable(reg, run->life, run->began_at)) {
        sim_tallies[SIM_DURABLE]++;
        return;
    }

    sim_causes_add(&cell->causes, SIM_CAUSE_LOSS + run->life->worker);
    sim_causes_add(&cell->causes, SIM_CAUSE_SPOILED);
}

/* Only a later controller can hand a cell back. */
sim_cell *sim_model_reach(const sim_register *reg, const sim_op *op, int rank)
{
    modelled_register *known = &model.registers[reg->number];
    sim_cell *cell = &known->cells[rank];
    const sim_life *life = op->runs[rank].life;
    if (cell->life == life)
        return cell;

    bool is_rewritten =
        known->last_write && known->last_write->session->generation == life->generation;
    if (cell->life && cell->life->process == life->process &&
        cell->life->generation < life->generation && !is_rewritten) {
        *cell = (sim_cell){cell->values, cell->causes, .stamp = cell->stamp};
        inherit(cell, reg, &op->runs[rank]);
    } else {
        *cell = (sim_cell){0};
        sim_causes_add(&cell->causes, SIM_CAUSE_LOSS + life->worker);
    }

    if (reg->maker->session->generation < life->generation && !cell->is_inherited)
        sim_causes_add(&cell->causes, SIM_CAUSE_SPOILED);
    cell->life = life;
    return cell;
}

/* ---- Writes ---- */

uint64_t sim_model_next_cancel(const sim_op *op)
{
    for (int number = op->number; number <= sim_past.op_count; number++) {
        const sim_op *later = sim_past.ops[number];
        if (later->verb == SIM_CANCEL && later->session == op->session)
            return later->issued_at;
    }
    return SIM_NEVER;
}

static void rule_out_values(sim_cell *output, int cause)
{
    output->values = (sim_values){0};
    sim_causes_add(&output->causes, cause);
}

/* What a dead client's command skips, nobody may see. */
static void skip(const sim_op *op, int rank, sim_cell *output)
{
    modelled_session *session = &model.sessions[op->session->number];
    sim_tallies[SIM_SKIPPED]++;
    if (sim_model_next_cancel(op) < op->settled_at)
        rule_out_values(output, SIM_CAUSE_CANCEL);
    else if (op->session->died_at != SIM_NEVER)
        rule_out_values(output, SIM_CAUSE_DEATH);
    else
        sim_fail("%s was skipped, and nobody had cancelled it", sim_op_text(op));

    if (!session->skips[rank])
        session->skips[rank] = op;
}

/* A register that there was no memory for reads as the worker's latest loss, if it has had one. */
static void allow_lack(sim_cell *output, const sim_life *life)
{
    sim_causes_add(&output->causes, SIM_CAUSE_MEMORY);
    sim_causes_add(&output->causes, SIM_CAUSE_LOSS + life->worker);
}

static void apply_faults(const sim_op *op, int rank, sim_cell *output)
{
    const sim_run *run = &op->runs[rank];
    int loss = SIM_CAUSE_LOSS + worker_of(op, rank);
    bool is_late = sim_world.devices[worker_of(op, rank)] != SIM_CPU;

    for (int i = 0; (run->faulted || run->was_aborted) && i < output->values.count; i++)
        output->values.items[i].is_garbage = output->values.items[i].length > 0;
    if (run->faulted && !is_late)
        rule_out_values(output, op->number);
    if (run->shortage)
        rule_out_values(output, SIM_CAUSE_MEMORY);
    if (op->verb == SIM_PUT && run->uploader != run->life)
        rule_out_values(output, loss);

    bool may_lack_task = op->definition && (op->definition->runs[rank].was_starved ||
                                            sim_past.has_starved_controller);
    if (run->was_starved || may_lack_task)
        allow_lack(output, run->life);
    if (sim_past.poisoned_workers >> run->life->worker & 1 && run->life->lost_at < op->settled_at)
        sim_causes_add(&output->causes, SIM_CAUSE_POISON);
    if (run->was_halted)
        skip(op, rank, output);
}

static void store(sim_cell *cell, const sim_cell *output, const sim_op *op, bool is_exact)
{
    bool was_sure = op->output->maker != op && !sim_causes_any(&cell->causes);
    if (op->output->maker == op)
        cell->values = (sim_values){0};
    if (!sim_causes_any(&cell->causes))
        cell->kept = (sim_values){0};

    sim_values_merge(&cell->kept, &cell->values);
    cell->surely_kept = was_sure && is_exact;
    cell->values = output->values;
    cell->causes = output->causes;
    cell->writer = op;
    cell->claim_seen = NULL;
}

sim_causes *sim_model_exposure(const sim_session *session)
{
    return &model.sessions[session->number].exposure;
}

/* A session hears of the first late fault before each fence. */
static void expose(const sim_op *op, sim_effect *effect)
{
    sim_causes *exposure = &model.sessions[op->session->number].exposure;
    bool is_first = !sim_causes_any(exposure);

    for (int rank = 0; rank < op->session->lineup->size; rank++) {
        if (!op->runs[rank].faulted)
            continue;

        bool is_late = sim_world.devices[worker_of(op, rank)] != SIM_CPU;
        effect->codes |= 1U << DREF_OUT_OF_RANGE;
        effect->must_fail |= !is_late || is_first;
        if (is_late)
            sim_causes_add(exposure, op->number);
    }

    if (op->verb >= SIM_ALLREDUCE && op->session->lineup->has_gpu) {
        sim_causes upsets = sim_model_upsets(op, ~0U);
        sim_causes_merge(exposure, &upsets);
    }
}

/* A step's failure is told once in a run. */
static uint64_t first_heard(const sim_op *op)
{
    uint64_t heard_at = op->heard_at;
    for (uint64_t iteration = 0; iteration < op->iteration; iteration++)
        heard_at = DREF_MIN_OF(heard_at, sim_loop_op(op->loop, iteration, op->step)->heard_at);
    return heard_at;
}

void sim_model_stamp(const sim_register *reg, const sim_op *op, int rank)
{
    modelled_register *known = &model.registers[reg->number];
    known->last_write = op;
    known->cells[rank].stamp = op;
    known->cells[rank].is_inherited = false;
}

static void check_heard(const sim_op *op, const sim_effect *effect)
{
    if (!effect->must_fail || op->settled_at == SIM_NEVER || !sim_model_is_calm(op) ||
        sim_past.has_starved_controller)
        return;

    sim_tallies[SIM_FAILURE_HEARD]++;
    if (first_heard(op) > op->settled_at)
        sim_fail("unheard: %s failed, and a later sync did not know", sim_op_text(op));
}

static void follow_write(const sim_op *op)
{
    sim_cell *inputs[SIM_MAX_WORKERS][2] = {0};
    sim_cell *targets[SIM_MAX_WORKERS] = {0};
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        for (int i = 0; op->runs[rank].life && i < 2 && op->inputs[i]; i++)
            inputs[rank][i] = sim_model_reach(op->inputs[i], op, rank);
        targets[rank] = op->runs[rank].life ? sim_model_reach(op->output, op, rank) : NULL;
    }

    sim_effect effect;
    sim_effect_work_out(op, inputs, &effect);
    expose(op, &effect);
    check_heard(op, &effect);
    model.codes[op->number] = effect.codes;

    const sim_op *last = model.registers[op->output->number].last_write;
    sim_tallies[SIM_RUN_OVERTAKEN] += last && last->verb == SIM_SLICE && !last->is_last &&
                                      last->session != op->session &&
                                      last->session->generation == op->session->generation;

    const sim_causes *exposure = &model.sessions[op->session->number].exposure;
    sim_causes upsets =
        op->verb >= SIM_ALLREDUCE ? sim_model_upsets(op, sim_model_partners(op)) : (sim_causes){0};
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        sim_cell *output = &effect.outputs[rank];
        const sim_run *run = &op->runs[rank];
        if (!targets[rank])
            continue;

        if (sim_op_is_on(op, rank)) {
            sim_causes_merge(&output->causes, &upsets);
            sim_causes_merge(&output->causes, exposure);
            apply_faults(op, rank, output);
            store(targets[rank], output, op, !run->faulted && !sim_causes_any(exposure));
        } else if (op->output->maker == op) {
            *targets[rank] = (sim_cell){.values.count = 1, .life = run->life};
            if (run->was_starved)
                allow_lack(targets[rank], run->life);
        }
        sim_model_stamp(op->output, op, rank);
    }
}

/* ---- Cancels ---- */

/* From `first` on, the session's writes may be claimed; and from `sure` on, if set, they must. */
static void cancel_on(const sim_op *cancel, int rank, const sim_op *first, const sim_op *sure)
{
    for (int number = first->number; number < cancel->number; number++) {
        const sim_op *op = sim_past.ops[number];
        if (op->session != cancel->session || !op->output || !sim_op_is_on(op, rank))
            continue;

        sim_cell *cell = &model.registers[op->output->number].cells[rank];
        sim_causes_add(&cell->causes, SIM_CAUSE_CANCEL);
        cell->surely_kept &=
            cell->writer == op && op->runs[rank].was_halted && op->number == first->number;
        if (!sure || number < sure->number || cell->writer != op ||
            cell->life != cancel->runs[rank].life ||
            sim_values_allow(&cell->values, (sim_content){0}))
            continue;

        sim_tallies[SIM_CANCEL_CAUGHT_UP] += sim_values_any(&cell->values);
        cell->values = (sim_values){0};
    }
}

static void follow_cancel(const sim_op *cancel)
{
    modelled_session *session = &model.sessions[cancel->session->number];
    const sim_op *first = NULL;
    const sim_op *sure = NULL;
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        const sim_op *skipped = session->skips[rank];
        if (skipped && (!first || skipped->number < first->number))
            first = skipped;
        if (skipped && (!sure || skipped->number < sure->number) && sim_model_is_calm(cancel) &&
            skipped->runs[rank].life == cancel->runs[rank].life)
            sure = skipped;
        session->skips[rank] = NULL;
    }

    for (int rank = 0; first && rank < SIM_MAX_WORKERS; rank++) {
        if (cancel->runs[rank].life)
            cancel_on(cancel, rank, first, sure);
    }
}

/* ---- Rollbacks ---- */

static bool is_claimed(const sim_cell *cell)
{
    return !sim_values_any(&cell->values);
}

/* One op has claimed the register on one rank, and written it on another. */
static bool is_torn(sim_cell *const *cells, int size)
{
    for (int claimed = 0; claimed < size; claimed++) {
        for (int written = 0; cells[claimed] && written < size; written++) {
            if (cells[written] && is_claimed(cells[claimed]) && cells[claimed]->writer &&
                !sim_causes_any(&cells[written]->causes) &&
                cells[written]->writer == cells[claimed]->writer)
                return true;
        }
    }
    return false;
}

/* Nothing is claimed; or one op has claimed it wherever it ran, and has touched nothing. */
static bool is_restorable(sim_cell *const *cells, int size)
{
    const sim_op *failed = NULL;
    for (int rank = 0; rank < size; rank++) {
        if (!cells[rank] || (sim_causes_any(&cells[rank]->causes) && !cells[rank]->writer))
            return false;
        if (sim_causes_any(&cells[rank]->causes))
            failed = cells[rank]->writer;
    }

    for (int rank = 0; failed && rank < size; rank++) {
        const sim_cell *cell = cells[rank];
        if (sim_op_is_on(failed, rank)
                ? cell->writer != failed || !is_claimed(cell) || !cell->surely_kept
                : sim_causes_any(&cell->causes))
            return false;
    }
    return true;
}

static void roll_back(sim_cell *cell)
{
    if (!sim_causes_any(&cell->causes))
        return;

    sim_tallies[SIM_ROLLED_BACK] += is_claimed(cell);
    sim_tallies[SIM_RUN_ROLLED_BACK] +=
        is_claimed(cell) && cell->writer && cell->writer->verb > SIM_RUN;
    sim_values_merge(&cell->values, &cell->kept);
    cell->causes = (sim_causes){0};
    cell->writer = NULL;
    cell->claim_seen = NULL;
}

static void follow_rollback(const sim_op *op)
{
    int size = op->session->lineup->size;
    sim_cell *cells[SIM_MAX_WORKERS] = {0};
    for (int rank = 0; rank < size; rank++)
        cells[rank] = op->runs[rank].life ? sim_model_reach(op->inputs[0], op, rank) : NULL;

    bool must_fail = is_torn(cells, size);
    bool must_succeed = sim_model_is_calm(op) && is_restorable(cells, size);
    for (int rank = 0; rank < size; rank++) {
        const sim_run *run = &op->runs[rank];
        if (!cells[rank] || !run->has_answered)
            continue;

        bool succeeded = run->answer == DREF_OK;
        if ((succeeded ? must_fail : must_succeed) ||
            (sim_model_is_calm(op) && run->answer != op->runs[0].answer))
            sim_fail("wrong rollback: %s gave %s on rank %d, which had %s", sim_op_text(op),
                     dref_status_name(run->answer), rank, sim_cell_text(cells[rank]));

        sim_tallies[SIM_ROLLBACK_REFUSED] += !succeeded;
        if (succeeded)
            roll_back(cells[rank]);
        if (succeeded && is_claimed(cells[rank]))
            sim_fail("wrong rollback: %s succeeded on rank %d, which had nothing to bring back",
                     sim_op_text(op), rank);
    }
}

/* ---- Reads ---- */

int sim_model_cause(const sim_sight *sight, sim_tally *out_kind)
{
    *out_kind = SIM_CLAIM_LOSS;
    if (sight->code == DREF_WORKER_LOST && sight->culprit >= 0)
        return SIM_CAUSE_LOSS + sight->culprit;
    if (sight->code == DREF_KERNEL_FAILED)
        return SIM_CAUSE_POISON;

    *out_kind = SIM_CLAIM_MEMORY;
    if (sight->code == DREF_OUT_OF_MEMORY || sight->code == DREF_LIMIT_EXCEEDED)
        return SIM_CAUSE_MEMORY;

    *out_kind = SIM_CLAIM_CANCEL;
    if (sight->code == DREF_CANCELLED)
        return SIM_CAUSE_CANCEL;

    *out_kind = SIM_CLAIM_LINK;
    if (sight->code == DREF_UNAVAILABLE || sight->code == DREF_TIMEOUT)
        return SIM_CAUSE_LINK;

    *out_kind = SIM_CLAIM_SPOILED;
    if (sight->code == DREF_MISMATCH && !sight->is_of_command)
        return SIM_CAUSE_SPOILED;

    *out_kind = SIM_CLAIM_COMMAND;
    const sim_op *failed = sim_op_placed(sight->root);
    return failed && model.codes[failed->number] >> sight->code & 1 ? failed->number : 0;
}

/* Without memory to record a cause, a worker gives that lack as the cause. */
static void see_claim(const sim_op *op, int rank, sim_cell *cell)
{
    const sim_sight *sight = &op->sights[rank];
    sim_tally kind;
    int cause = sim_model_cause(sight, &kind);
    sim_tallies[kind]++;
    if (cause == SIM_CAUSE_MEMORY && sim_past.has_starved_worker &&
        (op->runs[rank].was_starved || sim_causes_any(&cell->causes)))
        return;

    if (!sim_causes_have(&cell->causes, cause))
        sim_fail("wrong claim: %s gave %s at %" PRIu32 " on rank %d, and the model has %s",
                 sim_op_text(op), dref_status_name(sight->code), (uint32_t)sight->root, rank,
                 sim_cell_text(cell));

    cell->values = (sim_values){0};
    if (cell->is_inherited || cause == SIM_CAUSE_SPOILED || sim_past.has_starved_worker)
        return;

    if (cell->claim_seen && cell->claim_seen->root != sight->root)
        sim_fail("wrong claim: %s gave another root on rank %d than the last read did",
                 sim_op_text(op), rank);
    cell->claim_seen = sight;
}

/* Whether the worker had offered the register, after `holder` had and before the op was issued. */
static bool has_contested(int worker, const sim_life *holder, const sim_op *op)
{
    const sim_life *life = sim_past.lives[worker];
    while (life && life->previous && life->previous->generation >= holder->generation)
        life = life->previous;
    if (!life || life->generation != holder->generation || life->began_at < holder->began_at ||
        life->began_at > op->issued_at)
        return false;

    const sim_offer *offer = life->offers;
    while (offer && offer->reg != op->inputs[0])
        offer = offer->next;
    return offer != NULL;
}

static void compare_stamps(const sim_op *op, const sim_cell *cell)
{
    modelled_register *known = &model.registers[op->inputs[0]->number];
    const sim_op *other =
        known->seen_generation == op->session->generation ? known->stamp_seen : cell->stamp;
    for (int rank = 0; rank < op->session->lineup->size && other == cell->stamp; rank++) {
        if (known->cells[rank].stamp && has_contested(worker_of(op, rank), cell->life, op))
            other = known->cells[rank].stamp;
    }
    if (other != cell->stamp)
        sim_fail("half-written: %s gave a value from #%d, and another rank's is from #%d",
                 sim_op_text(op), cell->stamp->number, other->number);

    sim_tallies[SIM_READ_INHERITED]++;
    sim_tallies[SIM_RUN_INHERITED] += cell->stamp && cell->stamp->loop;
    known->seen_generation = op->session->generation;
    known->stamp_seen = cell->stamp;
}

static void see_value(const sim_op *op, int rank, sim_cell *cell)
{
    sim_content seen = op->sights[rank].content;
    if (!sim_values_allow(&cell->values, seen))
        sim_fail("wrong value: %s gave %s%u+%ui [%d] on rank %d, and the model has %s",
                 sim_op_text(op), seen.is_garbage ? "garbage that begins " : "", seen.base,
                 seen.slope, seen.length, rank, sim_cell_text(cell));

    sim_tallies[cell->values.is_open            ? SIM_READ_UNCHECKED
                : sim_causes_any(&cell->causes) ? SIM_READ_EITHER
                                                : SIM_READ_CERTAIN]++;
    cell->values = (sim_values){.count = 1, .items = {seen}};
    cell->causes = (sim_causes){0};
    if (cell->is_inherited) {
        compare_stamps(op, cell);
        if (!sim_is_durable(op->inputs[0], cell->life, op->runs[rank].began_at))
            sim_causes_add(&cell->causes, SIM_CAUSE_SPOILED);
    }
}

void sim_model_see(const sim_op *op, int rank, const sim_register *reg)
{
    if (!op->runs[rank].life)
        sim_fail("%s was answered for rank %d, which never ran it", sim_op_text(op), rank);

    sim_cell *cell = sim_model_reach(reg, op, rank);
    if (op->sights[rank].code == DREF_OK)
        see_value(op, rank, cell);
    else
        see_claim(op, rank, cell);
}

bool sim_model_is_cut_short(const sim_op *op, int rank)
{
    const sim_sight *sight = &op->sights[rank];
    return sight->code == DREF_WORKER_LOST && sight->culprit == worker_of(op, rank) &&
           (sight->is_news || !op->runs[rank].life);
}

static void follow_read(const sim_op *op)
{
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        if (op->sights[rank].seen_at && !sim_model_is_cut_short(op, rank))
            sim_model_see(op, rank, op->inputs[0]);
    }
}

/* ---- The order ---- */

static int compare_places(const void *a, const void *b)
{
    const sim_op *first = *(sim_op *const *)a;
    const sim_op *second = *(sim_op *const *)b;
    if (first->session->generation != second->session->generation)
        return first->session->generation - second->session->generation;
    return (first->sequence > second->sequence) - (first->sequence < second->sequence);
}

static void follow(const sim_op *op)
{
    if (op->verb >= SIM_READ && op->verb <= SIM_ROLLBACK)
        model.sessions[op->session->number].exposure = (sim_causes){0};

    if (op->output)
        follow_write(op);
    else if (op->verb == SIM_READ)
        follow_read(op);
    else if (op->verb == SIM_ROLLBACK)
        follow_rollback(op);
    else if (op->verb == SIM_CANCEL)
        follow_cancel(op);

    if (op->loop)
        sim_model_follow_loop(op);
}

static bool has_happened(const sim_op *op)
{
    bool is_seen = false;
    for (int rank = 0; rank < SIM_MAX_WORKERS; rank++) {
        if (op->runs[rank].life)
            return true;
        is_seen |= op->sights[rank].seen_at != 0;
    }

    if (is_seen && op->verb == SIM_EMIT)
        sim_fail("wrong emission: no worker ran %s", sim_op_text(op));
    return false;
}

void sim_model_judge(void)
{
    model = (struct model){
        .registers = sim_alloc((size_t)(sim_past.register_count + 1) * sizeof *model.registers),
        .sessions = sim_alloc((size_t)(sim_past.session_count + 1) * sizeof *model.sessions),
    };

    sim_model_begin_loops();

    const sim_op **order =
        sim_alloc((size_t)(sim_past.op_count + sim_past.slice_count) * sizeof(sim_op *));
    size_t count = 0;
    for (int number = 1; number <= sim_past.op_count; number++) {
        const sim_op *op = sim_past.ops[number];
        if (op->verb != SIM_RUN && has_happened(op))
            order[count++] = op;

        const sim_op *slice = op->verb == SIM_RUN ? op->loop->latest_slice : NULL;
        for (; slice; slice = slice->earlier_slice)
            order[count++] = slice;
    }

    qsort(order, count, sizeof(sim_op *), compare_places);
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && compare_places(&order[i - 1], &order[i]) == 0)
            sim_fail("%s has the place of #%d", sim_op_text(order[i]), order[i - 1]->number);
        follow(order[i]);
    }
}
