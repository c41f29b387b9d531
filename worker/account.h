/* A quota, and what is charged against it. An account lasts as long as its owner or any charge,
 * since what a session has made may outlive it. Executor thread only. */
#ifndef DREF_WORKER_ACCOUNT_H
#define DREF_WORKER_ACCOUNT_H

#include "common/status.h"

typedef struct dref_account dref_account;

/* A zeroed charge is none. */
typedef struct dref_charge {
    dref_account *account;
    uint64_t size;
} dref_charge;

/* `what` lasts for ever, and names what the bytes are of. */
dref_status dref_account_create(const char *what, uint64_t limit, dref_account **out_account,
                                dref_error *err);

/* The owner's last use. Accepts NULL. */
void dref_account_close(dref_account *account);

/* Fails with `limit_exceeded`. With no account, it makes no charge. */
dref_status dref_charge_init(dref_charge *charge, dref_account *account, uint64_t size,
                             dref_error *err);
void dref_charge_fini(dref_charge *charge);

#endif
