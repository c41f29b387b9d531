/* Each end counts the bytes that it has written and read, and publishes copies of the counts. It
 * never reads its own copies back, and checks the other end's before using them.
 *
 * A sleeper publishes its wishes and then looks at the counts; the other end publishes a count and
 * then looks at the wishes. Both are sequentially consistent, so one of them sees the other. */
#include "protocol/ring.h"

#include <errno.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/memory.h"

enum {
    APART = 128, /* processors fetch cache lines in pairs */
    MAPPED = DREF_RING_HEAD + 4 * DREF_RING_CAPACITY,
    WISH_BYTES = 1,
    WISH_ROOM = 2,
    OFFERING_END = 0,
    JOINING_END = 1,
};

typedef struct counters {
    alignas(APART) _Atomic uint64_t written;
    alignas(APART) _Atomic uint64_t read;
    alignas(APART) _Atomic uint32_t wishes;
} counters;

struct dref_ring {
    char *mapping;
    counters *ours;
    counters *theirs;
    char *outgoing;
    const char *incoming;
    int doorbell;

    uint64_t written;
    uint64_t flushed;
    uint64_t read;
    uint64_t their_read; /* as last seen */
    bool lacks_room;
    const char *failure;
};

/* ---- Lifetime ---- */

static bool map_at(char *address, size_t size, int memory, off_t offset)
{
    return mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memory, offset) !=
           MAP_FAILED;
}

static char *bytes_of(const dref_ring *ring, int end)
{
    return ring->mapping + DREF_RING_HEAD + end * 2 * DREF_RING_CAPACITY;
}

/* Each direction is mapped twice in a row, so that bytes which wrap around are still adjacent. */
static dref_status map(dref_ring *ring, int memory, dref_error *err)
{
    DREF_TRY(dref_handover_check(memory, DREF_RING_MEMORY, err));

    char *mapping = mmap(NULL, MAPPED, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return dref_fail_errno(err, errno, "cannot map a ring");
    ring->mapping = mapping;

    bool mapped = map_at(mapping, DREF_RING_HEAD, memory, 0);
    for (int end = 0; end < 2 && mapped; end++) {
        char *bytes = bytes_of(ring, end);
        off_t offset = DREF_RING_HEAD + end * DREF_RING_CAPACITY;
        mapped = map_at(bytes, DREF_RING_CAPACITY, memory, offset) &&
                 map_at(bytes + DREF_RING_CAPACITY, DREF_RING_CAPACITY, memory, offset);
    }
    return mapped ? DREF_OK : dref_fail_errno(err, errno, "cannot map a ring");
}

dref_status dref_ring_create(int memory, int doorbell, int end, dref_ring **out_ring,
                             dref_error *err)
{
    *out_ring = NULL;
    dref_ring *ring = dref_calloc(1, sizeof *ring);
    if (!ring) {
        close(doorbell);
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a ring");
    }

    ring->doorbell = doorbell;
    dref_status status = map(ring, memory, err);
    if (status != DREF_OK) {
        dref_ring_destroy(ring);
        return status;
    }

    ring->ours = (counters *)ring->mapping + end;
    ring->theirs = (counters *)ring->mapping + !end;
    ring->outgoing = bytes_of(ring, end);
    ring->incoming = bytes_of(ring, !end);
    *out_ring = ring;
    return DREF_OK;
}

int dref_ring_far_pid(const dref_ring *ring)
{
    struct ucred far = {0};
    getsockopt(ring->doorbell, SOL_SOCKET, SO_PEERCRED, &far, &(socklen_t){sizeof far});
    return far.pid;
}

static dref_status create_from(dref_handover handover, int end, dref_ring **out_ring,
                               dref_error *err)
{
    dref_status status = dref_ring_create(handover.memory, handover.socket, end, out_ring, err);
    close(handover.memory);
    return status;
}

dref_status dref_ring_join(const dref_ring_ticket *ticket, dref_ring **out_ring, dref_error *err)
{
    *out_ring = NULL;
    dref_handover handover;
    DREF_TRY(dref_ring_offer_leave(ticket, "dref-ring", DREF_RING_MEMORY, &handover, err));
    return create_from(handover, JOINING_END, out_ring, err);
}

dref_status dref_ring_accept(const dref_ring_offer *offer, dref_ring **out_ring, dref_error *err)
{
    *out_ring = NULL;
    dref_handover handover;
    DREF_TRY(dref_ring_offer_take(offer, &handover, err));
    return create_from(handover, OFFERING_END, out_ring, err);
}

void dref_ring_close(dref_ring *ring)
{
    if (!ring->failure)
        ring->failure = "the connection was closed";
    shutdown(ring->doorbell, SHUT_RDWR);
}

void dref_ring_destroy(dref_ring *ring)
{
    if (!ring)
        return;

    if (ring->mapping)
        munmap(ring->mapping, MAPPED);
    close(ring->doorbell);
    dref_dealloc(ring);
}

/* ---- Bytes ---- */

static dref_status report(const dref_ring *ring, dref_error *err)
{
    return dref_fail(err, DREF_UNAVAILABLE, "%s", ring->failure);
}

static dref_status refuse_count(dref_ring *ring, dref_error *err)
{
    ring->failure = "the counts in shared memory are impossible";
    dref_ring_close(ring);
    return report(ring, err);
}

/* A doorbell that is full has been rung already, and one that is broken shows at the next poll. */
static void grant(dref_ring *ring, uint32_t wish)
{
    if ((atomic_load(&ring->theirs->wishes) & wish) && atomic_exchange(&ring->theirs->wishes, 0))
        send(ring->doorbell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

static size_t room(const dref_ring *ring)
{
    return DREF_RING_CAPACITY - (ring->written - ring->their_read);
}

dref_status dref_ring_reserve(dref_ring *ring, size_t size, char **out_room, dref_error *err)
{
    *out_room = NULL;
    if (ring->failure)
        return report(ring, err);

    if (room(ring) < size) {
        uint64_t their_read = atomic_load(&ring->theirs->read);
        if (their_read < ring->their_read || their_read > ring->flushed)
            return refuse_count(ring, err);
        ring->their_read = their_read;
    }

    ring->lacks_room = room(ring) < size;
    if (!ring->lacks_room)
        *out_room = ring->outgoing + ring->written % DREF_RING_CAPACITY;
    return DREF_OK;
}

void dref_ring_commit(dref_ring *ring, size_t size)
{
    ring->written += size;
}

void dref_ring_flush(dref_ring *ring)
{
    if (ring->flushed == ring->written)
        return;

    ring->flushed = ring->written;
    atomic_store(&ring->ours->written, ring->written);
    grant(ring, WISH_BYTES);
}

dref_status dref_ring_write(dref_ring *ring, dref_view bytes, size_t *out_count, dref_error *err)
{
    *out_count = 0;
    char *whole;
    DREF_TRY(dref_ring_reserve(ring, bytes.size, &whole, err));

    *out_count = DREF_MIN_OF(bytes.size, room(ring));
    memcpy(ring->outgoing + ring->written % DREF_RING_CAPACITY, bytes.data, *out_count);
    dref_ring_commit(ring, *out_count);
    dref_ring_flush(ring);
    return DREF_OK;
}

dref_status dref_ring_peek(dref_ring *ring, dref_view *out_bytes, dref_error *err)
{
    *out_bytes = (dref_view){0};
    uint64_t unread = atomic_load(&ring->theirs->written) - ring->read;
    if (unread > DREF_RING_CAPACITY)
        return refuse_count(ring, err);
    if (unread == 0 && ring->failure)
        return report(ring, err);

    *out_bytes = (dref_view){ring->incoming + ring->read % DREF_RING_CAPACITY, unread};
    return DREF_OK;
}

void dref_ring_consume(dref_ring *ring, size_t size)
{
    ring->read += size;
    atomic_store(&ring->ours->read, ring->read);
    grant(ring, WISH_ROOM);
}

char *dref_ring_annex(const dref_ring *ring)
{
    return ring->mapping + DREF_RING_HEAD - DREF_RING_ANNEX;
}

/* ---- Sleeping ---- */

int dref_ring_arm(dref_ring *ring)
{
    atomic_store(&ring->ours->wishes, WISH_BYTES | (ring->lacks_room ? WISH_ROOM : 0));
    return dref_ring_doorbell(ring);
}

int dref_ring_doorbell(const dref_ring *ring)
{
    return ring->failure ? -1 : ring->doorbell;
}

void dref_ring_disarm(dref_ring *ring, bool rung)
{
    atomic_store(&ring->ours->wishes, 0);
    if (!rung)
        return;

    char chimes[64];
    ssize_t count = recv(ring->doorbell, chimes, sizeof chimes, MSG_DONTWAIT);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        dref_ring_close(ring);
}
