#include "protocol/porter.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "common/signals.h"

enum {
    ANSWERS_IN_TURN = 64
};

/* ---- Many doorbells on one thread ---- */

dref_status dref_porter_init(dref_porter *porter, dref_error *err)
{
    porter->descriptor = epoll_create1(EPOLL_CLOEXEC);
    return porter->descriptor < 0 ? dref_fail_errno(err, errno, "cannot watch doorbells") : DREF_OK;
}

void dref_porter_fini(dref_porter *porter)
{
    if (porter->descriptor >= 0)
        close(porter->descriptor);
}

static int enlist(dref_doorbell *doorbell)
{
    struct epoll_event wanted = {.events = EPOLLIN, .data.ptr = doorbell};
    int result =
        epoll_ctl(doorbell->porter->descriptor, EPOLL_CTL_ADD, doorbell->descriptor, &wanted);
    return result == 0 ? 0 : errno;
}

static void strike_off(const dref_doorbell *doorbell)
{
    epoll_ctl(doorbell->porter->descriptor, EPOLL_CTL_DEL, doorbell->descriptor, NULL);
}

void dref_porter_attend(dref_porter *porter)
{
    struct epoll_event rung[ANSWERS_IN_TURN];
    int count = epoll_wait(porter->descriptor, rung, ANSWERS_IN_TURN, 0);

    for (int i = 0; i < count; i++) {
        const dref_doorbell *doorbell = rung[i].data.ptr;
        if (!doorbell->answer(doorbell->context))
            strike_off(doorbell);
    }
}

/* ---- One doorbell on its own ---- */

static void *attend_alone(void *context)
{
    const dref_doorbell *doorbell = context;
    pthread_setname_np(pthread_self(), "dref:doorbell");

    do
        poll(&(struct pollfd){.fd = doorbell->descriptor, .events = POLLIN}, 1, -1);
    while (doorbell->answer(doorbell->context));
    return NULL;
}

static int start_deaf(dref_doorbell *doorbell)
{
    sigset_t before = dref_signals_block();
    int result = pthread_create(&doorbell->thread, NULL, attend_alone, doorbell);
    dref_signals_restore(&before);
    return result;
}

/* ---- Either ---- */

dref_status dref_doorbell_hang(dref_doorbell *doorbell, dref_error *err)
{
    int result = doorbell->porter ? enlist(doorbell) : start_deaf(doorbell);
    doorbell->is_hung = result == 0;
    return result == 0 ? DREF_OK : dref_fail_errno(err, result, "cannot watch a doorbell");
}

void dref_doorbell_take_down(dref_doorbell *doorbell)
{
    if (!doorbell->is_hung)
        return;

    if (doorbell->porter)
        strike_off(doorbell);
    else
        pthread_join(doorbell->thread, NULL);
    doorbell->is_hung = false;
}
