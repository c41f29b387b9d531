/* The model of names. They live in the controller, so they are checked as it answers.
 *
 * Under a later controller a name is *unsure* until that has given it: any worker that comes back
 * may bring a register that once had it. */
#include <string.h>

#include "tests/sim/world.h"

typedef struct identity {
    const struct identity *next;
    sim_register *reg;
    uint64_t id;
    int generation;
    dref_moment born; /* zero until it has been named */
} identity;

static struct names {
    const identity *identities; /* the latest first */
    sim_register *holders[SIM_NAMES];
    bool is_unsure[SIM_NAMES];
} names;

void sim_names_begin(void)
{
    names = (struct names){0};
}

void sim_names_forget_controller(void)
{
    memset(names.is_unsure, true, sizeof names.is_unsure);
}

/* ---- Ids ---- */

static void identify(uint64_t id, sim_register *reg, dref_moment born)
{
    identity *added = sim_alloc(sizeof *added);
    *added = (identity){names.identities, reg, id, sim_past.generation, born};
    names.identities = added;
}

void sim_names_identify(uint64_t id, sim_register *reg)
{
    identify(id, reg, (dref_moment){0});
}

sim_register *sim_names_register(uint64_t id)
{
    const identity *known = names.identities;
    while (known && known->id != id)
        known = known->next;
    return known ? known->reg : NULL;
}

static const identity *find_born(dref_moment born)
{
    const identity *known = names.identities;
    while (known && memcmp(&known->born, &born, sizeof born) != 0)
        known = known->next;
    return known;
}

sim_register *sim_names_born_at(dref_moment born)
{
    const identity *known = find_born(born);
    return known ? known->reg : NULL;
}

/* A register that one controller has freed, and then inherited again, is left out of the model. */
static void follow_naming(const dref_naming *naming)
{
    sim_register *reg = sim_names_register(naming->reg);
    const identity *known = find_born(naming->born);
    if (reg && !known)
        identify(naming->reg, reg, naming->born);
    else if (!reg && known && known->generation < sim_past.generation)
        identify(naming->reg, known->reg, naming->born);
}

/* ---- Answers ---- */

static void take_away(int name)
{
    for (const identity *each = names.identities; each; each = each->next) {
        sim_register *reg = each->reg;
        if (reg->names >> name & 1)
            reg->unnamed_at = DREF_MIN_OF(reg->unnamed_at, sim_moment());
    }
    names.holders[name] = NULL;
}

static int count_others(int name, bool counts_unsure)
{
    int count = 0;
    for (int other = 0; other < SIM_NAMES; other++)
        count += other != name && (names.is_unsure[other] ? counts_unsure : !!names.holders[other]);
    return count;
}

static bool check_keep(const sim_op *op, dref_status code)
{
    int name = op->name;
    int quota = sim_world.quotas.names ? (int)sim_world.quotas.names : DREF_MAX_NAMES;
    bool may_be_new = names.is_unsure[name] || !names.holders[name];
    bool is_new = !names.is_unsure[name] && !names.holders[name];
    if (code == DREF_LIMIT_EXCEEDED) {
        sim_tallies[SIM_NAME_REFUSED]++;
        return may_be_new && count_others(name, true) >= quota;
    }
    if (code != DREF_OK || (is_new && count_others(name, false) >= quota))
        return false;

    take_away(name);
    names.holders[name] = op->inputs[0];
    names.is_unsure[name] = false;
    op->inputs[0]->names |= 1U << name;
    return true;
}

static bool must_exist(int name)
{
    const sim_register *reg = names.holders[name];
    if (!reg || !names.is_unsure[name])
        return reg != NULL;

    const sim_lineup *lineup = reg->maker->session->lineup;
    for (int rank = 0; rank < lineup->size; rank++) {
        const sim_life *life = sim_past.lives[lineup->workers[rank]];
        if (life && life->generation == sim_past.generation &&
            sim_is_durable(reg, life, sim_moment()))
            return true;
    }
    return false;
}

static bool check_forget(int name, dref_status code)
{
    if (code == DREF_NOT_FOUND)
        return !must_exist(name);

    bool may_exist = names.holders[name] || names.is_unsure[name];
    take_away(name);
    names.is_unsure[name] = sim_past.generation > 1;
    return code == DREF_OK && may_exist;
}

static bool has_same_workers(const sim_register *reg, const sim_op *op)
{
    const sim_lineup *lineup = reg->maker->session->lineup;
    return lineup->size == op->session->lineup->size &&
           memcmp(lineup->workers, op->session->lineup->workers,
                  (size_t)lineup->size * sizeof *lineup->workers) == 0;
}

static bool check_open(const sim_op *op, dref_status code, const sim_register *opened)
{
    const sim_register *holder = names.holders[op->name];
    bool is_unsure = names.is_unsure[op->name] && !must_exist(op->name);
    if (code == DREF_NOT_FOUND)
        return !must_exist(op->name);
    if (code == DREF_MISMATCH)
        return is_unsure || (holder && !has_same_workers(holder, op));

    sim_tallies[SIM_NAME_OPENED]++;
    if (code != DREF_OK || !opened)
        return code == DREF_OK && is_unsure;
    return has_same_workers(opened, op) &&
           (is_unsure ? opened->names >> op->name & 1 : opened == holder);
}

static void follow_answer(const dref_answer *answer)
{
    const sim_op *op = sim_op_numbered(answer->request);
    dref_status code = answer->error ? answer->error->code : DREF_OK;
    if (!op || op->verb < SIM_KEEP ||
        (code == DREF_OUT_OF_MEMORY && sim_past.has_starved_controller))
        return;

    const sim_register *opened = sim_names_register((uint64_t)answer->header.scalar.integer);
    bool is_right = op->verb == SIM_KEEP   ? check_keep(op, code)
                    : op->verb == SIM_OPEN ? check_open(op, code, opened)
                                           : check_forget(op->name, code);
    if (!is_right)
        sim_fail("wrong name: %s gave %s, and r%d", sim_op_text(op), dref_status_name(code),
                 opened ? opened->number : 0);
}

void sim_names_follow(const dref_message *message)
{
    if (message->kind == DREF_MESSAGE_NAME)
        follow_naming(&message->naming);
    else if (message->kind == DREF_MESSAGE_ANSWER)
        follow_answer(&message->answer);
}
