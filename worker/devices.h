/* `dref-worker --list-devices`. */
#ifndef DREF_WORKER_DEVICES_H
#define DREF_WORKER_DEVICES_H

#include "common/status.h"

/* Prints the CPU and each visible GPU, or why there is none. It makes no context. */
dref_status dref_devices_print(bool json, dref_error *err);

#endif
