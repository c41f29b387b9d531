#include "worker/account.h"

#include "common/memory.h"
#include "common/text.h"

struct dref_account {
    const char *what;
    uint64_t limit;
    uint64_t used;
    size_t references;
};

dref_status dref_account_create(const char *what, uint64_t limit, dref_account **out_account,
                                dref_error *err)
{
    *out_account = dref_malloc(sizeof **out_account);
    if (!*out_account)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a session's quota");

    **out_account = (dref_account){.what = what, .limit = limit, .references = 1};
    return DREF_OK;
}

void dref_account_close(dref_account *account)
{
    if (account && --account->references == 0)
        dref_dealloc(account);
}

dref_status dref_charge_init(dref_charge *charge, dref_account *account, uint64_t size,
                             dref_error *err)
{
    *charge = (dref_charge){0};
    if (!account)
        return DREF_OK;
    if (size > account->limit - account->used)
        return dref_fail(err, DREF_LIMIT_EXCEEDED,
                         "cannot add %s: a session may have %s of %s on this worker, and has %s",
                         dref_size_format(size).text, dref_size_format(account->limit).text,
                         account->what, dref_size_format(account->used).text);

    account->used += size;
    account->references++;
    *charge = (dref_charge){account, size};
    return DREF_OK;
}

void dref_charge_fini(dref_charge *charge)
{
    if (charge->account)
        charge->account->used -= charge->size;
    dref_account_close(charge->account);
    *charge = (dref_charge){0};
}
