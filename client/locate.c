#include "client/locate.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/config.h"

#define SYSTEM_CONTROLLER "ipc:///run/dref/controller.sock"
#define EXPECTED_FILE "expected"

dref_status dref_locate_user_folder(bool create, char out_folder[PATH_MAX], dref_error *err)
{
    const char *runtime = dref_config_text("XDG_RUNTIME_DIR");
    struct stat facts;

    /* After `su`, the variable still names the last user's folder. */
    if (runtime && runtime[0] == '/' && stat(runtime, &facts) == 0 && facts.st_uid == geteuid())
        snprintf(out_folder, PATH_MAX, "%s/dref", runtime);
    else
        snprintf(out_folder, PATH_MAX, "/tmp/dref-%u", (unsigned)geteuid());

    if (create && mkdir(out_folder, S_IRWXU) != 0 && errno != EEXIST)
        return dref_fail_errno(err, errno, "cannot make the folder %s", out_folder);
    if (lstat(out_folder, &facts) != 0)
        return dref_fail_errno(err, errno, "cannot find the folder %s", out_folder);

    /* Anyone can make a name in /tmp first, and would then be sent this user's tensors. */
    if (!S_ISDIR(facts.st_mode) || facts.st_uid != geteuid() ||
        (facts.st_mode & (S_IRWXG | S_IRWXO)) != 0)
        return dref_fail(err, DREF_PERMISSION_DENIED,
                         "%s must be a folder of user %u with mode 700, but has owner %u and mode "
                         "%o; remove it, or set XDG_RUNTIME_DIR",
                         out_folder, (unsigned)geteuid(), (unsigned)facts.st_uid,
                         (unsigned)(facts.st_mode & ACCESSPERMS));
    return DREF_OK;
}

bool dref_locate_supervisor(const char *folder, pid_t *out_pid)
{
    char path[PATH_MAX + sizeof DREF_LOCK_FILE];
    snprintf(path, sizeof path, "%s/" DREF_LOCK_FILE, folder);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;

    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    bool held = fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(fd);

    *out_pid = lock.l_pid;
    return held;
}

dref_status dref_locate_controller(const char *given, char *url, size_t capacity, dref_error *err)
{
    if (!given)
        given = dref_config_text("DREF_CONTROLLER");

    const char *moved = dref_config_text("DREF_SYSTEM_CONTROLLER");
    char folder[PATH_MAX];
    pid_t supervisor;
    int length;
    if (given)
        length = snprintf(url, capacity, "%s", given);
    else if (dref_locate_user_folder(false, folder, NULL) == DREF_OK &&
             dref_locate_supervisor(folder, &supervisor))
        length = snprintf(url, capacity, "ipc://%s/" DREF_SOCKET_FILE, folder);
    else
        length = snprintf(url, capacity, "%s", moved ? moved : SYSTEM_CONTROLLER);

    if (length < 0 || (size_t)length >= capacity)
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "the controller's URL is %d bytes long; the limit is %zu", length,
                         capacity - 1);
    return DREF_OK;
}

void dref_locate_expect(const char *folder, bool expected)
{
    char path[PATH_MAX + sizeof EXPECTED_FILE];
    snprintf(path, sizeof path, "%s/" EXPECTED_FILE, folder);
    if (!expected) {
        unlink(path);
        return;
    }

    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (fd >= 0)
        close(fd);
}

void dref_locate_explain(const char *given, dref_error *err)
{
    char folder[PATH_MAX];
    pid_t supervisor;
    if (!err || given || dref_config_text("DREF_CONTROLLER") ||
        dref_locate_user_folder(false, folder, NULL) != DREF_OK ||
        dref_locate_supervisor(folder, &supervisor))
        return;

    char path[PATH_MAX + sizeof EXPECTED_FILE];
    snprintf(path, sizeof path, "%s/" EXPECTED_FILE, folder);
    if (access(path, F_OK) == 0)
        dref_error_set(err, err->code,
                       "%s; your 'dref up' cluster has ended, and its log is %s/" DREF_LOG_FILE,
                       err->message, folder);
}
