#include "backends/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/map.h"

static bool fail(int error_number)
{
    errno = error_number;
    return false;
}

static bool read_all(int file, size_t limit, dref_bytes *contents)
{
    struct stat about;
    if (fstat(file, &about) != 0)
        return false;
    if (!S_ISREG(about.st_mode))
        return fail(EINVAL);

    size_t size = (size_t)about.st_size;
    if (size > limit)
        return fail(EFBIG);

    char *room = dref_bytes_extend(contents, size);
    if (!room)
        return fail(ENOMEM);

    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(file, room + done, size - done));
        if (count <= 0)
            return fail(count == 0 ? EIO : errno);
        done += (size_t)count;
    }
    return true;
}

bool dref_files_read(int folder, const char *name, size_t limit, dref_bytes *contents)
{
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;

    int failure = read_all(file, limit, contents) ? 0 : errno;
    close(file);
    return failure == 0 || fail(failure);
}

static bool write_all(int file, dref_view contents)
{
    for (size_t done = 0; done < contents.size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(file, contents.data + done, contents.size - done));
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool dref_files_write(int folder, const char *name, dref_view contents)
{
    int file = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return false;

    int failure = write_all(file, contents) ? 0 : errno;
    if (close(file) != 0 && failure == 0)
        failure = errno;
    return failure == 0 || fail(failure);
}

bool dref_files_remove(int folder, const char *name)
{
    int inner = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (inner < 0)
        return unlinkat(folder, name, 0) == 0;

    DIR *listing = fdopendir(inner);
    if (!listing) {
        close(inner);
        return fail(ENOMEM);
    }

    for (const struct dirent *item = readdir(listing); item; item = readdir(listing))
        unlinkat(inner, item->d_name, 0);
    closedir(listing);
    return unlinkat(folder, name, AT_REMOVEDIR) == 0;
}

uint64_t dref_files_identity(const char *path)
{
    char resolved[PATH_MAX];
    const char *file = realpath(path, resolved) ? resolved : path;

    struct stat about = {0};
    stat(file, &about);
    int64_t facts[] = {about.st_size, about.st_mtim.tv_sec, about.st_mtim.tv_nsec};
    return dref_hash(dref_hash(0, file, strlen(file)), facts, sizeof facts);
}
