/* The controller's reports, parsed. */
#ifndef DREF_CLI_REPORT_H
#define DREF_CLI_REPORT_H

#include <jansson.h>

#include "client/cli/cli.h"

/* Connects and fetches a report, which the caller releases with json_decref. */
dref_status cli_report(cli_command *command, dref_report_kind kind, json_t **out_report,
                       dref_error *err);

/* A member of an object, or "" or 0 if it has no such member. */
const char *cli_json_text(const json_t *object, const char *key);
long long cli_json_number(const json_t *object, const char *key);

#endif
