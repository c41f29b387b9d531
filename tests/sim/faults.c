/* Faults. A seed allows some kinds and not others, so that one kind does not hide the rest. */
#include "tests/sim/client.h"
#include "tests/sim/device.h"

/* A worker's loss may follow this long after its trouble has ended. */
#define AFTERMATH (3 * SIM_HEARTBEAT_LIMIT)

typedef void fault(int worker);

static struct faults {
    fault *allowed[16];
    int allowed_count;
    int odds;
    bool have_ended;
    int64_t troubled_until[SIM_MAX_WORKERS];
    int64_t over_at;
} faults;

static void trouble(int worker, int64_t span)
{
    faults.troubled_until[worker] =
        DREF_MAX_OF(faults.troubled_until[worker], sim_now() + span + AFTERMATH);
    faults.over_at = DREF_MAX_OF(faults.over_at, faults.troubled_until[worker]);
}

static int64_t choose_span(void)
{
    return sim_span(sim_one_in(2) ? DREF_MILLISECOND : SIM_HEARTBEAT_LIMIT / 2,
                    3 * SIM_HEARTBEAT_LIMIT);
}

/* ---- Processes ---- */

static void crash_worker(int worker)
{
    sim_trace("FAULT: w%d crashes", worker);
    sim_tallies[SIM_WORKER_CRASHED]++;
    trouble(worker, 0);
    sim_worker_crash(sim_worker_at(worker));
}

static void stop_worker(int worker)
{
    int64_t span = choose_span();
    sim_trace("FAULT: w%d stops for %.3f s", worker, (double)span / DREF_SECOND);
    sim_tallies[SIM_WORKER_STOPPED]++;
    trouble(worker, span);

    sim_process *process = &sim_worker_at(worker)->process;
    process->resumes_at = DREF_MAX_OF(process->resumes_at, sim_now() + span);
}

static void poison(int worker)
{
    if (sim_world.devices[worker] == SIM_CPU)
        return;

    sim_trace("FAULT: the device of w%d is poisoned", worker);
    sim_tallies[SIM_POISON]++;
    trouble(worker, 0);
    sim_past.poisoned_workers |= 1U << worker;
    sim_device_poison(sim_worker_at(worker)->setup.backend);
}

static void starve_worker(int worker)
{
    sim_worker_at(worker)->process.doomed_in = (int)sim_span(1, 64);
}

static void starve_controller(int worker)
{
    (void)worker;
    if (sim_controller_process())
        sim_controller_process()->doomed_in = (int)sim_span(1, 8);
}

static void start_controller(void *subject)
{
    (void)subject;
    sim_controller_start();
}

static void restart_controller(int worker)
{
    (void)worker;
    if (!sim_controller_process() || sim_past.generation == SIM_MAX_CONTROLLERS)
        return;

    sim_trace("FAULT: the controller is killed");
    sim_tallies[SIM_CONTROLLER_RESTARTED]++;
    sim_controller_kill();
    sim_after(sim_span(DREF_MILLISECOND, SIM_HEARTBEAT_LIMIT), start_controller, NULL);
}

static void kill_client(int worker)
{
    (void)worker;
    sim_workload_kill_client();
}

/* ---- Links ---- */

static void cut_from_controller(int worker)
{
    sim_trace("FAULT: w%d is cut off from the controller", worker);
    sim_tallies[SIM_LINK_CUT]++;
    trouble(worker, 0);
    sim_net_cut(worker, SIM_CONTROLLER_HOST);
}

static void stall_with_controller(int worker)
{
    int64_t span = choose_span();
    bool is_deaf = sim_one_in(2);
    sim_trace("FAULT: w%d cannot %s the controller for %.3f s", worker, is_deaf ? "hear" : "reach",
              (double)span / DREF_SECOND);
    sim_tallies[SIM_LINK_STALLED]++;
    trouble(worker, span);
    sim_net_stall(is_deaf ? SIM_CONTROLLER_HOST : worker, is_deaf ? worker : SIM_CONTROLLER_HOST,
                  span);
}

static void cut_from_peer(int worker)
{
    int peer = sim_below(sim_world.worker_count);
    sim_trace("FAULT: w%d is cut off from w%d", worker, peer);
    sim_tallies[SIM_LINK_CUT]++;
    faults.over_at = DREF_MAX_OF(faults.over_at, sim_now() + AFTERMATH);
    sim_net_cut(worker, peer);
}

/* Heartbeats between workers would find a long stall, and break the link. */
static void stall_to_peer(int worker)
{
    int peer = sim_below(sim_world.worker_count);
    int64_t span = choose_span();
    sim_trace("FAULT: w%d cannot reach w%d for %.3f s", worker, peer, (double)span / DREF_SECOND);
    sim_tallies[SIM_LINK_STALLED]++;
    faults.over_at = DREF_MAX_OF(faults.over_at, sim_now() + span + AFTERMATH);
    sim_net_stall(worker, peer, span);
    if (span > SIM_HEARTBEAT_LIMIT)
        sim_net_cut(worker, peer);
}

static void break_group(int worker)
{
    sim_trace("FAULT: a group of w%d breaks, if it has one", worker);
    sim_process *caller = sim_become(&sim_worker_at(worker)->process);
    sim_groups_break_one(sim_worker_at(worker)->setup.backend);
    sim_become(caller);
}

/* ---- Choosing ---- */

/* `subject` is the victim, or NULL for any. */
static void strike(void *subject)
{
    const sim_worker *victim = subject;
    int worker = victim ? victim->index : sim_below(sim_world.worker_count);
    if (!faults.have_ended && sim_worker_at(worker))
        faults.allowed[sim_below(faults.allowed_count)](worker);
}

void sim_faults_begin(void)
{
    static fault *const all[] = {
        crash_worker,        stop_worker,           poison,        starve_worker,
        starve_controller,   restart_controller,    kill_client,   break_group,
        cut_from_controller, stall_with_controller, cut_from_peer, stall_to_peer,
    };

    faults = (struct faults){0};
    faults.odds = (int)sim_span(6, 60);
    int rarity = 2 + sim_below(4);
    for (size_t i = 0; i < DREF_COUNT(all); i++) {
        if (sim_one_in(all[i] == restart_controller ? 2 : rarity))
            faults.allowed[faults.allowed_count++] = all[i];
    }
}

void sim_faults_tempt(void)
{
    if (faults.allowed_count > 0 && sim_one_in(faults.odds))
        sim_after(sim_span(50 * DREF_MICROSECOND, 20 * DREF_MILLISECOND), strike, NULL);
}

void sim_faults_tempt_at(int worker, int odds)
{
    if (faults.allowed_count > 0 && sim_one_in(odds))
        sim_after(sim_span(DREF_MICROSECOND, 50 * DREF_MICROSECOND), strike, sim_worker_at(worker));
}

void sim_faults_end(void)
{
    faults.have_ended = true;
    sim_world.kernel_odds = sim_world.slow_odds = 0;
    if (sim_controller_process())
        sim_controller_process()->doomed_in = 0;
    for (int worker = 0; worker < sim_world.worker_count; worker++) {
        if (sim_worker_at(worker))
            sim_worker_at(worker)->process.doomed_in = 0;
    }
}

bool sim_faults_are_over(void)
{
    return sim_now() >= faults.over_at;
}

bool sim_faults_explain_loss(const sim_life *life)
{
    return sim_now() < faults.troubled_until[life->worker] || life->process->starvings > 0 ||
           sim_past.has_starved_controller;
}
