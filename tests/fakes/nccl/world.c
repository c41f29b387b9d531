#include "tests/fakes/nccl/world.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/status.h"
#include "tests/fakes/hooks.h"

#define SIGNATURE "an id of the stand-in"

typedef struct address {
    char signature[sizeof SIGNATURE];
    pid_t pid;
    int descriptor;
    dev_t device; /* with the inode, it tells the memfd from a later file under that descriptor */
    ino_t inode;
} address;

bool fake_world_make(ncclUniqueId *out_id)
{
    int descriptor = memfd_create("fake-nccl", MFD_CLOEXEC);
    if (descriptor < 0)
        return false;

    struct stat file;
    if (ftruncate(descriptor, sizeof(fake_world)) != 0 || fstat(descriptor, &file) != 0) {
        close(descriptor);
        return false;
    }

    memset(out_id, 0, sizeof *out_id);
    address made = {SIGNATURE, getpid(), descriptor, file.st_dev, file.st_ino};
    memcpy(out_id, &made, sizeof made);
    return true;
}

static address address_of(const ncclUniqueId *id)
{
    address given;
    memcpy(&given, id, sizeof given);
    if (memcmp(given.signature, SIGNATURE, sizeof SIGNATURE) != 0)
        fake_misuse("a communicator's id did not come from ncclGetUniqueId");
    return given;
}

static bool is_at(const address *given, const struct stat *file)
{
    return file->st_dev == given->device && file->st_ino == given->inode;
}

fake_world *fake_world_open(const ncclUniqueId *id)
{
    address given = address_of(id);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)given.pid, given.descriptor);

    struct stat file;
    if (stat(path, &file) != 0 || !is_at(&given, &file))
        return NULL;
    int descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (descriptor < 0)
        return NULL;

    void *world = MAP_FAILED;
    if (fstat(descriptor, &file) == 0 && is_at(&given, &file))
        world = mmap(NULL, sizeof(fake_world), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    return world == MAP_FAILED ? NULL : world;
}

void fake_world_close(fake_world *world, const ncclUniqueId *id)
{
    if (world)
        munmap(world, sizeof *world);

    address given = address_of(id);
    struct stat file;
    if (given.pid == getpid() && fstat(given.descriptor, &file) == 0 && is_at(&given, &file))
        close(given.descriptor);
}

size_t fake_channel_write(fake_channel *channel, const void *data, size_t size)
{
    uint64_t written = channel->written;
    size_t room = FAKE_CHANNEL_SIZE - (written - channel->read);
    size = DREF_MIN_OF(size, room);

    size_t start = written % FAKE_CHANNEL_SIZE;
    size_t first = DREF_MIN_OF(size, FAKE_CHANNEL_SIZE - start);
    memcpy(channel->bytes + start, data, first);
    memcpy(channel->bytes, (const char *)data + first, size - first);
    channel->written = written + size;
    return size;
}

bool fake_channel_peek(const fake_channel *channel, void *data, size_t size)
{
    uint64_t read = channel->read;
    if (channel->written - read < size)
        return false;

    size_t start = read % FAKE_CHANNEL_SIZE;
    size_t first = DREF_MIN_OF(size, FAKE_CHANNEL_SIZE - start);
    memcpy(data, channel->bytes + start, first);
    memcpy((char *)data + first, channel->bytes, size - first);
    return true;
}

size_t fake_channel_read(fake_channel *channel, void *data, size_t size)
{
    size_t unread = channel->written - channel->read;
    size = DREF_MIN_OF(size, unread);
    fake_channel_peek(channel, data, size);
    channel->read += size;
    return size;
}
