/* Which device each worker of a local cluster gets, and how much of its memory. */
#ifndef DREF_CLI_PLACEMENT_H
#define DREF_CLI_PLACEMENT_H

#include <dref.h>
#include <jansson.h>

typedef struct cli_placement {
    size_t worker_count;
    size_t device_count; /* workers take them in turn */
    struct cli_device {
        char name[80];
        uint64_t memory; /* 0 if it is not known */
    } devices[DREF_MAX_WORKERS];
} cli_placement;

/* False where the list of devices could not matter, which saves a host without GPUs its cost. */
bool cli_placement_needs_listing(const char *device);

/* `device` and `workers` are the user's, or NULL and 0. `listing` is what `dref-worker
 * --list-devices --json` printed, or NULL. A device that is not listed is passed on as it is, for
 * the worker to refuse. */
void cli_placement_init(cli_placement *placement, const char *device, size_t workers,
                        const json_t *listing);

const char *cli_placement_device(const cli_placement *placement, size_t rank);

/* The worker's share of its device's memory, for tensors, or 0 if that is not known. */
uint64_t cli_placement_memory(const cli_placement *placement, size_t rank);

#endif
