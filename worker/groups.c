#include "worker/groups.h"

#include <pthread.h>
#include <string.h>

#include "common/memory.h"
#include "common/text.h"
#include "protocol/address.h"

typedef struct entry {
    dref_groups *owner;
    dref_group *group;
    uint64_t origin;
    uint64_t used_at;
    char own_name[DREF_MAX_WORKER_NAME + 1];
    int self;
    int count;
    uint64_t members[]; /* incarnations */
} entry;

struct dref_groups {
    dref_backend *backend;
    const dref_group_ops *ops;
    dref_outlet outlet;

    pthread_mutex_t lock; /* the executor holds it to change `entries`, and others to read them */
    entry *entries[DREF_MAX_GROUPS]; /* NULL where there is room */
};

/* ---- News ---- */

static bool has_member(const entry *known, uint64_t incarnation)
{
    for (int i = 0; i < known->count; i++) {
        if (known->members[i] == incarnation)
            return true;
    }
    return false;
}

/* A `member` or an `origin` of 0 stands for any. */
static void abort_matching(dref_groups *groups, uint64_t member, uint64_t origin,
                           const dref_error *cause)
{
    pthread_mutex_lock(&groups->lock);
    for (size_t i = 0; i < DREF_MAX_GROUPS; i++) {
        const entry *known = groups->entries[i];
        if (known && (!member || has_member(known, member)) && (!origin || known->origin == origin))
            groups->ops->abort(known->group, cause);
    }
    pthread_mutex_unlock(&groups->lock);
}

void dref_groups_notify_loss(dref_groups *groups, const dref_notice *loss)
{
    abort_matching(groups, loss->incarnation, 0, loss->error);
}

/* The groups of one command have one origin, and the sender tells them apart. */
void dref_groups_notify_abandon(dref_groups *groups, const dref_notice *abandon)
{
    abort_matching(groups, abandon->incarnation, abandon->origin, abandon->error);
}

void dref_groups_stop(dref_groups *groups)
{
    dref_error cause;
    dref_error_set(&cause, DREF_CANCELLED, "the worker is stopping");
    abort_matching(groups, 0, 0, &cause);
}

static void tell_others(void *context, const dref_error *cause)
{
    const entry *known = context;
    dref_error told = *cause;
    if (!told.root)
        dref_error_prefix(&told, "'%s' gave up", known->own_name);

    dref_message message = {
        .kind = DREF_MESSAGE_ABANDON,
        .notice = {.error = &told,
                   .incarnation = known->members[known->self],
                   .origin = known->origin},
    };
    dref_outlet_send(&known->owner->outlet, &message);
}

/* ---- Teams ---- */

/* A member's URL up to its port. Members on ipc are all on one host. */
static size_t host_length(const char *url)
{
    return dref_scheme_of(url) == DREF_SCHEME_IPC ? 0 : (size_t)(strrchr(url, ':') - url);
}

static bool is_same_host(const dref_member *a, const dref_member *b)
{
    size_t length = host_length(a->peer_url);
    return length == host_length(b->peer_url) && memcmp(a->peer_url, b->peer_url, length) == 0;
}

/* Parts of one card have their own UUIDs, but NCCL goes by the card's place on its host's bus. */
static bool is_same_card(const dref_member *a, const dref_member *b)
{
    return strcmp(a->gpu.uuid, b->gpu.uuid) == 0 ||
           (strcmp(a->gpu.pci_id, b->gpu.pci_id) == 0 && is_same_host(a, b));
}

bool dref_groups_suit(const dref_team *team)
{
    const dref_backend *backend = team->step->shop->backend;
    if (!backend->groups || team->count < 2)
        return false;

    for (int i = 0; i < team->count; i++) {
        const dref_member *member = dref_team_member(team, i);
        if (strcmp(member->gpu.nccl, backend->gpu.nccl) != 0)
            return false;

        for (int j = 0; j < i; j++) {
            if (is_same_card(member, dref_team_member(team, j)))
                return false;
        }
    }
    return true;
}

static bool is_of_team(const entry *known, const dref_team *team)
{
    if (!known || known->count != team->count)
        return false;

    for (int i = 0; i < team->count; i++) {
        if (known->members[i] != dref_team_member(team, i)->incarnation)
            return false;
    }
    return true;
}

static entry **slot_of(dref_groups *groups, const dref_team *team)
{
    for (size_t i = 0; i < DREF_MAX_GROUPS; i++) {
        if (is_of_team(groups->entries[i], team))
            return &groups->entries[i];
    }
    return NULL;
}

dref_group *dref_groups_find(dref_groups *groups, const dref_team *team, uint64_t *out_origin)
{
    *out_origin = 0;
    entry **slot = slot_of(groups, team);
    if (!slot || groups->ops->is_broken((*slot)->group))
        return NULL;

    (*slot)->used_at = team->step->sequence;
    *out_origin = (*slot)->origin;
    return (*slot)->group;
}

void dref_groups_give_up(dref_groups *groups, const dref_team *team, const dref_error *cause)
{
    /* Only a loss is the root of what else was unfinished, which may be of other sessions. */
    dref_error fault = *cause;
    if (cause->code != DREF_WORKER_LOST)
        dref_error_set(&fault, DREF_UNAVAILABLE, "%s", cause->message);

    /* A worker that is stopping has nothing to tell: the others will hear that it is lost. */
    entry **slot = slot_of(groups, team);
    if (slot && groups->ops->abort((*slot)->group, &fault) && cause->code != DREF_CANCELLED)
        tell_others(*slot, &fault);
}

/* ---- Adding and dropping ---- */

static void fill(dref_groups *groups, entry **slot, entry *known)
{
    pthread_mutex_lock(&groups->lock);
    *slot = known;
    pthread_mutex_unlock(&groups->lock);
}

static void vacate(dref_groups *groups, entry **slot)
{
    entry *known = slot ? *slot : NULL;
    if (!known)
        return;

    fill(groups, slot, NULL);
    groups->ops->destroy(known->group);
    dref_dealloc(known);
}

void dref_groups_drop(dref_groups *groups, const dref_team *team)
{
    vacate(groups, slot_of(groups, team));
}

static uint64_t last_use(const entry *known)
{
    return known ? known->used_at : 0;
}

/* An abort may wait for those of the other members, and may drop data that they still need. */
static void evict(dref_groups *groups, entry **slot)
{
    dref_error cause;
    dref_error_set(&cause, DREF_UNAVAILABLE, "it keeps only %d groups of devices", DREF_MAX_GROUPS);
    if (*slot && groups->ops->abort((*slot)->group, &cause))
        tell_others(*slot, &cause);
    vacate(groups, slot);
}

static entry **make_room(dref_groups *groups, const dref_team *team)
{
    dref_groups_drop(groups, team);

    entry **stalest = groups->entries;
    for (entry **slot = groups->entries; slot < groups->entries + DREF_MAX_GROUPS; slot++) {
        if (*slot && groups->ops->is_broken((*slot)->group))
            vacate(groups, slot);
        if (last_use(*slot) < last_use(*stalest))
            stalest = slot;
    }

    evict(groups, stalest);
    return stalest;
}

dref_status dref_groups_add(dref_groups *groups, const dref_team *team,
                            const dref_invitation *invitation, dref_group **out_group,
                            dref_error *err)
{
    *out_group = NULL;
    entry **slot = make_room(groups, team);
    entry *known = dref_calloc(1, sizeof *known + (size_t)team->count * sizeof *known->members);
    if (!known)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a group's members");

    known->owner = groups;
    known->origin = known->used_at = team->step->sequence;
    known->self = team->self;
    known->count = team->count;
    for (int i = 0; i < team->count; i++)
        known->members[i] = dref_team_member(team, i)->incarnation;
    dref_text_format(known->own_name, sizeof known->own_name, "%s",
                     dref_team_member(team, team->self)->name);

    dref_group_config config = {invitation, team->count, team->self, {tell_others, known}};
    dref_status status = groups->ops->create(groups->backend, &config, &known->group, err);
    if (status != DREF_OK) {
        dref_dealloc(known);
        return status;
    }

    fill(groups, slot, known);
    *out_group = known->group;
    return DREF_OK;
}

/* ---- Lifetime ---- */

dref_status dref_groups_create(dref_backend *backend, dref_outlet outlet, dref_groups **out_groups,
                               dref_error *err)
{
    dref_groups *groups = *out_groups = dref_calloc(1, sizeof *groups);
    if (!groups)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for groups of devices");

    groups->backend = backend;
    groups->ops = backend->groups;
    groups->outlet = outlet;
    pthread_mutex_init(&groups->lock, NULL);
    return DREF_OK;
}

void dref_groups_destroy(dref_groups *groups)
{
    if (!groups)
        return;

    /* One abort may have to wait for another, so all start before any is waited for. */
    dref_groups_stop(groups);
    for (size_t i = 0; i < DREF_MAX_GROUPS; i++)
        vacate(groups, &groups->entries[i]);
    pthread_mutex_destroy(&groups->lock);
    dref_dealloc(groups);
}
