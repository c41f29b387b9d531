#include "tests/sim/history.h"

#include <stdio.h>
#include <string.h>

typedef struct sim_trouble {
    const struct sim_trouble *earlier;
    uint64_t moment;
} sim_trouble;

sim_history sim_past;

void sim_history_begin(void)
{
    memset(&sim_past, 0, sizeof sim_past);
}

sim_op *sim_op_add(const sim_session *session, sim_verb verb)
{
    if (sim_past.op_count == SIM_MAX_OPS)
        sim_fail("the history is full");

    sim_op *op = sim_alloc(sizeof *op);
    op->number = ++sim_past.op_count;
    op->verb = verb;
    op->session = session;
    op->on = (1U << session->lineup->size) - 1;
    op->issued_at = sim_moment();
    op->settled_at = op->heard_at = SIM_NEVER;
    return sim_past.ops[op->number] = op;
}

sim_op *sim_op_numbered(uint64_t number)
{
    return number <= SIM_MAX_OPS ? sim_past.ops[number] : NULL;
}

sim_op *sim_op_placed(uint64_t sequence)
{
    for (int number = sim_past.op_count; number > 0 && sequence; number--) {
        if (sim_past.ops[number]->sequence == sequence)
            return sim_past.ops[number];
    }
    return NULL;
}

const char *sim_op_text(const sim_op *op)
{
    static const char *const verbs[] = {
        "put",    "copy",      "add",     "bump",    "test",   "emit", "stop_if", "allreduce",
        "reduce", "broadcast", "send",    "barrier", "define", "read", "sync",    "rollback",
        "cancel", "run",       "closing", "slice",   "keep",   "open", "forget",
    };
    static char text[240];
    char *end = text + sprintf(text, "#%d s%d: ", op->number, op->session->number);

    if (op->loop && op->verb != SIM_RUN)
        end += sprintf(end, "(run #%d, iteration %d, step %d) ", op->loop->run->number,
                       (int)op->iteration, op->step);
    if (op->output)
        end += sprintf(end, "r%d = ", op->output->number);
    end += sprintf(end, "%s", verbs[op->verb]);
    for (int i = 0; i < 2 && op->inputs[i]; i++)
        end += sprintf(end, " r%d", op->inputs[i]->number);

    if (op->verb == SIM_PUT)
        end +=
            sprintf(end, " %u+%ui [%d]", op->content.base, op->content.slope, op->content.length);
    else if (op->verb == SIM_BUMP || op->parameter)
        end += sprintf(end, " by %d", op->amount);
    else if (op->verb >= SIM_REDUCE && op->verb <= SIM_SEND)
        end += sprintf(end, " root %d", op->root);
    else if (op->loop && op->verb == SIM_RUN)
        end += sprintf(end, " %lld times", (long long)op->loop->repeat);
    else if (op->verb >= SIM_KEEP)
        end += sprintf(end, " n%d", op->name);

    end += sprintf(end, " on");
    for (int rank = 0; rank < op->session->lineup->size; rank++) {
        if (sim_op_is_on(op, rank))
            end += sprintf(end, " w%d", op->session->lineup->workers[rank]);
    }
    return text;
}

void sim_trouble_note(void)
{
    sim_trouble *added = sim_alloc(sizeof *added);
    *added = (sim_trouble){sim_past.troubles, sim_moment()};
    sim_past.troubles = added;
}

bool sim_trouble_between(uint64_t first, uint64_t last)
{
    const sim_trouble *trouble = sim_past.troubles;
    while (trouble && trouble->moment > last)
        trouble = trouble->earlier;
    return trouble && trouble->moment >= first;
}

static bool changes(const sim_op *op, const sim_register *reg)
{
    const sim_outline *outline = op->verb == SIM_RUN ? op->loop->outline : NULL;
    for (int i = 0; outline && i < outline->capture_count; i++) {
        if (outline->captures[i].reg == reg && outline->captures[i].writers)
            return true;
    }
    return op->output == reg ||
           (op->inputs[0] == reg && (op->verb == SIM_ROLLBACK || op->verb == SIM_KEEP));
}

bool sim_is_durable(const sim_register *reg, const sim_life *heir, uint64_t moment)
{
    const sim_life *owner = heir->previous;
    int generation = reg->maker->session->generation;
    if (!owner || owner->process != heir->process || owner->began_at > reg->maker->issued_at ||
        heir->generation != generation + 1 || owner->generation != generation || !reg->names ||
        reg->unnamed_at < moment || sim_past.has_starved_worker || sim_past.has_starved_controller)
        return false;

    for (int number = 1; number <= sim_past.op_count; number++) {
        const sim_op *op = sim_past.ops[number];
        if (changes(op, reg) && op->issued_at < moment &&
            op->settled_at > sim_past.ended_at[generation])
            return false;
    }
    return true;
}
