/* Users, each of whom runs one session after another, at random. A seed weighs the verbs in its own
 * way, so that runs differ in kind. */
#include "tests/sim/client.h"

enum {
    MAX_USERS = 3,
    MAX_BUDGET = 300,
    MAX_WITH_RUNS = SIM_MAX_OPS - 150, /* leaves room for last checks, and the audit */
    UNROLLED_PER_OP = 3,               /* what an op of the budget buys */
    LARGE = DREF_READ_HEAD / sizeof(uint32_t) + 20,

    /* What a user may do beside the verbs. */
    FREE = SIM_FORGET + 1,
    FLOOD,
    SEARCH,
    CLOSE,
    RECORD,
    DISCARD,
    DEED_COUNT
};

typedef struct user {
    sim_client client; /* first, so that its news leads here */
    struct user **seat;
    bool is_due;   /* an event will have it act */
    bool waits;    /* for its answers */
    bool has_left; /* its successor is on the way */
    int flood_left;
    int last_checks; /* that it has made, once the ops were spent */
} user;

static const int usual_weights[DEED_COUNT] = {
    [SIM_PUT] = 30,       [SIM_COPY] = 6,   [SIM_ADD] = 14,      [SIM_BUMP] = 24,
    [SIM_ALLREDUCE] = 20, [SIM_REDUCE] = 2, [SIM_BROADCAST] = 8, [SIM_SEND] = 3,
    [SIM_BARRIER] = 2,    [SIM_DEFINE] = 1, [SIM_READ] = 44,     [SIM_SYNC] = 10,
    [SIM_ROLLBACK] = 8,   [SIM_CANCEL] = 3, [SIM_KEEP] = 10,     [SIM_OPEN] = 12,
    [SIM_FORGET] = 1,     [FREE] = 6,       [FLOOD] = 1,         [CLOSE] = 1,
    [SEARCH] = 1,         [SIM_RUN] = 10,   [RECORD] = 2,        [DISCARD] = 1,
};

static struct workload {
    user *users[MAX_USERS];
    int user_count;
    int budget;
    int weights[DEED_COUNT];
    int total_weight;
    int handle_count; /* few registers and names make sessions meet often */
    int name_count;
    int subset_odds;
    int patience_odds; /* that a user waits for an answer before it goes on */
} workload;

/* ---- Choices ---- */

static int choose_deed(void)
{
    int deed = 0;
    for (int lot = sim_below(workload.total_weight); lot >= workload.weights[deed]; deed++)
        lot -= workload.weights[deed];
    return deed;
}

sim_handle *sim_workload_choose_handle(sim_client *client)
{
    int start = sim_below(SIM_MAX_HANDLES);
    for (int i = 0; i < 2 * SIM_MAX_HANDLES; i++) {
        int index =
            i < SIM_MAX_HANDLES ? sim_below(SIM_MAX_HANDLES) : (start + i) % SIM_MAX_HANDLES;
        if (client->handles[index].id)
            return &client->handles[index];
    }
    return NULL;
}

static sim_handle *find_spare(sim_client *client)
{
    sim_handle *spare = sim_client_spare(client);
    return spare && spare < client->handles + workload.handle_count ? spare : NULL;
}

/* A fresh output that some ranks lack would make most later commands fail. */
static sim_handle *choose_output(sim_client *client, bool is_everywhere)
{
    sim_handle *spare = find_spare(client);
    sim_handle *held = sim_workload_choose_handle(client);
    return spare && (!held || sim_one_in(is_everywhere ? 3 : 8)) ? spare : held;
}

static int choose_rank(const sim_op *op)
{
    for (;;) {
        int rank = sim_below(op->session->lineup->size);
        if (sim_op_is_on(op, rank))
            return rank;
    }
}

void sim_workload_choose_details(sim_op *op)
{
    if (op->verb <= SIM_READ && op->verb != SIM_DEFINE && sim_one_in(workload.subset_odds))
        op->on = 1 + (unsigned)sim_below((int)op->on);

    op->content = (sim_content){.length = sim_one_in(sim_world.large_odds) ? LARGE : SIM_SMALL,
                                .base = 1000 * (uint32_t)op->number,
                                .slope = 1 + (uint32_t)sim_below(9)};
    op->amount = sim_one_in(8) ? sim_below(SIM_MAX_WORKERS) : 10 + sim_below(4);
    op->root = choose_rank(op);
    op->receiver = choose_rank(op);
    op->name = sim_below(workload.name_count);
    if (op->verb == SIM_SEND)
        op->on = 1U << op->root | 1U << op->receiver;
}

static int input_count(sim_verb verb)
{
    if (verb == SIM_ADD)
        return 2;
    return (verb > SIM_PUT && verb <= SIM_SEND) || verb == SIM_READ || verb == SIM_ROLLBACK ||
           verb == SIM_KEEP;
}

static sim_operands choose_operands(sim_client *client, const sim_op *op)
{
    sim_operands operands = {0};
    for (int i = 0; i < input_count(op->verb); i++)
        operands.inputs[i] = sim_workload_choose_handle(client);
    if (op->verb > SIM_SEND)
        return operands;

    bool is_everywhere = op->on == (1U << op->session->lineup->size) - 1;
    bool is_in_place = op->verb == SIM_BUMP && !sim_one_in(4);
    const sim_handle *first = operands.inputs[0];
    operands.output = is_in_place ? operands.inputs[0] : choose_output(client, is_everywhere);
    operands.gives_up_first = first && sim_one_in(6) &&
                              (!operands.output->id || operands.output->id != first->id) &&
                              (!operands.inputs[1] || operands.inputs[1]->id != first->id);
    return operands;
}

/* ---- Deeds ---- */

static void define(sim_client *client, sim_task task)
{
    sim_op *op = sim_op_add(&client->session, SIM_DEFINE);
    op->task = task;
    sim_client_issue(client, op, (sim_operands){0});
}

static void issue(user *self, sim_verb verb)
{
    sim_client *client = &self->client;
    if (verb == SIM_OPEN && !find_spare(client))
        sim_client_free(client, sim_workload_choose_handle(client));
    if (input_count(verb) > 0 && !sim_workload_choose_handle(client))
        verb = sim_one_in(3) ? SIM_PUT : SIM_OPEN;
    if (verb == SIM_BUMP && !client->functions[SIM_TASK_BUMP])
        verb = SIM_DEFINE;

    sim_op *op = sim_op_add(&client->session, verb);
    sim_workload_choose_details(op);
    sim_client_issue(client, op, choose_operands(client, op));
    self->waits = verb >= SIM_KEEP || client->request_count == SIM_MAX_REQUESTS ||
                  (verb >= SIM_READ && sim_one_in(workload.patience_odds));
    sim_faults_tempt();
}

static void discard(sim_client *client, const sim_program **slot)
{
    if (*slot)
        sim_client_discard(client, *slot);
    *slot = NULL;
}

static void record(sim_client *client, const sim_program **slot)
{
    for (sim_task task = 0; task < SIM_TASK_COUNT; task++) {
        if (!client->functions[task])
            define(client, task);
    }

    discard(client, slot);
    *slot = sim_client_record(client);
}

/* NULL if the client has let go of it. */
static sim_handle *find_handle(sim_client *client, const sim_capture *capture)
{
    for (int i = 0; i < SIM_MAX_HANDLES; i++) {
        if (client->handles[i].id == capture->id)
            return &client->handles[i];
    }
    return NULL;
}

/* Issues a request on one of the captures that the program writes, if the client holds any. */
static void issue_on_written(sim_client *client, const sim_outline *outline, sim_verb verb)
{
    for (int i = 0; i < outline->capture_count; i++) {
        sim_handle *handle = find_handle(client, &outline->captures[i]);
        if (handle && outline->captures[i].writers) {
            sim_op *op = sim_op_add(&client->session, verb);
            sim_workload_choose_details(op);
            sim_client_issue(client, op, (sim_operands){.inputs = {handle}});
            return;
        }
    }
}

/* Claims and absence keep a run from its itinerary, so most runs start without them. */
static void heal_captures(sim_client *client, const sim_outline *outline)
{
    for (int i = 0; i < outline->capture_count; i++) {
        sim_handle *handle = find_handle(client, &outline->captures[i]);
        if (!handle)
            continue;

        sim_op *op = sim_op_add(&client->session, SIM_PUT);
        unsigned everywhere = op->on;
        sim_workload_choose_details(op);
        op->on = everywhere;
        sim_client_issue(client, op, (sim_operands){.output = handle});
    }
}

static void run(user *self, const sim_program **slot)
{
    sim_client *client = &self->client;
    if (!*slot)
        record(client, slot);
    if (!sim_one_in(3))
        heal_captures(client, &(*slot)->outline);
    if (client->request_count < SIM_MAX_REQUESTS - 1 && sim_one_in(2))
        issue_on_written(client, &(*slot)->outline, SIM_KEEP);

    int room = MAX_WITH_RUNS - sim_past.op_count;
    sim_client_run(client, *slot, DREF_MAX_OF(room, SIM_MAX_STEPS + 2));
    if (client->request_count < SIM_MAX_REQUESTS && sim_one_in(4))
        issue_on_written(client, &(*slot)->outline, SIM_ROLLBACK);
    self->waits =
        client->request_count == SIM_MAX_REQUESTS || sim_one_in(2 * workload.patience_odds);
}

static void flood(user *self)
{
    sim_client *client = &self->client;
    const sim_handle *handle = sim_workload_choose_handle(client);
    int rank = sim_below(client->session.lineup->size);
    for (; self->flood_left > 0 && client->credit > 0; self->flood_left--) {
        if (handle)
            sim_client_pester(client, handle, rank);
    }
}

/* It reads all that it holds, and closes. */
static void wind_up(user *self)
{
    sim_client *client = &self->client;
    while (self->last_checks < SIM_MAX_HANDLES && !client->handles[self->last_checks].id)
        self->last_checks++;

    if (self->last_checks < SIM_MAX_HANDLES)
        sim_client_issue(client, sim_op_add(&client->session, SIM_READ),
                         (sim_operands){.inputs = {&client->handles[self->last_checks]}});
    else if (self->last_checks == SIM_MAX_HANDLES)
        sim_client_issue(client, sim_op_add(&client->session, SIM_SYNC), (sim_operands){0});
    else
        sim_client_close(client);

    self->last_checks++;
    self->waits = true;
}

/* Names are followed by the controller's answers, and one who has closed may get none. */
static bool is_naming(const sim_client *client)
{
    for (int i = 0; i < SIM_MAX_REQUESTS; i++) {
        if (client->requests[i].op && client->requests[i].op->verb >= SIM_KEEP)
            return true;
    }
    return false;
}

static void do_deed(user *self, int deed)
{
    sim_handle *handle = sim_workload_choose_handle(&self->client);
    const sim_program **slot = &self->client.programs[sim_below(SIM_MAX_PROGRAMS)];
    if (deed == FREE && handle) {
        sim_client_free(&self->client, handle);
    } else if (deed == FLOOD) {
        sim_trace("s%d floods", self->client.session.number);
        sim_tallies[SIM_FLOOD]++;
        self->flood_left = 60 + sim_below(sim_one_in(4) ? 200 : 30);
    } else if (deed == SEARCH && handle) {
        sim_client_search(&self->client, handle);
    } else if (deed == CLOSE && !is_naming(&self->client)) {
        sim_client_close(&self->client);
    } else if (deed == RECORD && handle) {
        record(&self->client, slot);
    } else if (deed == DISCARD) {
        discard(&self->client, slot);
    } else if (deed == SIM_RUN && handle) {
        run(self, slot);
    } else if (deed < FREE && deed != SIM_RUN) {
        issue(self, (sim_verb)deed);
    }
}

/* ---- Turns ---- */

static bool has_ops_left(void)
{
    int unrolled = sim_past.unrolled_count;
    return sim_past.op_count < MAX_WITH_RUNS &&
           sim_past.op_count - unrolled + unrolled / UNROLLED_PER_OP < workload.budget;
}

static bool can_act(user *self)
{
    const sim_client *client = &self->client;
    self->waits &= client->request_count > 0;
    return client->session.id && !client->is_closing && !client->has_ended && !self->waits &&
           !client->searchers && client->credit > 0;
}

static void follow(sim_client *client);

static void act(void *subject)
{
    user *self = subject;
    self->is_due = false;
    for (int burst = 1 + sim_below(6); burst > 0 && can_act(self); burst--) {
        if (self->flood_left > 0)
            flood(self);
        else if (has_ops_left())
            do_deed(self, choose_deed());
        else
            wind_up(self);
        sim_tallies[SIM_CLIENT_WAITED] += self->client.credit <= 0;
    }
    follow(&self->client);
}

static void take_seat(void *subject)
{
    user **seat = subject;
    *seat = NULL;
    if (!has_ops_left())
        return;

    *seat = sim_alloc(sizeof **seat);
    (*seat)->seat = seat;
    sim_client_connect(&(*seat)->client, &sim_world.lineups[sim_one_in(4)], follow);
}

static void follow(sim_client *client)
{
    user *self = (user *)client;
    if (client->has_ended && !self->has_left) {
        self->has_left = true;
        sim_after(sim_span(client->session.id ? DREF_MILLISECOND : 50 * DREF_MILLISECOND,
                           400 * DREF_MILLISECOND),
                  take_seat, self->seat);
    } else if (!self->is_due && can_act(self)) {
        self->is_due = true;
        int64_t longest = sim_one_in(16) ? 200 * DREF_MILLISECOND : 2 * DREF_MILLISECOND;
        sim_after(sim_span(10 * DREF_MICROSECOND, longest), act, self);
    }
}

void sim_workload_kill_client(void)
{
    user *victim = workload.users[sim_below(workload.user_count)];
    if (!victim || victim->client.has_ended)
        return;

    sim_tallies[SIM_CLIENT_KILLED]++;
    sim_client_kill(&victim->client);
    follow(&victim->client);
}

static bool is_spent(void)
{
    return !has_ops_left();
}

static bool have_all_left(void)
{
    for (int i = 0; i < workload.user_count; i++) {
        if (workload.users[i])
            return false;
    }
    return true;
}

void sim_workload_run(void)
{
    workload = (struct workload){0};
    workload.user_count = 1 + sim_below(MAX_USERS);
    workload.budget = (int)sim_span(20, sim_world.large_odds ? MAX_BUDGET / 5 : MAX_BUDGET);
    workload.handle_count = (int)sim_span(1, SIM_MAX_HANDLES);
    workload.name_count = 1 + sim_below(SIM_NAMES);
    workload.subset_odds = 3 + sim_below(12);
    workload.patience_odds = 1 + sim_below(3);
    bool has_programs = sim_world.lineups[0].has_graphs || sim_one_in(3);
    for (int deed = 0; deed < DEED_COUNT; deed++) {
        int factor = deed == SIM_PUT || deed == SIM_READ ? 1 + sim_below(2) : sim_below(4);
        if (deed == SIM_RUN || deed == RECORD)
            factor = has_programs ? factor + 1 : 0;
        workload.weights[deed] = deed == FLOOD && !sim_one_in(4) ? 0 : factor * usual_weights[deed];
        workload.total_weight += workload.weights[deed];
    }

    for (int i = 0; i < workload.user_count; i++)
        take_seat(&workload.users[i]);
    sim_run_until(is_spent, "the sessions to get on");

    sim_faults_end();
    sim_run_until(have_all_left, "the sessions' last answers");
}
