/* An offer is a listening socket in the abstract namespace. Whoever joins connects to it and leaves
 * one packet: the nonce, with a sealed memfd attached. For a ring, that connection becomes the
 * doorbell.
 *
 * Any local process may connect to such a socket, but only the link has carried the nonce. */
#include "protocol/ring_offer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/config.h"
#include "protocol/token.h"

enum {
    BACKLOG = 8,
    SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC,
};

/* It points into itself, so it is set up in place. */
typedef struct packet {
    struct msghdr header;
    struct iovec body;
    char nonce[DREF_TOKEN];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} packet;

/* The control part has room for just one descriptor, so the kernel closes any further ones. */
static void packet_init(packet *letter)
{
    memset(letter, 0, sizeof *letter);
    letter->body = (struct iovec){letter->nonce, sizeof letter->nonce};
    letter->header.msg_iov = &letter->body;
    letter->header.msg_iovlen = 1;
    letter->header.msg_control = letter->control;
    letter->header.msg_controllen = CMSG_LEN(sizeof(int));
}

static socklen_t locate(const dref_ring_ticket *ticket, struct sockaddr_un *out_address)
{
    *out_address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(out_address->sun_path + 1, sizeof out_address->sun_path - 1,
                          "dref-ring-%s", ticket->address);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

/* Reports errno, and closes `descriptor` if it was opened. */
static dref_status give_up(int descriptor, const char *what, dref_error *err)
{
    dref_status status = dref_fail_errno(err, errno, "cannot %s", what);
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

bool dref_ring_is_allowed(void)
{
    return !dref_config_flag("DREF_NO_SHM");
}

/* Touching a page that the file has lost raises SIGBUS, so it must be unable to lose any. */
dref_status dref_handover_check(int memory, size_t size, dref_error *err)
{
    struct stat file;
    struct statfs system;
    int seals = fcntl(memory, F_GET_SEALS);

    if (seals >= 0 && (seals & F_SEAL_SHRINK) && fstat(memory, &file) == 0 &&
        file.st_size == (off_t)size && fstatfs(memory, &system) == 0 &&
        system.f_type == TMPFS_MAGIC)
        return DREF_OK;
    return dref_fail(err, DREF_INVALID_ARGUMENT,
                     "what was shared is not %zu bytes of sealed memory", size);
}

/* ---- The end that offers ---- */

dref_status dref_ring_offer_init(dref_ring_offer *offer, dref_error *err)
{
    *offer = (dref_ring_offer){0};
    dref_ring_ticket ticket;
    DREF_TRY(dref_token_make(ticket.address, err));
    DREF_TRY(dref_token_make(ticket.nonce, err));

    struct sockaddr_un address;
    socklen_t size = locate(&ticket, &address);
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, size) != 0 ||
        listen(listener, BACKLOG) != 0)
        return give_up(listener, "offer shared memory", err);

    *offer = (dref_ring_offer){.ticket = ticket, .socket = listener};
    return DREF_OK;
}

void dref_ring_offer_fini(dref_ring_offer *offer)
{
    if (offer->ticket.address[0])
        close(offer->socket);
    *offer = (dref_ring_offer){0};
}

/* The descriptor that `caller` has left with the right nonce, or -1. */
static int receive_memory(int caller, const char *nonce)
{
    packet letter;
    packet_init(&letter);
    ssize_t size = recvmsg(caller, &letter.header, MSG_CMSG_CLOEXEC);

    const struct cmsghdr *control = size >= 0 ? CMSG_FIRSTHDR(&letter.header) : NULL;
    if (!control || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
        return -1;

    int memory;
    memcpy(&memory, CMSG_DATA(control), sizeof memory);
    if (size == DREF_TOKEN && dref_token_equal(letter.nonce, nonce))
        return memory;

    close(memory);
    return -1;
}

dref_status dref_ring_offer_take(const dref_ring_offer *offer, dref_handover *out_handover,
                                 dref_error *err)
{
    for (int i = 0; i <= BACKLOG && offer->ticket.address[0]; i++) {
        int caller = accept4(offer->socket, NULL, NULL, SOCKET_FLAGS);
        if (caller < 0)
            break;

        int memory = receive_memory(caller, offer->ticket.nonce);
        if (memory >= 0) {
            *out_handover = (dref_handover){memory, caller};
            return DREF_OK;
        }
        close(caller);
    }
    return dref_fail(err, DREF_UNAVAILABLE, "no shared memory came with the offer's nonce");
}

/* ---- The end that joins ---- */

static bool send_memory(int callee, int memory, const char *nonce)
{
    packet letter;
    packet_init(&letter);
    memcpy(letter.nonce, nonce, sizeof letter.nonce);

    struct cmsghdr *control = CMSG_FIRSTHDR(&letter.header);
    control->cmsg_level = SOL_SOCKET;
    control->cmsg_type = SCM_RIGHTS;
    control->cmsg_len = CMSG_LEN(sizeof memory);
    memcpy(CMSG_DATA(control), &memory, sizeof memory);
    return sendmsg(callee, &letter.header, MSG_NOSIGNAL) == DREF_TOKEN;
}

static dref_status hand_over(const dref_ring_ticket *ticket, int memory, int *out_socket,
                             dref_error *err)
{
    struct sockaddr_un address;
    socklen_t size = locate(ticket, &address);
    int callee = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    if (callee < 0 || connect(callee, (struct sockaddr *)&address, size) != 0 ||
        !send_memory(callee, memory, ticket->nonce))
        return give_up(callee, "hand shared memory over", err);

    *out_socket = callee;
    return DREF_OK;
}

/* A memfd counts as a file, and one that outgrows the limit on those raises SIGXFSZ. */
static dref_status check_file_limit(size_t size, dref_error *err)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || size <= limit.rlim_cur)
        return DREF_OK;
    return dref_fail(err, DREF_LIMIT_EXCEEDED,
                     "%zu bytes of shared memory exceed the limit on a file's size", size);
}

dref_status dref_ring_offer_leave(const dref_ring_ticket *ticket, const char *name, size_t size,
                                  dref_handover *out_handover, dref_error *err)
{
    DREF_TRY(check_file_limit(size, err));

    int memory = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0 || ftruncate(memory, (off_t)size) != 0 ||
        fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        return give_up(memory, "make shared memory", err);

    out_handover->memory = memory;
    dref_status status = hand_over(ticket, memory, &out_handover->socket, err);
    if (status != DREF_OK)
        close(memory);
    return status;
}
