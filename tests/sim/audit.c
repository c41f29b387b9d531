/* What is done before the faults, and must hold after them. The model judges these reads as it does
 * all others. */
#include "tests/sim/client.h"

enum {
    /* A link that broke earlier may still fail one collective, and a group one more. */
    ATTEMPTS = 4
};

static sim_client *auditor;

static void ignore_news(sim_client *client)
{
    (void)client;
}

static bool is_ready(void)
{
    return auditor->has_ended || (auditor->session.id && auditor->request_count == 0);
}

static bool has_ended(void)
{
    return auditor->has_ended;
}

static void await(const char *what)
{
    sim_run_until(is_ready, what);
    if (auditor->has_ended)
        sim_fail("a session on the healed cluster ended, waiting for %s", what);
}

/* Sessions that have closed count against the quota until their commands have been admitted. */
static void begin(const sim_lineup *lineup)
{
    for (int attempt = 0; attempt < 100000; attempt++) {
        auditor = sim_alloc(sizeof *auditor);
        sim_client_connect(auditor, lineup, ignore_news);
        sim_run_until(is_ready, "a session");
        if (!auditor->has_ended)
            return;
    }
    sim_fail("the healed cluster refuses every session");
}

static void end(void)
{
    sim_client_close(auditor);
    sim_run_until(has_ended, "a session to close");
}

static const sim_op *perform(sim_verb verb, int name, sim_operands operands)
{
    sim_op *op = sim_op_add(&auditor->session, verb);
    op->name = name;
    op->content = (sim_content){.length = SIM_SMALL, .base = 7, .slope = 3};
    sim_client_issue(auditor, op, operands);
    await("an answer");
    return op;
}

static void read_names(const sim_lineup *lineup)
{
    begin(lineup);
    sim_handle *handle = &auditor->handles[0];
    for (int name = 0; name < SIM_NAMES; name++) {
        perform(SIM_OPEN, name, (sim_operands){0});
        if (handle->id) {
            perform(SIM_READ, 0, (sim_operands){.inputs = {handle}});
            sim_client_free(auditor, handle);
        }
    }
    end();
}

static bool makes_progress(void)
{
    sim_handle *handle = &auditor->handles[0];
    perform(SIM_PUT, 0, (sim_operands){.output = handle});
    perform(SIM_ALLREDUCE, 0, (sim_operands){.inputs = {handle}, .output = handle});
    const sim_op *read = perform(SIM_READ, 0, (sim_operands){.inputs = {handle}});
    perform(SIM_SYNC, 0, (sim_operands){0});

    bool is_right = true;
    for (int rank = 0; rank < sim_world.worker_count; rank++)
        is_right &= read->sights[rank].code == DREF_OK;
    return is_right;
}

void sim_audit_prepare(void)
{
    begin(&sim_world.lineups[0]);
    sim_handle *handle = &auditor->handles[0];
    perform(SIM_PUT, 0, (sim_operands){.output = handle});
    perform(SIM_KEEP, SIM_NAMES - 1, (sim_operands){.inputs = {handle}});
    perform(SIM_SYNC, 0, (sim_operands){0});
    end();
}

void sim_audit_run(void)
{
    sim_trace("all is healed");
    read_names(&sim_world.lineups[1]);
    read_names(&sim_world.lineups[0]);

    begin(&sim_world.lineups[0]);
    for (int name = 0; name < SIM_NAMES; name++)
        perform(SIM_FORGET, name, (sim_operands){0});

    for (int attempt = 1; !makes_progress(); attempt++) {
        if (attempt == ATTEMPTS)
            sim_fail("no progress: the healed cluster cannot do an allreduce");
    }
    end();
}
