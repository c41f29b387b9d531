#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/text.h"
#include "tests/unit/support.h"
#include "worker/peer_socket.h"

static dref_error err;
static char folder[] = "/tmp/dref-test-XXXXXX";
static char url[DREF_MAX_URL + 1];

static void ignore(void *context)
{
    (void)context;
}

static void enter_folder(void)
{
    ck_assert(mkdtemp(folder) && chdir(folder) == 0);
    setenv("XDG_RUNTIME_DIR", folder, true);
}

static dref_listener *listen_beside(const char *controller_url)
{
    dref_listener *listener;
    ASSERT_OK(dref_peer_socket_listen(&(dref_peer_site){.controller_url = controller_url},
                                      (dref_waker){ignore, NULL}, &listener, url, &err));
    return listener;
}

static void expect_socket_in(const char *place)
{
    char start[DREF_MAX_URL];
    dref_text_format(start, sizeof start, "ipc://%s/dref-peer-%d-", place, (int)getpid());
    ck_assert_msg(strncmp(url, start, strlen(start)) == 0, "%s is not in %s", url, place);
    ck_assert_int_eq(access(url + strlen("ipc://"), F_OK), 0);
}

static int bind_socket(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    dref_text_format(address.sun_path, sizeof address.sun_path, "%s", name);
    int bound = socket(AF_UNIX, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(bound, (struct sockaddr *)&address, sizeof address), 0);
    return bound;
}

static pid_t ended_process(void)
{
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    ck_assert_int_eq(waitpid(child, NULL, 0), child);
    return child;
}

START_TEST(the_socket_has_an_absolute_path_beside_the_controllers)
{
    enter_folder();
    dref_listener *listener = listen_beside("ipc://controller");
    expect_socket_in(folder);
    dref_listener_destroy(listener);
    ck_assert_int_eq(rmdir(folder), 0);
}

START_TEST(an_unusable_folder_gives_way_to_a_private_one)
{
    enter_folder();
    char deep[80] = {0};
    memset(deep, 'd', sizeof deep - 1);
    ck_assert_int_eq(mkdir(deep, S_IRWXU), 0);

    char controller[DREF_MAX_URL];
    char private[DREF_MAX_URL];
    dref_text_format(controller, sizeof controller, "ipc://%s/c", _i ? deep : "missing");
    dref_text_format(private, sizeof private, "%s/dref-peers-%u", folder, (unsigned)geteuid());
    dref_listener *listener = listen_beside(controller);
    expect_socket_in(private);

    struct stat file;
    ck_assert(stat(private, &file) == 0 && (file.st_mode & ACCESSPERMS) == S_IRWXU);
    dref_listener_destroy(listener);
    ck_assert(rmdir(private) == 0 && rmdir(deep) == 0 && rmdir(folder) == 0);
}

START_TEST(only_the_dead_sockets_of_ended_workers_are_swept)
{
    enter_folder();
    int ended = ended_process();
    char dead[64];
    char kept[4][64] = {"another-socket"};
    dref_text_format(dead, sizeof dead, "dref-peer-%d-dead", ended);
    dref_text_format(kept[1], sizeof kept[1], "dref-peer-%d-listening", ended);
    dref_text_format(kept[2], sizeof kept[2], "dref-peer-%d-starting", (int)getppid());
    dref_text_format(kept[3], sizeof kept[3], "dref-peer-%d-file", ended);

    close(bind_socket(dead));
    close(bind_socket(kept[0]));
    ck_assert_int_eq(listen(bind_socket(kept[1]), 1), 0);
    bind_socket(kept[2]);
    close(creat(kept[3], S_IRWXU));

    dref_listener_destroy(listen_beside("ipc://controller"));
    for (size_t i = 0; i < DREF_COUNT(kept); i++)
        ck_assert_int_eq(unlink(kept[i]), 0);
    ck_assert_int_eq(rmdir(folder), 0);
}

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("peer socket", &tests);
    tcase_add_test(tests, the_socket_has_an_absolute_path_beside_the_controllers);
    tcase_add_loop_test(tests, an_unusable_folder_gives_way_to_a_private_one, 0, 2);
    tcase_add_test(tests, only_the_dead_sockets_of_ended_workers_are_swept);
    return suite;
}
