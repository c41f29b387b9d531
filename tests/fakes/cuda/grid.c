/* Running a grid: blocks one at a time, in shuffled order, and their threads as fibres.
 *
 * A thread runs until it waits or ends. The threads that were woken last run first, so that each
 * warp gets as far ahead of the others as its barriers allow. A thread that ends leaves its fibre
 * to the next, so a kernel that never waits is a plain loop. */
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

#include "tests/fakes/cuda/audit.h"
#include "tests/fakes/cuda/memory.h"

enum {
    MAX_WARPS = FAKE_MAX_THREADS / FAKE_WARP_SIZE
};

typedef struct thread {
    fake_index index;
    unsigned lane;
    fake_fibre *fibre; /* NULL unless it has started and not ended */

    /* The warp call that it waits in. */
    fake_warp_call call;
    unsigned mask;
    unsigned source;
    uint64_t value;
    uint64_t result;
} thread;

typedef struct warp {
    unsigned alive;
    unsigned meeting;
} warp;

static struct {
    const fake_grid *grid;
    fake_machine *machine;
    uint64_t random;
    uint64_t block_count, blocks_left, block, block_step;

    unsigned thread_count, warp_count, alive_count;
    thread threads[FAKE_MAX_THREADS];
    warp warps[MAX_WARPS];
    thread *ready[FAKE_MAX_THREADS];
    unsigned ready_count;
    thread *current;
    fake_fibre *fibre;

    unsigned arrived, votes, last_votes;
    int site;

    /* Why the grid stopped early: a fault has an error, and misuse has none. */
    char complaint[256];
    CUresult error;
} run;

static FAKE_THREAD_LOCAL bool in_kernel;
static const int fault_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
static struct sigaction host_actions[NSIG];

static uint32_t next_random(void)
{
    run.random = run.random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(run.random >> 32);
}

__attribute__((format(printf, 2, 3))) static void stop(CUresult error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(run.complaint, sizeof run.complaint, format, arguments);
    va_end(arguments);

    run.error = error;
    fake_fibre_switch(run.fibre, NULL);
}

static void stop_at(const fake_finding *finding)
{
    if (finding)
        stop(finding->error, "%s", finding->words);
}

static void wake_lanes(unsigned warp_index, unsigned lanes)
{
    uint32_t bits = next_random();
    unsigned lane = bits, step = bits >> 8 | 1, flip = bits >> 16;
    thread *first = &run.threads[warp_index * FAKE_WARP_SIZE];
    thread **slot = &run.ready[run.ready_count];
    for (int i = 0; i < FAKE_WARP_SIZE; i++, lane += step) {
        unsigned chosen = (lane ^ flip) % FAKE_WARP_SIZE;
        if (lanes >> chosen & 1)
            *slot++ = first + chosen;
    }
    run.ready_count = (unsigned)(slot - run.ready);
}

static void wake_block(void)
{
    unsigned order[MAX_WARPS] = {0};
    for (unsigned i = 0; i < run.warp_count; i++) {
        unsigned other = next_random() % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    for (unsigned i = 0; i < run.warp_count; i++)
        wake_lanes(order[i], run.warps[order[i]].alive);
}

static void start_block(void)
{
    const fake_grid *grid = run.grid;
    fake_audit_start_block();
    run.blocks_left--;
    run.block = (run.block + run.block_step) % run.block_count;
    uint64_t plane = run.block / grid->size.x;
    run.machine->block =
        (fake_index){run.block % grid->size.x, plane % grid->size.y, plane / grid->size.y};

    const fake_function *function = grid->function;
    for (size_t i = 0; i < function->shared_count; i++)
        fake_fill_garbage(function->shared[i].bytes, function->shared[i].size);
    if (function->module->dynamic_shared)
        fake_fill_garbage(function->module->dynamic_shared, grid->dynamic_shared);

    run.alive_count = run.thread_count;
    for (unsigned i = 0; i < run.warp_count; i++) {
        unsigned lanes = run.thread_count - i * FAKE_WARP_SIZE;
        run.warps[i] = (warp){.alive = lanes >= FAKE_WARP_SIZE ? ~0U : (1U << lanes) - 1};
    }
    wake_block();
}

/* Makes the next thread current, and gives it. At the end of the grid, does not return. */
static inline thread *pick_thread(void)
{
    if (run.ready_count == 0) {
        if (run.alive_count > 0)
            stop(CUDA_SUCCESS, "a deadlock: %u threads wait at a barrier, and %u for their warps",
                 run.arrived, run.alive_count - run.arrived);
        stop_at(fake_audit_settle());
        if (run.blocks_left == 0)
            fake_fibre_switch(run.fibre, NULL);
        start_block();
    }

    thread *next = run.ready[--run.ready_count];
    run.current = next;
    run.machine->thread = next->index;
    run.machine->lane = next->lane;
    return next;
}

static void switch_to(fake_fibre *fibre)
{
    fake_fibre *from = run.fibre;
    run.fibre = fibre;
    if (fibre != from)
        fake_fibre_switch(from, fibre);
}

/* Ends a warp call if every living lane of `mask` has come to one with that mask. */
static void try_meeting(unsigned warp_index, unsigned mask)
{
    warp *state = &run.warps[warp_index];
    unsigned lanes = mask & state->alive;
    if (lanes & ~state->meeting)
        return;

    thread *first = &run.threads[warp_index * FAKE_WARP_SIZE];
    fake_warp_call call = first[__builtin_ctz(lanes)].call;
    unsigned ballot = 0;
    for (unsigned left = lanes; left; left &= left - 1) {
        const thread *each = first + __builtin_ctz(left);
        if (each->mask != mask)
            return;
        if (each->call != call)
            stop(CUDA_SUCCESS, "the lanes of mask %#x are in different warp calls", mask);
        ballot |= (unsigned)(each->value != 0) << each->lane;
    }

    for (unsigned left = lanes; left; left &= left - 1) {
        thread *each = first + __builtin_ctz(left);
        uint64_t shuffled = lanes >> each->source & 1 ? first[each->source].value : FAKE_GARBAGE;
        each->result = call == FAKE_BALLOT ? ballot : shuffled;
    }

    /* Shuffles and ballots do not order memory. */
    if (call == FAKE_SYNC_WARP)
        fake_audit_sync_warp(warp_index);
    state->meeting &= ~lanes;
    wake_lanes(warp_index, lanes);
}

/* Threads that have ended count as having arrived, as they do from sm_70 on. */
static void try_barrier(void)
{
    if (run.arrived == 0 || run.arrived < run.alive_count)
        return;
    fake_audit_pass_barrier();
    run.last_votes = run.votes;
    run.arrived = run.votes = 0;
    wake_block();
}

static void end_thread(thread *ended)
{
    unsigned warp_index = (unsigned)(ended - run.threads) / FAKE_WARP_SIZE;
    warp *state = &run.warps[warp_index];
    ended->fibre = NULL;
    state->alive &= ~(1U << ended->lane);
    run.alive_count--;

    for (unsigned left = state->meeting; left; left &= (left - 1) & state->meeting)
        try_meeting(warp_index, (ended - ended->lane)[__builtin_ctz(left)].mask);
    try_barrier();
}

static void run_threads(void)
{
    void (*run_thread)(void **) = run.grid->function->kernel->run_thread;
    void **arguments = run.grid->arguments;
    thread *next = run.current ? run.current : pick_thread();
    while (!next->fibre) {
        next->fibre = run.fibre;
        run_thread(arguments);
        end_thread(next);
        next = pick_thread();
    }
    fake_fibre_give_back(run.fibre);
    switch_to(next->fibre);
}

static void wait_to_be_woken(void)
{
    const thread *next = pick_thread();
    switch_to(next->fibre ? next->fibre : fake_fibre_take(run_threads));
}

static unsigned barrier(int site, int vote)
{
    if (run.grid->drops_barriers)
        return vote != 0;
    if (run.arrived++ > 0 && site != run.site)
        stop(CUDA_SUCCESS, "threads of one block wait at different barriers");

    run.site = site;
    run.votes += vote != 0;
    try_barrier();
    wait_to_be_woken();
    return run.last_votes;
}

static unsigned long long meet(fake_warp_call call, unsigned mask, unsigned long long value,
                               unsigned source)
{
    thread *self = run.current;
    if (!(mask >> self->lane & 1))
        stop(CUDA_SUCCESS, "lane %u is not in its own mask %#x", self->lane, mask);

    self->call = call;
    self->mask = mask;
    self->value = value;
    self->source = source;
    unsigned warp_index = (unsigned)(self - run.threads) / FAKE_WARP_SIZE;
    run.warps[warp_index].meeting |= 1U << self->lane;
    try_meeting(warp_index, mask);
    wait_to_be_woken();
    return self->result;
}

static void check_access(const void *address, unsigned long size, fake_access kind)
{
    stop_at(fake_audit_access((unsigned)(run.current - run.threads), address, size, kind));
}

static void trap(fake_trap kind, unsigned line)
{
    if (kind == FAKE_TRAP_MISALIGNED)
        stop(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access on line %u", line);
    else if (kind == FAKE_TRAP_OUT_OF_BOUNDS)
        stop(CUDA_ERROR_ILLEGAL_ADDRESS, "an index outside its array on line %u", line);
    else if (kind == FAKE_TRAP_UNDEFINED_ARITHMETIC)
        stop(CUDA_SUCCESS, "an overflow, or a shift too far, on line %u", line);
    else if (kind == FAKE_TRAP_SHUFFLE_WIDTH)
        stop(CUDA_SUCCESS, "a shuffle's width is no power of two up to 32");
    else
        stop(CUDA_ERROR_LAUNCH_FAILED, "a trap");
}

static void on_signal(int number, siginfo_t *info, void *context)
{
    (void)context;
    if (!in_kernel || info->si_code <= 0) {
        /* The host's own fault comes again, to the handler that was there before. */
        sigaction(number, &host_actions[number], NULL);
        if (info->si_code <= 0)
            raise(number);
    } else if (number == SIGFPE) {
        stop(CUDA_SUCCESS, "an integer division by zero or with overflow");
    } else if (number == SIGILL) {
        stop(CUDA_ERROR_ILLEGAL_INSTRUCTION, "an illegal instruction");
    } else if (info->si_code == SI_KERNEL) {
        stop(CUDA_ERROR_ILLEGAL_ADDRESS, "an access to memory that is not this device's");
    } else {
        stop(CUDA_ERROR_ILLEGAL_ADDRESS, "an access outside any allocation, at %p", info->si_addr);
    }
}

static void catch_signals(sigset_t *out_mask)
{
    static bool installed;
    struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigset_t faults;
    sigemptyset(&faults);
    for (size_t i = 0; i < sizeof fault_signals / sizeof *fault_signals; i++) {
        sigaddset(&faults, fault_signals[i]);
        if (!installed)
            sigaction(fault_signals[i], &action, &host_actions[fault_signals[i]]);
    }
    installed = true;
    pthread_sigmask(SIG_UNBLOCK, &faults, out_mask);
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

static void prepare(const fake_grid *grid)
{
    run.grid = grid;
    run.random = grid->seed;
    run.machine = grid->function->module->machine;
    *run.machine = (fake_machine){.block_size = grid->block_size,
                                  .grid_size = grid->size,
                                  .barrier = barrier,
                                  .meet = meet,
                                  .access = check_access,
                                  .trap = trap};

    run.block_count = run.blocks_left = (uint64_t)grid->size.x * grid->size.y * grid->size.z;
    run.block = next_random();
    run.block_step = next_random();
    while (common_divisor(run.block_step, run.block_count) != 1)
        run.block_step++;

    unsigned count = 0;
    for (unsigned z = 0; z < grid->block_size.z; z++) {
        for (unsigned y = 0; y < grid->block_size.y; y++) {
            for (unsigned x = 0; x < grid->block_size.x; x++, count++)
                run.threads[count] = (thread){.index = {x, y, z}, .lane = count % FAKE_WARP_SIZE};
        }
    }
    run.thread_count = count;
    run.warp_count = (count + FAKE_WARP_SIZE - 1) / FAKE_WARP_SIZE;
    run.alive_count = run.ready_count = run.arrived = run.votes = 0;
    run.current = NULL;
    run.complaint[0] = '\0';
}

static CUresult report(void)
{
    char text[512];
    const fake_index block = run.machine->block, index = run.machine->thread;
    snprintf(text, sizeof text, "%s, block (%u, %u, %u), thread (%u, %u, %u): %s",
             run.grid->function->name, block.x, block.y, block.z, index.x, index.y, index.z,
             run.complaint);
    if (run.error == CUDA_SUCCESS)
        fake_misuse("%s", text);
    fprintf(stderr, "fake CUDA: %s\n", text);
    return run.error;
}

CUresult fake_grid_run(const fake_grid *grid)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    prepare(grid);
    char *dynamic = grid->function->module->dynamic_shared;
    if (dynamic)
        fake_fill_garbage(dynamic + grid->dynamic_shared, FAKE_SHARED_GUARD);

    sigset_t mask;
    fake_audit_begin(grid);
    catch_signals(&mask);
    in_kernel = true;
    fake_fibres_give_back_all();
    run.fibre = fake_fibre_take(run_threads);
    fake_fibre_switch(NULL, run.fibre);
    in_kernel = false;
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    fake_audit_end();

    if (dynamic && !fake_is_garbage(dynamic + grid->dynamic_shared, FAKE_SHARED_GUARD)) {
        snprintf(run.complaint, sizeof run.complaint, "a write beyond dynamic shared memory");
        run.error = CUDA_ERROR_ILLEGAL_ADDRESS;
    }
    CUresult result = run.complaint[0] ? report() : CUDA_SUCCESS;
    pthread_mutex_unlock(&lock);
    return result;
}
