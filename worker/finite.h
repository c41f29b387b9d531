/* The check behind check="finite". */
#ifndef DREF_WORKER_FINITE_H
#define DREF_WORKER_FINITE_H

#include "worker/item.h"

/* Fails with `not_finite`, naming the first such element, if the item holds a NaN or an infinity.
 */
dref_status dref_finite_check(dref_backend *backend, const dref_item *item, dref_error *err);

#endif
