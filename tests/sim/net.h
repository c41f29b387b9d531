/* Connections. Each carries encoded frames both ways, in order, after a delay, until it is closed
 * or cut. A route between two hosts may stall in one direction. */
#ifndef DREF_TESTS_SIM_NET_H
#define DREF_TESTS_SIM_NET_H

#include "protocol/link.h"
#include "tests/sim/sim.h"

/* A worker's host has its index. */
enum {
    SIM_CONTROLLER_HOST = SIM_MAX_WORKERS,
    SIM_CLIENT_HOST,
    SIM_HOSTS
};

typedef struct sim_socket {
    int host;
    struct sim_socket *other;
    struct sim_socket *next_made;
    dref_waker waker; /* called when something arrives, unless it is unset */

    struct sim_frame *first; /* of those that have arrived, or are on their way */
    struct sim_frame *last;
    int64_t last_arrival;
    int64_t breaks_at; /* or 0: when this end learns that nothing more will come */
    bool is_closed;

    struct sim_frame *current;
    struct dref_decoder *decoder;
} sim_socket;

void sim_net_begin(int64_t longest_delay);
void sim_net_end(void);

/* Gives the caller's end. Nobody listens at the other until it is given a waker. */
sim_socket *sim_socket_connect(int host, int other_host, dref_waker waker);

/* Gives the size of the frame. */
size_t sim_socket_send(sim_socket *socket, const dref_message *message);

/* As dref_link_receive. */
dref_status sim_socket_receive(sim_socket *socket, dref_received *out_received, dref_error *err);

/* The other end may miss any part of what is still on its way. Accepts NULL. */
void sim_socket_close(sim_socket *socket);

/* Breaks the connections between two hosts. Each end learns of that in its own time. */
void sim_net_cut(int host, int other_host);

void sim_net_stall(int from, int to, int64_t span);

#endif
