/* Devices that pass data to each other without the host. Executor thread only, except where an
 * entry says otherwise.
 *
 * A group is formed in stages, which its members go through together:
 *
 *     one member invites; each creates, and polls until done; each proves, and polls until done
 *
 * A group that fails or is aborted is *broken*, for good. Its unfinished work ends with garbage,
 * as a late fault with the first cause. The other members may hang, or finish with garbage, so
 * they must be told. */
#ifndef DREF_BACKENDS_GROUP_H
#define DREF_BACKENDS_GROUP_H

#include "backends/backend.h"

typedef struct dref_group dref_group;

typedef struct dref_invitation {
    char bytes[DREF_INVITATION_SIZE];
} dref_invitation;

/* Called once, on another thread, if a proved group breaks by a failure of its own. */
typedef struct dref_group_alarm {
    void (*ring)(void *context, const dref_error *cause);
    void *context;
} dref_group_alarm;

typedef struct dref_group_config {
    const dref_invitation *invitation;
    int count;
    int self;
    dref_group_alarm alarm;
} dref_group_config;

typedef enum dref_group_pattern {
    DREF_GROUP_EXCHANGE, /* by `lanes` */

    /* These work on tensors that lie in a row, `size` bytes from each member or to each. */
    DREF_GROUP_ALLREDUCE,
    DREF_GROUP_REDUCE,
    DREF_GROUP_REDUCE_SCATTER,
    DREF_GROUP_ALLGATHER,
    DREF_GROUP_BROADCAST, /* the root has no target */
} dref_group_pattern;

/* What goes from the source to one member, and comes from it to the target. Either may be empty.
 * A member's own lane copies from its source to its target. */
typedef struct dref_group_lane {
    dref_stripe outgoing;
    dref_stripe incoming;
} dref_group_lane;

typedef struct dref_group_work {
    dref_group_pattern pattern;
    int count;
    int self;
    const dref_group_lane *lanes; /* one for each member */
    size_t size;                  /* not zero */
    dref_dtype dtype;
    dref_reduction op;
    int root;

    dref_memory *source; /* each may be NULL if it is not used */
    dref_memory *target;
    dref_memory *scratch;
    bool is_followed; /* by more work of the same command, whose risk stands for this too */
} dref_group_work;

typedef struct dref_group_ops {
    dref_status (*invite)(dref_backend *backend, dref_invitation *out_invitation, dref_error *err);

    /* Each starts a stage, on a stream with no unfinished work. Until `poll` says that the stage is
     * done, or the group is destroyed, nothing else may use the stream. `poll` rests a little, and
     * fails once the stage is overdue. Failures name the stage. */
    dref_status (*create)(dref_backend *backend, const dref_group_config *config,
                          dref_group **out_group, dref_error *err);
    dref_status (*prove)(dref_group *group, dref_error *err);
    dref_status (*poll)(dref_group *group, bool *out_done, dref_error *err);

    /* Aborts, and waits for that, which may wait for the other members to abort too. An abort that
     * is overdue poisons the device. */
    void (*destroy)(dref_group *group);

    /* Any thread; neither blocks. `abort` is false if the group was broken already. */
    bool (*abort)(dref_group *group, const dref_error *cause);
    bool (*is_broken)(const dref_group *group);

    /* Whether the patterns that reduce give what docs/collectives.md promises. */
    bool (*can_reduce)(dref_dtype dtype, dref_reduction op);

    /* Does all for `work` that may fail or take long, and gives the size of its scratch. */
    dref_status (*prepare)(dref_backend *backend, const dref_group_work *work, size_t *out_size,
                           dref_error *err);

    /* Queued, as a risk, which on a broken group is a late fault. It may wait for the other members
     * to queue theirs. Fails only if the device does. */
    dref_status (*queue)(dref_group *group, const dref_group_work *work, dref_error *err);
} dref_group_ops;

#endif
