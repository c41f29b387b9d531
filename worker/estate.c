#include "worker/estate.h"

#include <string.h>

#include "common/memory.h"
#include "protocol/codec.h"

/* One name, kept as the frame that gave it, since that is what a later controller must be told. */
typedef struct deed {
    struct deed *next;
    dref_view frame;
    char name[];
} deed;

typedef struct holding {
    deed *deeds;
    dref_moment stamp;

    /* Of an heirloom, one or the other: */
    dref_item item;
    dref_claim claim;
} holding;

struct dref_estate {
    dref_pool *pool;
    uint64_t controller;
    dref_map named;     /* holdings, by register */
    dref_map heirlooms; /* holdings, by a number of their own */
    uint64_t last_heirloom;
};

static void destroy_holding(holding *self)
{
    for (deed *next; self->deeds; self->deeds = next) {
        next = self->deeds->next;
        dref_dealloc(self->deeds);
    }
    dref_item_fini(&self->item);
    dref_claim_fini(&self->claim);
    dref_dealloc(self);
}

static void destroy_all(dref_map *holdings)
{
    DREF_MAP_EACH (entry, holdings)
        destroy_holding(entry->value);
    dref_map_fini(holdings);
}

dref_status dref_estate_create(dref_backend *backend, uint64_t memory_limit,
                               dref_estate **out_estate, dref_error *err)
{
    *out_estate = NULL;
    dref_estate *estate = dref_calloc(1, sizeof *estate);
    if (!estate)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for the table of names");

    dref_status status = dref_pool_create(backend, memory_limit, &estate->pool, err);
    if (status != DREF_OK) {
        dref_estate_destroy(estate);
        return status;
    }
    *out_estate = estate;
    return DREF_OK;
}

void dref_estate_destroy(dref_estate *estate)
{
    if (!estate)
        return;

    destroy_all(&estate->named);
    destroy_all(&estate->heirlooms);
    dref_pool_destroy(estate->pool);
    dref_dealloc(estate);
}

dref_pool *dref_estate_pool(const dref_estate *estate)
{
    return estate->pool;
}

/* ---- Between lives ---- */

static bool bequeath(dref_estate *estate, holding *self, const dref_slot *slot)
{
    if (!slot || !dref_map_put(&estate->heirlooms, ++estate->last_heirloom, self))
        return false;

    if (slot->claim.cause)
        self->claim = dref_claim_share(&slot->claim, 0);
    else
        self->item = dref_item_share(&slot->item);

    if (slot->claim.cause && !slot->claim.cause->error.root)
        self->stamp = (dref_moment){0};
    return true;
}

void dref_estate_bequeath(dref_estate *estate, dref_table *table)
{
    DREF_MAP_EACH (entry, &estate->named) {
        if (!bequeath(estate, entry->value, dref_table_slot(table, entry->key)))
            destroy_holding(entry->value);
    }

    dref_map_fini(&estate->named);
    dref_table_fini(table);
    dref_pool_trim(estate->pool);
}

void dref_estate_declare(const dref_estate *estate, dref_join *join)
{
    join->controller = estate->controller;
    DREF_MAP_EACH (entry, &estate->heirlooms) {
        for (const deed *each = ((holding *)entry->value)->deeds; each; each = each->next)
            join->heirlooms++;
    }
}

static dref_status offer(const dref_map_entry *heirloom, dref_decoder *decoder,
                         const dref_outlet *outlet, dref_error *err)
{
    const holding *self = heirloom->value;
    for (const deed *each = self->deeds; each; each = each->next) {
        dref_message message;
        DREF_TRY(dref_decode(decoder, each->frame, &message, err));

        message.kind = DREF_MESSAGE_HEIRLOOM;
        message.naming.reg = heirloom->key;
        message.naming.stamp = self->stamp;
        dref_outlet_send(outlet, &message);
    }
    return DREF_OK;
}

dref_status dref_estate_offer(dref_estate *estate, const dref_outlet *outlet, dref_error *err)
{
    dref_decoder decoder = {0};
    dref_status status = DREF_OK;
    DREF_MAP_EACH (entry, &estate->heirlooms) {
        if (status == DREF_OK)
            status = offer(entry, &decoder, outlet, err);
    }

    dref_decoder_fini(&decoder);
    return status;
}

void dref_estate_serve(dref_estate *estate, uint64_t controller)
{
    estate->controller = controller;
}

bool dref_estate_has_served(const dref_estate *estate)
{
    return estate->controller != 0;
}

/* ---- In the order ---- */

static holding *find_or_add(dref_estate *estate, uint64_t reg)
{
    holding *self = dref_map_get(&estate->named, reg);
    if (self)
        return self;

    self = dref_calloc(1, sizeof *self);
    if (self && dref_map_put(&estate->named, reg, self))
        return self;

    dref_dealloc(self);
    return NULL;
}

dref_status dref_estate_name(dref_estate *estate, const dref_naming *naming, dref_view frame,
                             dref_error *err)
{
    if (!naming->reg)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "a name was given to no register");

    size_t name_size = strlen(naming->name) + 1;
    deed *added = dref_malloc(sizeof *added + name_size + frame.size);
    holding *self = added ? find_or_add(estate, naming->reg) : NULL;
    if (!self) {
        dref_dealloc(added);
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for the name '%s'", naming->name);
    }

    memcpy(added->name, naming->name, name_size);
    added->frame = (dref_view){memcpy(added->name + name_size, frame.data, frame.size), frame.size};
    added->next = self->deeds;
    self->deeds = added;
    self->stamp = naming->stamp;
    return DREF_OK;
}

void dref_estate_unname(dref_estate *estate, const dref_naming *naming)
{
    holding *self = dref_map_get(&estate->named, naming->reg);
    if (!self)
        return;

    for (deed **link = &self->deeds; *link; link = &(*link)->next) {
        deed *found = *link;
        if (strcmp(found->name, naming->name) == 0) {
            *link = found->next;
            dref_dealloc(found);
            break;
        }
    }
    if (!self->deeds)
        destroy_holding(dref_map_remove(&estate->named, naming->reg));
}

void dref_estate_stamp_one(dref_estate *estate, uint64_t reg, uint64_t sequence)
{
    holding *self = dref_map_get(&estate->named, reg);
    if (self)
        self->stamp = (dref_moment){estate->controller, sequence};
}

void dref_estate_stamp(dref_estate *estate, const dref_command *command, uint64_t sequence)
{
    size_t count;
    const dref_operand *changed = dref_command_changes(command, &count);
    for (size_t i = 0; i < count; i++) {
        if (changed[i].use == DREF_USE_BORROW)
            dref_estate_stamp_one(estate, changed[i].reg, sequence);
    }
}

static dref_status install_claim(dref_table *table, uint64_t reg, dref_claim claim, dref_error *err)
{
    dref_status status =
        dref_table_set_claim(table, reg, &claim, &(dref_attempt){.touched = true}, err);
    dref_claim_fini(&claim);
    return status;
}

dref_status dref_estate_adopt(dref_estate *estate, dref_table *table, const dref_adoption *adoption,
                              dref_error *err)
{
    if (!adoption->reg) {
        destroy_all(&estate->heirlooms);
        return DREF_OK;
    }
    if (adoption->claim) {
        dref_estate_stamp_one(estate, adoption->reg, adoption->claim->root);
        return install_claim(table, adoption->reg, dref_claim_make(adoption->claim), err);
    }

    /* A register with several names is adopted once for each. */
    holding *heirloom = dref_map_remove(&estate->heirlooms, adoption->heirloom);
    if (!heirloom)
        return DREF_OK;

    dref_status status =
        heirloom->claim.cause
            ? install_claim(table, adoption->reg, dref_claim_share(&heirloom->claim, 0), err)
            : dref_table_register(table, adoption->reg, &heirloom->item, (dref_place){0}, err);
    destroy_holding(heirloom);
    return status;
}
