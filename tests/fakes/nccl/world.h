/* What the ranks of one communicator share: a memfd, which has no name in the file system and so
 * goes with the last of them. The id says which process holds it, under which descriptor. */
#ifndef DREF_TESTS_FAKES_NCCL_WORLD_H
#define DREF_TESTS_FAKES_NCCL_WORLD_H

#include <nccl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    FAKE_MAX_RANKS = 16,
    FAKE_CHANNEL_SIZE = 1 << 20,
};

/* Bytes from one rank to another, under counters that only grow. */
typedef struct fake_channel {
    _Atomic uint64_t written;
    _Atomic uint64_t read;
    _Atomic uint64_t started; /* transfers between the two, either way, that the writer has begun */
    char bytes[FAKE_CHANNEL_SIZE];
} fake_channel;

typedef struct fake_seat {
    atomic_bool taken; /* set after the next three */
    int count;
    int version;
    char card[16];
    atomic_bool aborted;
} fake_seat;

typedef struct fake_world {
    fake_seat seats[FAKE_MAX_RANKS];
    fake_channel channels[FAKE_MAX_RANKS][FAKE_MAX_RANKS]; /* from, to */
} fake_world;

/* Makes a world, which can be opened until this process closes it. */
bool fake_world_make(ncclUniqueId *out_id);

/* NULL if its maker has closed it, or is gone. */
fake_world *fake_world_open(const ncclUniqueId *id);
void fake_world_close(fake_world *world, const ncclUniqueId *id);

/* Each moves as many bytes as it can, up to `size`, and says how many. */
size_t fake_channel_write(fake_channel *channel, const void *data, size_t size);
size_t fake_channel_read(fake_channel *channel, void *data, size_t size);

/* Copies the next `size` bytes and leaves them unread, or is false if they have not all come. */
bool fake_channel_peek(const fake_channel *channel, void *data, size_t size);

#endif
