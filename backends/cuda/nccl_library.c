#include "backends/cuda/nccl_library.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/config.h"
#include "common/log.h"

enum {
    /* The first in which one thread can abort what another has started. */
    OLDEST_VERSION = NCCL_VERSION(2, 19, 1)
};

#define ENTRY(name) DREF_DYNLIB_ENTRY(dref_nccl_library, name)
static const dref_dynlib_symbol symbols[] = {DREF_NCCL_SYMBOLS(ENTRY){0}};

static dref_nccl_library library;
static bool is_usable;

static dref_status load(dref_error *err)
{
    DREF_TRY(dref_dynlib_open("libnccl.so.2", symbols, &library, err));

    ncclResult_t result = library.ncclGetVersion(&library.version);
    if (result != ncclSuccess)
        return dref_nccl_fail(&library, result, err);
    if (library.version < OLDEST_VERSION)
        return dref_fail(err, DREF_UNAVAILABLE, "NCCL has version %d, and %d is needed",
                         library.version, OLDEST_VERSION);
    return DREF_OK;
}

static void load_once(void)
{
    dref_error cause;
    is_usable = load(&cause) == DREF_OK;
    if (!is_usable)
        dref_log(DREF_LOG_INFO, "collectives will go through host memory: %s", cause.message);
}

void dref_nccl_overrule_settings(void)
{
    /* A blocking call has no deadline. Only a value that is set outranks nccl.conf. */
    setenv("NCCL_COMM_BLOCKING", "0", true);

    /* It would have every group meet at one address, whichever worker invites. */
    unsetenv("NCCL_COMM_ID");

    /* Registering a graph's buffers would have a capture wait for the other members. */
    setenv("NCCL_GRAPH_REGISTER", "0", true);
}

const dref_nccl_library *dref_nccl_open(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (dref_config_flag("DREF_NO_NCCL"))
        return NULL;

    pthread_once(&once, load_once);
    return is_usable ? &library : NULL;
}

dref_status dref_nccl_fail(const dref_nccl_library *nccl, ncclResult_t result, dref_error *err)
{
    /* NCCL keeps one last warning for the whole process, so it may be about something else. */
    const char *warning = nccl->ncclGetLastError(NULL);
    bool has_warning = warning && warning[0];
    return dref_fail(err, DREF_UNAVAILABLE, "%s%s%s", nccl->ncclGetErrorString(result),
                     has_warning ? "; NCCL's last warning: " : "", has_warning ? warning : "");
}
