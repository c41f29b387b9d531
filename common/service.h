/* What both daemons do as they start. */
#ifndef DREF_COMMON_SERVICE_H
#define DREF_COMMON_SERVICE_H

#include <getopt.h>

#include "common/status.h"

/* Starts the log under `program`, ignores SIGPIPE, and takes all the descriptors that it may. */
dref_status dref_service_init(const char *program, dref_error *err);

enum {
    DREF_FLAGS_END = -1,
    DREF_FLAGS_WORD = 1, /* an argument that is no flag */
};

/* Gives the next of `flags`, or 'h' for -h, with its value in `optarg`. A flag must be spelt out,
 * since a later one could make its start ambiguous. */
dref_status dref_service_next_flag(int argc, char **argv, const struct option *flags, int *out_flag,
                                   dref_error *err);

#endif
