/* Usage: sim [SEEDS [FIRST]], or sim --trace SEED. FIRST is DREF_TEST_SEED unless it is given.
 *
 * Seeds run in a child process. However that fails, another repeats the seed with its trace on. */
#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/config.h"
#include "tests/sim/client.h"
#include "tests/sim/device.h"

enum {
    DEFAULT_SEEDS = 300,
    SEEDS_TO_MEET_ALL = 2000,
    REPEAT_EVERY = 64,
    SECONDS_FOR_A_SEED = 60, /* of real time, against a loop that never lets virtual time pass */
};

sim_settings sim_world;

/* ---- One seed ---- */

static void choose_lineup(sim_lineup *lineup, int size, bool is_shuffled)
{
    int *workers = lineup->workers;
    for (int index = 0; index < sim_world.worker_count; index++) {
        int place = is_shuffled ? sim_below(index + 1) : index;
        workers[index] = workers[place];
        workers[place] = index;
    }

    lineup->size = size;
    for (int rank = 0; rank < size; rank++) {
        lineup->has_gpu |= sim_world.devices[workers[rank]] != SIM_CPU;
        lineup->has_graphs |= sim_world.has_graphs[workers[rank]];
    }
}

static void choose_world(void)
{
    sim_settings *world = &sim_world;
    *world = (sim_settings){.worker_count = 2 + sim_below(SIM_MAX_WORKERS - 1)};
    world->is_remote = sim_one_in(3);
    world->large_odds = sim_one_in(12) ? 1 + sim_below(3) : 0;
    world->kernel_odds = sim_one_in(2) ? (int)sim_span(4, 64) : 0;
    world->slow_odds = sim_one_in(4) ? 150 : 0;
    world->quotas.names = sim_one_in(4) ? 2 : 0;

    int64_t tensor = world->large_odds ? DREF_READ_HEAD : 24;
    int kind = sim_below(5);
    bool has_graphs = sim_one_in(2);
    for (int index = 0; index < world->worker_count; index++) {
        world->devices[index] = kind < 2 ? SIM_CPU : kind < 4 ? SIM_GROUP_GPU : sim_below(3);
        world->has_graphs[index] =
            has_graphs && world->devices[index] != SIM_CPU && !sim_one_in(16);
        world->longest_step[index] = sim_span(10 * DREF_MICROSECOND, 20 * DREF_MILLISECOND);
        world->memory_limits[index] =
            sim_one_in(10) ? (uint64_t)sim_span(4 * tensor, 20 * tensor) : 0;
        sim_trace("w%d: device kind %d, graphs %d, memory limit %" PRIu64, index,
                  world->devices[index], world->has_graphs[index], world->memory_limits[index]);
    }

    world->session_memory_limit = sim_one_in(10) ? (uint64_t)sim_span(3 * tensor, 10 * tensor) : 0;
    choose_lineup(&world->lineups[0], world->worker_count, false);
    choose_lineup(&world->lineups[1], 1 + sim_below(world->worker_count), true);
}

static bool is_healed(void)
{
    return sim_faults_are_over() && sim_controller_has_all_workers();
}

/* Gives the run's fingerprint. */
static uint64_t run_seed(uint64_t seed)
{
    alarm(SECONDS_FOR_A_SEED);
    sim_begin(seed);
    choose_world();
    sim_history_begin();
    sim_names_begin();
    sim_groups_begin();
    sim_faults_begin();
    sim_net_begin(sim_span(100 * DREF_MICROSECOND, 20 * DREF_MILLISECOND));
    sim_controller_begin();
    sim_controller_start();
    sim_workers_start();

    if (sim_one_in(2)) {
        sim_run_until(is_healed, "the workers to join");
        sim_audit_prepare();
    }
    sim_workload_run();
    sim_run_until(is_healed, "every worker to come back");
    sim_audit_run();
    sim_run_until(sim_controller_finds_all_empty, "the workers to free all that they hold");

    sim_past.quiet_at = sim_moment();
    sim_controller_kill();
    sim_workers_end();
    sim_run_until(sim_workers_are_gone, "the workers to stop");
    sim_model_judge();
    sim_net_end();
    sim_end();
    return sim_fingerprint();
}

/* ---- Many ---- */

static int report(uint64_t first, uint64_t count)
{
    static const char *const words[] = {
#define SIM_TALLY_WORDS(name, words) words,
        SIM_TALLIES(SIM_TALLY_WORDS)
#undef SIM_TALLY_WORDS
    };

    int status = EXIT_SUCCESS;
    for (int tally = 0; count >= SEEDS_TO_MEET_ALL && tally < SIM_TALLY_COUNT; tally++) {
        printf("%12" PRIu64 "  %s\n", sim_tallies[tally], words[tally]);
        if (sim_tallies[tally] == 0 && tally != SIM_READ_UNCHECKED)
            status = EXIT_FAILURE;
    }

    printf("Simulated seeds %" PRIu64 " to %" PRIu64 ": %s\n", first, first + count - 1,
           status == EXIT_SUCCESS ? "all promises were kept" : "some of the above never happened");
    return status;
}

static int run_seeds(uint64_t first, uint64_t count, uint64_t *out_current)
{
    for (uint64_t seed = first; seed < first + count; seed++) {
        *out_current = seed;
        uint64_t fingerprint = run_seed(seed);
        if (seed % REPEAT_EVERY != 0)
            continue;

        uint64_t tallies[SIM_TALLY_COUNT];
        memcpy(tallies, sim_tallies, sizeof tallies);
        if (run_seed(seed) != fingerprint)
            sim_fail("a second run went otherwise");
        memcpy(sim_tallies, tallies, sizeof tallies);
    }

    *out_current = 0;
    return report(first, count);
}

static bool passes_in_child(uint64_t first, uint64_t count, uint64_t *out_current)
{
    fflush(stdout);
    pid_t child = fork();
    if (child == 0)
        exit(run_seeds(first, count, out_current));

    int status = EXIT_FAILURE;
    if (child > 0 && waitpid(child, &status, 0) == child && WIFSIGNALED(status))
        printf("seed %" PRIu64 " fails: %s\n", *out_current, strsignal(WTERMSIG(status)));
    return status == 0;
}

static uint64_t parse_count(const char *text, uint64_t fallback)
{
    char *end;
    uint64_t count = text ? strtoull(text, &end, 10) : fallback;
    if (count == 0 || (text && *end)) {
        fprintf(stderr, "usage: sim [SEEDS [FIRST]], or sim --trace SEED; all from 1 up\n");
        exit(2);
    }
    return count;
}

int main(int count, char **arguments)
{
    /* Each seed frees what the next will ask for. */
    mallopt(M_MMAP_THRESHOLD, 16 << 20);
    mallopt(M_TRIM_THRESHOLD, 256 << 20);
    setvbuf(stdout, NULL, _IOLBF, 0);

    sim_tracing = count > 1 && strcmp(arguments[1], "--trace") == 0;
    uint64_t seeds = sim_tracing ? 1 : parse_count(count > 1 ? arguments[1] : NULL, DEFAULT_SEEDS);
    uint64_t first = parse_count(count > 2 ? arguments[2] : dref_config_text("DREF_TEST_SEED"), 1);

    uint64_t *current =
        mmap(NULL, sizeof *current, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (current == MAP_FAILED)
        return EXIT_FAILURE;
    if (passes_in_child(first, seeds, current))
        return EXIT_SUCCESS;

    uint64_t failed = *current;
    if (failed && !sim_tracing) {
        sim_tracing = true;
        passes_in_child(failed, 1, current);
        printf("To repeat it: %s --trace %" PRIu64 "\n", arguments[0], failed);
    }
    return EXIT_FAILURE;
}
