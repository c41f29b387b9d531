/* A client: one session's side of the wire protocol. It writes what it sees into the history, and
 * leaves what to do next to its owner. */
#ifndef DREF_TESTS_SIM_CLIENT_H
#define DREF_TESTS_SIM_CLIENT_H

#include "tests/sim/world.h"

enum {
    SIM_MAX_HANDLES = SIM_MAX_CAPTURES,
    SIM_MAX_PROGRAMS = 2,
    SIM_MAX_STEPS = 9,
    SIM_MAX_REQUESTS = 4,
    SIM_SMALL = 6, /* elements in most tensors */
};

typedef struct sim_handle {
    uint64_t id; /* 0 if it is unused */
    sim_register *reg;
} sim_handle;

/* An op that some rank has yet to answer. */
typedef struct sim_request {
    sim_op *op; /* NULL if it is unused */
    unsigned awaited;
    bool is_clean;
    bool is_pinned;
    uint32_t *elements[SIM_MAX_WORKERS]; /* of reads that are being fetched */
} sim_request;

/* A step that names a temporary has a handle with no register. */
typedef struct sim_step {
    sim_op op;
    sim_handle inputs[2];
    sim_handle output;
    bool is_fresh;
} sim_step;

/* Each parameter, counted from 1, serves one kind of step. */
enum {
    SIM_BUMP_PARAMETER = 1,
    SIM_COUNTDOWN_PARAMETER,
    SIM_FLAG_PARAMETER, /* is emitted, or is a condition */
    SIM_PARAMETERS = SIM_FLAG_PARAMETER,
};

typedef struct sim_program {
    uint64_t id;
    sim_outline outline;
    sim_step steps[SIM_MAX_STEPS];
    int local_count;
    bool counts_down; /* it stops when its countdown is 0, at the latest */
} sim_program;

typedef struct sim_client {
    sim_session session;
    sim_socket *socket;
    void (*on_news)(struct sim_client *client); /* after anything has come */
    bool is_closing;
    bool has_ended;

    int64_t credit;
    uint64_t next_id;
    sim_handle handles[SIM_MAX_HANDLES];
    sim_request requests[SIM_MAX_REQUESTS];
    int request_count;
    const sim_op *definitions[SIM_TASK_COUNT];
    uint64_t functions[SIM_TASK_COUNT];
    const sim_program *programs[SIM_MAX_PROGRAMS]; /* any may be NULL */
    dref_bytes *recording;                         /* or NULL: commands go there, as steps */
    uint64_t search;                               /* the request of its latest */
    unsigned searchers;                            /* the ranks that have yet to answer that */
} sim_client;

/* `client` is zeroed, and lasts for the run. */
void sim_client_connect(sim_client *client, const sim_lineup *lineup,
                        void (*on_news)(sim_client *client));
void sim_client_close(sim_client *client);
void sim_client_kill(sim_client *client);

/* The registers that an op works on. A handle that is an output and is unused gets a fresh one. */
typedef struct sim_operands {
    sim_handle *inputs[2];
    sim_handle *output;
    bool gives_up_first;
} sim_operands;

/* Sends an op, whose other fields are set. A request needs room, and an OPEN an unused handle. */
void sim_client_issue(sim_client *client, sim_op *op, sim_operands operands);
void sim_client_free(sim_client *client, sim_handle *handle);

/* Sends a read that is no part of the history, for the sake of the credit that it takes. */
void sim_client_pester(sim_client *client, const sim_handle *handle, int rank);

/* Asks for a search on the register, and may stop it. It is no part of the
 * history either, so the model requires that it changes nothing. */
void sim_client_search(sim_client *client, const sim_handle *handle);

/* An unused handle, or NULL. */
sim_handle *sim_client_spare(sim_client *client);

/* ---- recording.c ---- */

/* Makes a program up, and sends it. The client holds a register, and has defined each task. */
const sim_program *sim_client_record(sim_client *client);
void sim_client_discard(sim_client *client, const sim_program *program);

/* ---- running.c ---- */

/* Runs a program with parameters that it makes up, and may steer the run later. It needs room for a
 * request, and adds at most `room` ops, which must allow for one iteration. */
void sim_client_run(sim_client *client, const sim_program *program, int room);

/* ---- Between those, commands.c and client.c ---- */

void sim_client_send(sim_client *client, const dref_command *command);

/* `command` has the op's registers. */
void sim_client_send_op(sim_client *client, sim_op *op, dref_command *command);
void sim_client_expect(sim_client *client, sim_op *op, unsigned ranks);

/* ---- workload.c ---- */

/* Runs sessions at random until their ops are spent, and each has ended. */
void sim_workload_run(void);

/* One that is in use, or NULL. */
sim_handle *sim_workload_choose_handle(sim_client *client);

/* Sets the ranks and the numbers of an op, whose verb is set. */
void sim_workload_choose_details(sim_op *op);

/* Kills one of the clients of the workload, if it has one. */
void sim_workload_kill_client(void);

/* ---- audit.c ---- */

/* Names a register and syncs, so that it must outlive a controller if it is left alone. */
void sim_audit_prepare(void);

/* On a healed cluster: reads every name, forgets it, and requires that work succeeds. */
void sim_audit_run(void);

#endif
