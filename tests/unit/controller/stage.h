/* The core, among make-believe clients and workers. A worker here only follows which registers it
 * holds, and fails the test if it is told anything that a real one could not obey. */
#ifndef DREF_TESTS_STAGE_H
#define DREF_TESTS_STAGE_H

#include "controller/core.h"
#include "tests/unit/support.h"

enum {
    W0 = 1,
    W1,
    ALICE,
    BOB,
    STARTED = 1000, /* the core's */
    ENDS = 256,
    MAX_REGISTERS = 512,
};

typedef struct end {
    bool closed;
    dref_error refusal;
    dref_error error; /* of the last answer or notice */
    int notices;

    /* As a client: */
    uint64_t session;
    uint64_t next_reg;
    int leases;
    int64_t credit_returned;
    uint64_t opened;
    char report[2048];
    bool is_clogged;

    /* As a worker: */
    uint64_t incarnation;
    uint64_t ping;
    uint64_t sequence;
    int64_t debt;
    bool is_slow; /* it leaves slices unanswered */
    dref_pace_mark slices[2 * DREF_OPEN_SLICES];
    int slice_count;
    int sessions_heard;
    uint64_t registers[MAX_REGISTERS];
    size_t register_count;
    int stale_uses;
    int stops;
    dref_stop stop;        /* the latest */
    int commands_of[ENDS]; /* by the line that each client signs with */
    char trace[128];       /* the names of its commands, for as long as there is room */
    uint64_t fenced_session;
    dref_rankset fenced_ranks;
    dref_op_run run;     /* its latest slice of one, without the parameters */
    uint64_t iterations; /* in all of them */
    bool has_stopped;    /* as it says when it answers a slice */
} end;

extern end ends[ENDS];
extern dref_core *core;
extern dref_error err;

/* Each of these runs until the core has nothing more to do. */
void happen(dref_event_kind kind, uint64_t who);
void say(uint64_t who, dref_message message);
void join(uint64_t who, const char *name);
void join_with_gpu(uint64_t who, const char *name);
void connect_to(uint64_t who, const char *const *workers, size_t count);
void order(uint64_t who, dref_command command);
uint64_t make(uint64_t who);
void use(uint64_t who, uint64_t reg, dref_use how);
dref_status request(uint64_t who, dref_message_kind kind, const char *name, uint64_t reg);
void repay(uint64_t worker);
void answer_ping(uint64_t worker);

/* A slow worker answers the slices that it has, as if each command had taken this long. */
void finish_slices(uint64_t worker, int64_t command_ns);
void flood(uint64_t who, int count);

/* A core alone; and a fixture in which ALICE and BOB have sessions on W0 and W1. */
void start_core(void);
void set_up(void);
void tear_down(void);

#endif
