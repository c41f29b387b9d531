/* The thread that worker/runner.c starts is a fibre here. It runs until it would block, or until
 * the simulator lets time pass in it, and always gives way to the event that resumed it. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <ucontext.h>

#include "tests/sim/process.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...) ((void)0)  /* NOLINT(bugprone-reserved-identifier) */
#define __sanitizer_finish_switch_fiber(...) ((void)0) /* NOLINT(bugprone-reserved-identifier) */
#endif

enum {
    STACK_SIZE = 768 << 10
};

typedef struct sim_fibre {
    sim_process *process;
    void *(*main)(void *argument);
    void *argument;
    void *stack;
    ucontext_t context;
    bool has_ended;
    bool is_signalled;
} sim_fibre;

static struct {
    ucontext_t context;
    const void *stack;
    size_t stack_size;
    sim_fibre *running;
} scheduler;

/* ---- Switching ---- */

static void resume(void *subject)
{
    sim_fibre *fibre = subject;
    if (fibre->has_ended || sim_process_defers(fibre->process, resume, fibre))
        return;

    sim_become(fibre->process);
    scheduler.running = fibre;
    __sanitizer_start_switch_fiber(&(void *){NULL}, fibre->stack, STACK_SIZE);
    swapcontext(&scheduler.context, &fibre->context);
    __sanitizer_finish_switch_fiber(NULL, NULL, NULL);
    scheduler.running = NULL;
    sim_become(NULL);
}

static void give_way(sim_fibre *fibre)
{
    __sanitizer_start_switch_fiber(&(void *){NULL}, scheduler.stack, scheduler.stack_size);
    swapcontext(&fibre->context, &scheduler.context);
    __sanitizer_finish_switch_fiber(NULL, NULL, NULL);
}

static void enter(void)
{
    __sanitizer_finish_switch_fiber(NULL, &scheduler.stack, &scheduler.stack_size);
    sim_fibre *fibre = scheduler.running;
    fibre->main(fibre->argument);
    fibre->has_ended = true;
    give_way(fibre);
}

void sim_fibre_pause(int64_t deadline)
{
    if (!scheduler.running)
        sim_fail("hang: the I/O thread of %s would block", sim_self->name);

    if (deadline != SIM_FOREVER)
        sim_after(deadline - sim_now(), resume, scheduler.running);
    give_way(scheduler.running);
}

void sim_fibre_sleep(int64_t span)
{
    int64_t end = sim_now() + span;
    sim_fibre_pause(end);
    while (sim_now() < end)
        sim_fibre_pause(SIM_FOREVER);
}

void sim_fibre_rouse(const sim_process *process)
{
    if (process->fibre)
        sim_after(sim_span(DREF_MICROSECOND, 50 * DREF_MICROSECOND), resume, process->fibre);
}

/* ---- In place of the system's ---- */

int sim_clock_gettime(clockid_t clock, struct timespec *out_time) SIM_WRAPS(clock_gettime);
int sim_thread_create(pthread_t *out_thread, const pthread_attr_t *attributes,
                      void *(*main)(void *), void *argument) SIM_WRAPS(pthread_create);
int sim_thread_join(pthread_t thread, void **out_result) SIM_WRAPS(pthread_join);
int sim_thread_setname(pthread_t thread, const char *name) SIM_WRAPS(pthread_setname_np);
int sim_cond_signal(pthread_cond_t *condition) SIM_WRAPS(pthread_cond_signal);
int sim_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock) SIM_WRAPS(pthread_cond_wait);
int sim_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *lock, clockid_t clock,
                       const struct timespec *deadline) SIM_WRAPS(pthread_cond_clockwait);

int sim_clock_gettime(clockid_t clock, struct timespec *out_time)
{
    (void)clock;
    *out_time = dref_clock_timespec(sim_now());
    return 0;
}

int sim_thread_create(pthread_t *out_thread, const pthread_attr_t *attributes,
                      void *(*main)(void *), void *argument)
{
    (void)attributes;
    if (sim_self->fibre)
        sim_fail("%s has started a third thread, for which there is no fibre", sim_self->name);

    sim_fibre *fibre = sim_alloc(sizeof *fibre);
    *fibre = (sim_fibre){sim_self, main, argument, .stack = malloc(STACK_SIZE)};
    if (!fibre->stack)
        return EAGAIN;

    getcontext(&fibre->context);
    fibre->context.uc_stack = (stack_t){.ss_sp = fibre->stack, .ss_size = STACK_SIZE};
    makecontext(&fibre->context, enter, 0);

    /* Given a stack, ASan would forget the frames on it at every switch. */
    fibre->context.uc_stack = (stack_t){0};
    *out_thread = pthread_self();
    sim_self->fibre = fibre;
    sim_fibre_rouse(sim_self);
    return 0;
}

int sim_thread_join(pthread_t thread, void **out_result)
{
    (void)thread;
    (void)out_result;
    if (!sim_self->fibre->has_ended)
        sim_fail("hang: the I/O thread of %s would wait for the executor", sim_self->name);

    free(sim_self->fibre->stack);
    sim_self->fibre = NULL;
    return 0;
}

int sim_thread_setname(pthread_t thread, const char *name)
{
    (void)thread;
    (void)name;
    return 0;
}

int sim_cond_signal(pthread_cond_t *condition)
{
    (void)condition;
    if (!sim_self->fibre->is_signalled)
        sim_fibre_rouse(sim_self);
    sim_self->fibre->is_signalled = true;
    return 0;
}

static int await_signal(pthread_mutex_t *lock, int64_t deadline)
{
    sim_fibre *fibre = sim_self->fibre;
    fibre->is_signalled = false;
    pthread_mutex_unlock(lock);

    sim_fibre_pause(deadline);
    while (!fibre->is_signalled && sim_now() < deadline)
        sim_fibre_pause(SIM_FOREVER);

    pthread_mutex_lock(lock);
    return fibre->is_signalled ? 0 : ETIMEDOUT;
}

int sim_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock)
{
    (void)condition;
    return await_signal(lock, SIM_FOREVER);
}

int sim_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *lock, clockid_t clock,
                       const struct timespec *deadline)
{
    (void)condition;
    (void)clock;
    return await_signal(lock, deadline->tv_sec * DREF_SECOND + deadline->tv_nsec);
}
