#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"
#include "protocol/link.h"
#include "tests/unit/support.h"

static char folder[] = "/tmp/dref-link-XXXXXX";
static char url[64];
static const char *const path = url + sizeof "ipc://" - 1;
static sem_t woken;
static dref_listener *listener;
static dref_link *near;
static dref_link *far;
static dref_error err;

static void wake(void *context)
{
    sem_post(context);
}

static const dref_waker waker = {wake, &woken};

static void set_up(void)
{
    ck_assert(mkdtemp(folder));
    dref_text_format(url, sizeof url, "ipc://%s/socket", folder);
    sem_init(&woken, 0, 0);
}

static void tear_down(void)
{
    dref_link_destroy(near);
    dref_link_destroy(far);
    dref_listener_destroy(listener);
    ck_assert_msg(rmdir(folder) == 0, "the socket was left behind");
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

static void connect_both(void)
{
    if (!listener)
        ASSERT_OK(dref_listener_create(url, NULL, waker, &listener, &err));
    ASSERT_OK(dref_link_dial(url, NULL, waker, &near, &err));
    while (!(far = dref_listener_accept(listener, waker)))
        sem_wait(&woken);
}

static dref_status receive(dref_link *link, dref_message *out_message)
{
    for (dref_received received;; sem_wait(&woken)) {
        DREF_TRY(dref_link_receive(link, &received, &err));
        if (received.frame.size > 0) {
            *out_message = received.message;
            return DREF_OK;
        }
    }
}

static dref_message numbered(uint64_t number, size_t size)
{
    static char bytes[DREF_MAX_COMMAND];
    memset(bytes, (char)number, size);
    return (dref_message){.kind = DREF_MESSAGE_BATCH, .batch = {0, number, {bytes, size}}};
}

static size_t size_of_number(uint64_t number)
{
    return number % 100 == 0 ? DREF_MAX_COMMAND - number : number * 37 % 3000;
}

START_TEST(messages_of_all_sizes_arrive_whole_and_in_order)
{
    enum {
        COUNT = 2000
    };
    connect_both();
    for (uint64_t number = 0; number < COUNT; number++) {
        dref_message message = numbered(number, size_of_number(number));
        dref_link_send(near, &message);
    }
    ck_assert_msg(dref_link_backlog(near) > 10 << 20, "a link that nobody asks must read little");

    for (uint64_t number = 0; number < COUNT; number++) {
        dref_message message;
        dref_view expected = numbered(number, size_of_number(number)).batch.commands;
        ASSERT_OK(receive(far, &message));
        ck_assert_uint_eq(message.batch.sequence, number);
        ck_assert_uint_eq(message.batch.commands.size, expected.size);
        ck_assert(memcmp(message.batch.commands.data, expected.data, expected.size) == 0);
    }
}
END_TEST

START_TEST(a_lingering_message_leaves_by_itself)
{
    connect_both();
    for (uint64_t number = 0; number < 3; number++) {
        dref_message message = numbered(number, 1);
        dref_link_post(near, &message);
        dref_link_flush_soon(near);
        ASSERT_OK(receive(far, &message));
        ck_assert_uint_eq(message.batch.sequence, number);
    }
}
END_TEST

START_TEST(a_closed_link_fails_at_the_other_end_for_good)
{
    dref_message message;
    connect_both();
    dref_link_close(far);
    ASSERT_FAILS(receive(near, &message), DREF_UNAVAILABLE, "closed");

    message = numbered(1, 1000);
    dref_link_send(near, &message);
    ck_assert_uint_eq(dref_link_backlog(near), 0);
    ASSERT_FAILS(receive(near, &message), DREF_UNAVAILABLE, "closed");
}
END_TEST

START_TEST(dialling_says_what_is_wrong)
{
    dref_message message;
    ASSERT_FAILS(dref_link_dial("http://127.0.0.1:1", NULL, waker, &near, &err), DREF_UNSUPPORTED,
                 "ipc://");
    ASSERT_FAILS(dref_link_dial("ipc://", NULL, waker, &near, &err), DREF_INVALID_ARGUMENT, "107");
    ASSERT_OK(dref_link_dial(url, NULL, waker, &near, &err));
    ASSERT_FAILS(receive(near, &message), DREF_UNAVAILABLE, "nothing is listening");
}
END_TEST

START_TEST(more_callers_than_the_system_queues_all_get_through)
{
    dref_link *callers[200];
    dref_message message = numbered(1, 1);
    ASSERT_OK(dref_listener_create(url, NULL, waker, &listener, &err));
    for (size_t i = 0; i < DREF_COUNT(callers); i++) {
        ASSERT_OK(dref_link_dial(url, NULL, waker, &callers[i], &err));
        dref_link_send(callers[i], &message);
    }

    for (size_t i = 0; i < DREF_COUNT(callers); i++) {
        dref_link *accepted;
        while (!(accepted = dref_listener_accept(listener, waker)))
            sem_wait(&woken);
        ASSERT_OK(receive(accepted, &message));
        dref_link_destroy(accepted);
    }
    for (size_t i = 0; i < DREF_COUNT(callers); i++)
        dref_link_destroy(callers[i]);
}
END_TEST

START_TEST(a_socket_is_private_and_has_one_listener)
{
    struct stat file;
    dref_listener *second;
    ASSERT_OK(dref_listener_create(url, NULL, waker, &listener, &err));
    ASSERT_FAILS(dref_listener_create(url, NULL, waker, &second, &err), DREF_UNAVAILABLE,
                 "another process");

    ck_assert_int_eq(stat(path, &file), 0);
    ck_assert_uint_eq(file.st_mode & 0777, 0660);
}
END_TEST

START_TEST(listening_never_deletes_a_file)
{
    fclose(fopen(path, "w"));
    ASSERT_FAILS(dref_listener_create(url, NULL, waker, &listener, &err), DREF_INVALID_ARGUMENT,
                 "not a socket");
    ck_assert_int_eq(unlink(path), 0);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("link", &tests);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, messages_of_all_sizes_arrive_whole_and_in_order);
    tcase_add_test(tests, a_lingering_message_leaves_by_itself);
    tcase_add_test(tests, a_closed_link_fails_at_the_other_end_for_good);
    tcase_add_test(tests, dialling_says_what_is_wrong);
    tcase_add_test(tests, more_callers_than_the_system_queues_all_get_through);
    tcase_add_test(tests, a_socket_is_private_and_has_one_listener);
    tcase_add_test(tests, listening_never_deletes_a_file);
    return suite;
}
