/* A simulated daemon: its heap, and the fibre that stands in for its second thread.
 *
 * This replaces common/memory.c, and the product's calls for threads, conditions and the clock. */
#ifndef DREF_TESTS_SIM_PROCESS_H
#define DREF_TESTS_SIM_PROCESS_H

#include "tests/sim/sim.h"

typedef struct sim_process {
    char name[16];
    long blocks;        /* that it has allocated and not freed */
    int doomed_in;      /* or 0: the allocation that is to fail, counting from 1 */
    int starvings;      /* allocations that have failed */
    int64_t resumes_at; /* until when it is stopped */
    struct sim_fibre *fibre;
} sim_process;

/* The process whose code is running, or NULL for the simulator's own, which never lacks memory. */
extern sim_process *sim_self;

/* Sets sim_self, and gives the earlier one. */
sim_process *sim_become(sim_process *process);

/* For a handler of the process: if that is stopped, calls it again later, and returns true. */
bool sim_process_defers(const sim_process *process, sim_handler *handler, void *subject);

/* Fails unless all its memory has been freed. */
void sim_process_check_exit(const sim_process *process);

/* ---- The fibre ---- */

#define SIM_FOREVER INT64_MAX

/* Lets all else run until the fibre is roused, or `deadline`. Callers check their own condition. */
void sim_fibre_pause(int64_t deadline);
void sim_fibre_sleep(int64_t span);
void sim_fibre_rouse(const sim_process *process);

#endif
