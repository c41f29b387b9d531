#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "protocol/ring.h"
#include "tests/unit/support.h"

/* Where end 1's counts lie in the memory, as docs/collectives.md has it. */
enum {
    WRITTEN_BY_END_1 = 384,
    READ_BY_END_1 = 512,
};

static dref_error err;
static dref_ring *near;
static dref_ring *far;

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    ck_assert_ptr_nonnull(folder);
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static void meet(void)
{
    dref_ring_offer offer;
    ASSERT_OK(dref_ring_offer_init(&offer, &err));
    ASSERT_OK(dref_ring_join(&offer.ticket, &far, &err));
    ASSERT_OK(dref_ring_accept(&offer, &near, &err));
    dref_ring_offer_fini(&offer);
}

static void part(void)
{
    dref_ring_destroy(near);
    dref_ring_destroy(far);
    near = far = NULL;
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

static void say(dref_ring *ring, const char *text)
{
    char *room;
    ASSERT_OK(dref_ring_reserve(ring, strlen(text) + 1, &room, &err));
    ck_assert_ptr_nonnull(room);
    memcpy(room, text, strlen(text) + 1);
    dref_ring_commit(ring, strlen(text) + 1);
    dref_ring_flush(ring);
}

static void expect(dref_ring *ring, const char *text)
{
    dref_view bytes;
    ASSERT_OK(dref_ring_peek(ring, &bytes, &err));
    ck_assert_uint_eq(bytes.size, strlen(text) + 1);
    ck_assert_str_eq(bytes.data, text);
    dref_ring_consume(ring, bytes.size);
}

static bool has_rung(int doorbell)
{
    return poll(&(struct pollfd){.fd = doorbell, .events = POLLIN}, 1, 0) == 1;
}

static int make_memory(off_t size, int seals)
{
    int memory = memfd_create("test", MFD_ALLOW_SEALING);
    ck_assert(memory >= 0 && ftruncate(memory, size) == 0);
    ck_assert_int_eq(fcntl(memory, F_ADD_SEALS, seals), 0);
    return memory;
}

/* Makes `near` as end 0, with nothing at the other end. */
static dref_status create_alone(int memory)
{
    return dref_ring_create(memory, socket(AF_UNIX, SOCK_SEQPACKET, 0), 0, &near, &err);
}

START_TEST(bytes_go_both_ways_and_no_descriptor_is_left)
{
    int descriptors = count_descriptors();
    meet();
    say(near, "there");
    say(far, "and back");
    expect(far, "there");
    expect(near, "and back");
    part();
    ck_assert_int_eq(count_descriptors(), descriptors);
}

START_TEST(nothing_shows_before_a_flush)
{
    meet();
    char *room;
    ASSERT_OK(dref_ring_reserve(near, 8, &room, &err));
    dref_ring_commit(near, 8);

    dref_view bytes;
    ASSERT_OK(dref_ring_peek(far, &bytes, &err));
    ck_assert_uint_eq(bytes.size, 0);
    dref_ring_flush(near);
    ASSERT_OK(dref_ring_peek(far, &bytes, &err));
    ck_assert_uint_eq(bytes.size, 8);
    part();
}

START_TEST(the_doorbell_rings_only_for_what_a_sleeper_lacks)
{
    meet();
    say(far, "unasked");
    int doorbell = dref_ring_arm(near);
    ck_assert(!has_rung(doorbell));
    expect(near, "unasked");

    say(near, "room is not lacking");
    expect(far, "room is not lacking");
    ck_assert(!has_rung(doorbell));
    say(far, "asked");
    ck_assert(has_rung(doorbell));
    dref_ring_disarm(near, true);
    ck_assert(!has_rung(doorbell));

    char *room;
    say(near, "in the way");
    ASSERT_OK(dref_ring_reserve(near, DREF_RING_CAPACITY, &room, &err));
    ck_assert_ptr_null(room);
    dref_ring_arm(near);
    expect(far, "in the way");
    ck_assert(has_rung(doorbell));
    ASSERT_OK(dref_ring_reserve(near, DREF_RING_CAPACITY, &room, &err));
    ck_assert_ptr_nonnull(room);
    part();
}

START_TEST(last_words_outlive_their_sender)
{
    meet();
    say(far, "goodbye");
    dref_ring_destroy(far);
    far = NULL;

    ck_assert(has_rung(dref_ring_arm(near)));
    dref_ring_disarm(near, true);
    expect(near, "goodbye");

    dref_view bytes;
    char *room;
    ASSERT_FAILS(dref_ring_peek(near, &bytes, &err), DREF_UNAVAILABLE, "closed");
    ASSERT_FAILS(dref_ring_reserve(near, 1, &room, &err), DREF_UNAVAILABLE, "closed");
    ck_assert_int_eq(dref_ring_arm(near), -1);
    part();
}

/* ---- A stream, with both ends sleeping whenever they can: a lost wake-up would hang it ---- */

static size_t stream_size(void)
{
    return (size_t)dref_test_scale(8, 128) << 20;
}

static char byte_at(size_t position)
{
    return (char)(position % 251);
}

static void idle(dref_ring *ring, int *doorbell)
{
    if (*doorbell < 0) {
        *doorbell = dref_ring_arm(ring);
        return;
    }

    poll(&(struct pollfd){.fd = *doorbell, .events = POLLIN}, 1, -1);
    dref_ring_disarm(ring, true);
    *doorbell = -1;
}

static void *write_stream(void *ring)
{
    uint64_t random = dref_test_seed();
    int doorbell = -1;

    for (size_t done = 0, total = stream_size(); done < total;) {
        size_t size = 1 + dref_test_random(&random) % (DREF_RING_CAPACITY >> done % 12);
        size = DREF_MIN_OF(size, total - done);

        char *room;
        while (dref_ring_reserve(ring, size, &room, NULL) == DREF_OK && !room)
            idle(ring, &doorbell);
        ck_assert_ptr_nonnull(room);

        for (size_t i = 0; i < size; i++)
            room[i] = byte_at(done++);
        dref_ring_commit(ring, size);
        dref_ring_flush(ring);
        doorbell = -1;
    }
    return NULL;
}

START_TEST(a_long_stream_arrives_whole)
{
    meet();
    pthread_t writer;
    ck_assert_int_eq(pthread_create(&writer, NULL, write_stream, far), 0);

    size_t wrong = 0;
    int doorbell = -1;
    for (size_t done = 0, total = stream_size(); done < total;) {
        dref_view bytes;
        while (dref_ring_peek(near, &bytes, NULL) == DREF_OK && bytes.size == 0)
            idle(near, &doorbell);
        ck_assert_uint_gt(bytes.size, 0);

        for (size_t i = 0; i < bytes.size; i++)
            wrong += bytes.data[i] != byte_at(done++);
        dref_ring_consume(near, bytes.size);
        doorbell = -1;
    }

    pthread_join(writer, NULL);
    ck_assert_uint_eq(wrong, 0);
    part();
}

/* ---- An end that misbehaves ---- */

START_TEST(only_the_nonce_is_accepted)
{
    int descriptors = count_descriptors();
    dref_ring_offer offer;
    ASSERT_OK(dref_ring_offer_init(&offer, &err));
    ASSERT_FAILS(dref_ring_accept(&offer, &near, &err), DREF_UNAVAILABLE, "nonce");

    dref_ring *stranger;
    dref_ring_ticket wrong = offer.ticket;
    wrong.nonce[DREF_TOKEN - 1] ^= 1;
    ASSERT_OK(dref_ring_join(&wrong, &stranger, &err));
    say(stranger, "wrong");
    ASSERT_OK(dref_ring_join(&offer.ticket, &far, &err));
    say(far, "right");

    ASSERT_OK(dref_ring_accept(&offer, &near, &err));
    expect(near, "right");
    dref_ring_offer_fini(&offer);
    dref_ring_destroy(stranger);
    part();
    ck_assert_int_eq(count_descriptors(), descriptors);
}

START_TEST(an_offer_that_is_not_here_cannot_be_joined)
{
    dref_ring_offer offer;
    ASSERT_OK(dref_ring_offer_init(&offer, &err));
    dref_ring_ticket ticket = offer.ticket;
    dref_ring_offer_fini(&offer);

    ck_assert_int_ne(dref_ring_join(&ticket, &far, &err), DREF_OK);
    ck_assert_ptr_null(far);
    ck_assert_ptr_nonnull(strstr(err.message, "cannot hand shared memory over"));
}

START_TEST(memory_that_could_fault_is_refused)
{
    int descriptors = count_descriptors();
    int unsafe[] = {
        make_memory(DREF_RING_MEMORY, F_SEAL_GROW),
        make_memory(DREF_RING_MEMORY / 2, F_SEAL_SHRINK),
        open("/dev/null", O_RDWR),
    };

    for (size_t i = 0; i < DREF_COUNT(unsafe); i++) {
        ASSERT_FAILS(create_alone(unsafe[i]), DREF_INVALID_ARGUMENT, "sealed memory");
        close(unsafe[i]);
    }
    part();
    ck_assert_int_eq(count_descriptors(), descriptors);
}

START_TEST(impossible_counts_break_the_ring)
{
    static const uint64_t counts[] = {DREF_RING_CAPACITY + 1, UINT64_MAX};
    const uint64_t *count = &counts[_i % 2];
    bool of_reading = _i >= 2;

    int memory = make_memory(DREF_RING_MEMORY, F_SEAL_SHRINK);
    ASSERT_OK(create_alone(memory));
    say(near, "some");
    off_t place = of_reading ? READ_BY_END_1 : WRITTEN_BY_END_1;
    ck_assert_int_eq(pwrite(memory, count, sizeof *count, place), sizeof *count);

    char *room;
    dref_view bytes;
    if (of_reading)
        ASSERT_FAILS(dref_ring_reserve(near, DREF_RING_CAPACITY, &room, &err), DREF_UNAVAILABLE,
                     "impossible");
    ASSERT_FAILS(dref_ring_peek(near, &bytes, &err), DREF_UNAVAILABLE, "impossible");
    ASSERT_FAILS(dref_ring_reserve(near, 1, &room, &err), DREF_UNAVAILABLE, "impossible");
    close(memory);
    part();
}

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("ring", &tests);
    tcase_add_test(tests, bytes_go_both_ways_and_no_descriptor_is_left);
    tcase_add_test(tests, nothing_shows_before_a_flush);
    tcase_add_test(tests, the_doorbell_rings_only_for_what_a_sleeper_lacks);
    tcase_add_test(tests, last_words_outlive_their_sender);
    tcase_add_test(tests, a_long_stream_arrives_whole);
    tcase_add_test(tests, only_the_nonce_is_accepted);
    tcase_add_test(tests, an_offer_that_is_not_here_cannot_be_joined);
    tcase_add_test(tests, memory_that_could_fault_is_refused);
    tcase_add_loop_test(tests, impossible_counts_break_the_ring, 0, 4);
    return suite;
}
