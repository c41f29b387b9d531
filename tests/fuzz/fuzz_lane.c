/* A lane whose far end may do anything to the memory and the doorbell. Until that has told a lie,
 * the bytes must arrive as they were sent; afterwards the lane may fail, but stays in bounds.
 *
 * An input is a list of steps, each a byte for the act and four for its number. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/lane.h"
#include "tests/fuzz/target.h"

enum {
    STEP = 5,
    MOST_STEPS = 64,
    LARGEST = 2 * DREF_RING_CAPACITY, /* of a read or a write */
    PERIOD = 251,                     /* of the bytes that are sent */
    COUNTS = 6,                       /* at the start of the memory, this far apart: */
    APART = 128,
};

typedef enum act {
    SEND,
    RECEIVE,
    AWAIT,
    WATCH,
    ANSWER,
    FAR_SEND,
    FAR_RECEIVE,
    FAR_RING,
    FAR_SHIFT_COUNT, /* the lies start here */
    FAR_SCRIBBLE,
    FAR_HANG_UP,
    ACTS,
} act;

typedef struct stage {
    dref_lane lane;
    dref_ring *far;
    uint64_t sent, received, far_sent, far_received;
    bool has_lied;
    bool has_failed;
} stage;

static char pattern[LARGEST + PERIOD];
static char room[LARGEST];

static void note(stage *s, dref_status status)
{
    REQUIRE(status == DREF_OK || s->has_lied);
    s->has_failed |= status != DREF_OK;
}

static void check(const stage *s, dref_view bytes, uint64_t *position)
{
    REQUIRE(s->has_lied || memcmp(bytes.data, pattern + *position % PERIOD, bytes.size) == 0);
    *position += bytes.size;
}

static void receive(stage *s, size_t size)
{
    size_t count;
    note(s, dref_lane_read(&s->lane, room, size, &count, NULL));
    REQUIRE(count <= size && count <= DREF_RING_CAPACITY);
    REQUIRE(s->has_lied || count == DREF_MIN_OF(size, s->far_sent - s->received));
    check(s, (dref_view){room, count}, &s->received);
}

static void far_receive(stage *s, size_t size)
{
    dref_view bytes;
    note(s, dref_ring_peek(s->far, &bytes, NULL));
    bytes.size = DREF_MIN_OF(bytes.size, size);
    if (bytes.size > 0) {
        check(s, bytes, &s->far_received);
        dref_ring_consume(s->far, bytes.size);
    }
}

static void play(stage *s, act what, uint32_t number)
{
    uint8_t *memory = (uint8_t *)dref_ring_annex(s->far) + DREF_RING_ANNEX - DREF_RING_HEAD;
    size_t size = number % LARGEST;
    size_t count;
    s->has_lied |= what >= FAR_SHIFT_COUNT;

    switch (what) {
    case SEND:
        dref_bytes_append(&s->lane.frames, pattern + s->sent % PERIOD, size);
        s->sent += size;
        note(s, dref_lane_flush(&s->lane, NULL));
        break;
    case RECEIVE:
        receive(s, size);
        break;
    case AWAIT:
        dref_lane_await(&s->lane);
        break;
    case WATCH:
        dref_lane_watch(&s->lane);
        break;
    case ANSWER:
        note(s, dref_lane_answer(&s->lane, NULL));
        break;
    case FAR_SEND:
        note(s, dref_ring_write(s->far, (dref_view){pattern + s->far_sent % PERIOD, size}, &count,
                                NULL));
        s->far_sent += count;
        break;
    case FAR_RECEIVE:
        far_receive(s, size);
        break;
    case FAR_RING:
        send(dref_ring_doorbell(s->far), pattern, 1 + number % PERIOD, MSG_DONTWAIT | MSG_NOSIGNAL);
        break;
    case FAR_SHIFT_COUNT:
        *(uint64_t *)(memory + (size_t)(number % COUNTS) * APART) += (int32_t)number / COUNTS;
        break;
    case FAR_SCRIBBLE:
        memory[number % DREF_RING_HEAD] ^= (uint8_t)(number >> 24);
        break;
    default:
        dref_ring_close(s->far);
    }
}

static void set_up(stage *s)
{
    if (!pattern[1]) {
        for (size_t i = 0; i < sizeof pattern; i++)
            pattern[i] = (char)(i % PERIOD);
    }

    int ends[2];
    int memory = memfd_create("fuzz", MFD_ALLOW_SEALING);
    REQUIRE(ftruncate(memory, DREF_RING_MEMORY) == 0);
    REQUIRE(fcntl(memory, F_ADD_SEALS, F_SEAL_SHRINK) == 0);
    REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) == 0);
    REQUIRE(dref_ring_create(memory, ends[0], 0, &s->lane.ring, NULL) == DREF_OK);
    REQUIRE(dref_ring_create(memory, ends[1], 1, &s->far, NULL) == DREF_OK);
    close(memory);
    s->lane.stage = DREF_LANE_ENTERED;
}

/* What is still to be sent must leave as the far end reads, with no more than the doorbell. */
static void require_progress(stage *s)
{
    while (s->far_received < s->sent) {
        uint64_t before = s->far_received;
        char chime;
        if (recv(dref_ring_doorbell(s->lane.ring), &chime, 1, MSG_PEEK | MSG_DONTWAIT) > 0)
            play(s, ANSWER, 0);
        far_receive(s, LARGEST);
        REQUIRE(s->far_received > before);
    }
}

bool fuzz_run(dref_view input)
{
    stage s = {0};
    set_up(&s);

    for (size_t i = 0; i < input.size / STEP && i < MOST_STEPS; i++) {
        uint32_t number;
        memcpy(&number, input.data + i * STEP + 1, sizeof number);
        play(&s, (uint8_t)input.data[i * STEP] % ACTS, number);
        REQUIRE(s.lane.sent <= s.lane.flushed && s.lane.flushed <= s.lane.frames.size);
    }
    if (!s.has_lied)
        require_progress(&s);

    dref_lane_fini(&s.lane);
    dref_ring_destroy(s.far);
    return !s.has_failed;
}

void fuzz_make_seeds(fuzz_sink *take)
{
    static const uint32_t sizes[] = {1, 1000, DREF_RING_CAPACITY - 1, DREF_RING_CAPACITY + 1};
    static const char acts[] = {AWAIT, FAR_SEND,    ANSWER, RECEIVE,  SEND,     WATCH,
                                SEND,  FAR_RECEIVE, SEND,   FAR_RING, FAR_SEND, RECEIVE};

    for (size_t i = 0; i < DREF_COUNT(sizes); i++) {
        char seed[sizeof acts * STEP];
        for (size_t j = 0; j < sizeof acts; j++) {
            seed[j * STEP] = acts[j];
            memcpy(seed + j * STEP + 1, &sizes[i], sizeof sizes[i]);
        }
        take((dref_view){seed, sizeof seed});
    }
}
