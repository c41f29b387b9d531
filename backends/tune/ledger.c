#include "backends/tune/ledger.h"

#include "common/clock.h"
#include "common/log.h"
#include "common/memory.h"
#include "task/binding.h"
#include "task/identity.h"

enum {
    MAX_RECORDS = 8192,
    REVIEW_PERIOD_NS = 100 * DREF_MILLISECOND,
};

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "looking for a tuned schedule");
}

void dref_ledger_init(dref_ledger *ledger, dref_backend *backend)
{
    *ledger = (dref_ledger){.backend = backend,
                            .records = {.capacity = MAX_RECORDS, .destroy = dref_dealloc},
                            .edition = 1};
    dref_cache_init(&ledger->cache);

    /* The compiler meets the same folder, and says if it cannot be opened. */
    ledger->cache.warned = true;
}

void dref_ledger_fini(dref_ledger *ledger)
{
    dref_recent_fini(&ledger->records);
}

void dref_ledger_review(dref_ledger *ledger)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    int64_t now_ns = now.tv_sec * DREF_SECOND + now.tv_nsec;
    if (now_ns < ledger->review_ns || !ledger->backend->generator)
        return;

    int64_t news = dref_cache_news(&ledger->cache);
    ledger->review_ns = now_ns + REVIEW_PERIOD_NS;
    if (news != ledger->news) {
        ledger->news = news;
        ledger->edition++;
        ledger->changed = true;
    }
}

dref_status dref_ledger_identify(const dref_typed_task *task, uint64_t *out_structure,
                                 dref_error *err)
{
    dref_bytes identity = {0};
    dref_typed_task_identify(task, &identity);
    bool failed = identity.failed;
    *out_structure = failed ? 0 : dref_hash(0, identity.data, identity.size);
    dref_bytes_fini(&identity);
    return failed ? no_memory(err) : DREF_OK;
}

static dref_status open_slot(dref_ledger *ledger, const dref_binding *binding,
                             dref_winner_slot *out_slot, dref_error *err)
{
    return dref_winner_slot_init(out_slot, &ledger->cache, dref_backend_identity(ledger->backend),
                                 binding, err);
}

static bool can_tune(const dref_ledger *ledger)
{
    return ledger->backend->generator->compiler != DREF_ANY_COMPILER;
}

static dref_status look_on_disk(dref_ledger *ledger, const dref_binding *binding,
                                dref_record *record, dref_error *err)
{
    dref_winner_slot slot;
    dref_winner found;
    DREF_TRY(open_slot(ledger, binding, &slot, err));
    if (dref_winner_slot_read(&slot, &found))
        *record = (dref_record){.has_winner = true, .winner = found.setting};
    dref_winner_slot_fini(&slot);

    record->edition = ledger->edition;
    return DREF_OK;
}

dref_status dref_ledger_find(dref_ledger *ledger, uint64_t structure, const dref_binding *binding,
                             dref_record **out_record, dref_error *err)
{
    /* A clash of hashes could only give a call another's setting, and all settings are right. */
    uint64_t hash = dref_bucket_hash(structure, binding);
    dref_view key = {(const char *)&hash, sizeof hash};

    dref_record *record = dref_recent_find(&ledger->records, key);
    if (!record) {
        record = dref_calloc(1, sizeof *record);
        if (!record || !dref_recent_add(&ledger->records, key, record))
            return no_memory(err);
        record->wants_tuning = ledger->tunes_first_use && can_tune(ledger);
    }

    *out_record = record;
    return record->edition == ledger->edition ? DREF_OK
                                              : look_on_disk(ledger, binding, record, err);
}

void dref_ledger_settle(dref_ledger *ledger, dref_record *record, const dref_setting *winner)
{
    if (winner) {
        record->has_winner = true;
        record->winner = *winner;
    }
    record->wants_tuning = false;
    ledger->changed = true;
}

void dref_ledger_revoke(dref_ledger *ledger, dref_record *record, const dref_binding *binding,
                        const dref_error *cause)
{
    const dref_knobs *knobs = &ledger->backend->generator->knobs;
    dref_log(DREF_LOG_WARNING, "the tuned schedule '%s' of %s is given up: %s",
             dref_setting_format(knobs, &record->winner).text, binding->typed->name,
             cause->message);

    /* Another worker may have put a better one there. */
    dref_winner_slot slot;
    dref_winner stored;
    if (open_slot(ledger, binding, &slot, NULL) == DREF_OK) {
        if (dref_winner_slot_read(&slot, &stored) &&
            dref_setting_equal(&stored.setting, &record->winner))
            dref_cache_slot_remove(&slot.entry);
        dref_winner_slot_fini(&slot);
    }

    *record = (dref_record){.wants_tuning = can_tune(ledger), .edition = ledger->edition};
    ledger->changed = true;
}
