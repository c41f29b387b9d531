/* `dref why`: what failed, where and on whose word, how far the failure travelled, and what can be
 * done about it. */
#include <string.h>

#include "client/cli/print.h"
#include "client/cli/report.h"

static void print_line(const char *label, const char *text)
{
    if (!*text)
        return;

    printf("  %-9s", label);
    cli_print_text(stdout, text);
    putchar('\n');
}

/* `failure` is an entry of the controller's report, or a claim, which has the same members. */
static void print_failure(const json_t *failure)
{
    printf("  %-9s%s: ", "cause", cli_json_text(failure, "code"));
    cli_print_text(stdout, cli_json_text(failure, "message"));
    printf("\n  %-9s", "worker");
    cli_print_worker(stdout, (int)cli_json_number(failure, "worker"),
                     cli_json_text(failure, "worker_name"));
    putchar('\n');
    print_line("command", cli_json_text(failure, "command"));
    print_line("source", cli_json_text(failure, "source"));
}

static dref_status list_failures(cli_command *command, dref_error *err)
{
    json_t *failures = NULL;
    DREF_TRY(cli_report(command, DREF_REPORT_FAILURES, &failures, err));

    if (command->texts[CLI_JSON]) {
        cli_print_json(failures);
    } else if (json_array_size(failures) == 0) {
        puts("Nothing has failed.");
    } else {
        for (size_t i = 0; i < json_array_size(failures); i++) {
            const json_t *failure = json_array_get(failures, i);
            printf("%sfailure %lld\n", i ? "\n" : "", cli_json_number(failure, "root"));
            print_failure(failure);
        }
    }
    json_decref(failures);
    return DREF_OK;
}

/* ---- One register ---- */

static json_t *describe_claim(const dref_error *claim, int rank, const char *worker)
{
    return json_pack("{si ss si sI sI ss ss si ss ss ss so* so*}", "on", rank, "on_name", worker,
                     "depth", (int)claim->depth, "root", (json_int_t)claim->root, "sequence",
                     (json_int_t)claim->sequence, "code", dref_status_name(claim->code), "message",
                     claim->message, "worker", claim->worker, "worker_name", claim->worker_name,
                     "command", claim->command, "source", claim->source, "iteration",
                     claim->in_program ? json_integer((json_int_t)claim->iteration) : NULL, "step",
                     claim->in_program ? json_integer(claim->step) : NULL);
}

static dref_status collect_claims(cli_command *command, const char *name, json_t *claims,
                                  dref_error *err)
{
    dref_reg reg;
    DREF_TRY(cli_connect(command, name, false, err));
    DREF_TRY(dref_open(command->session, name, &reg, err));

    for (int rank = 0; rank < dref_num_workers(command->session); rank++) {
        dref_error claim;
        DREF_TRY(dref_get_claim(command->session, reg, rank, command->timeout, &claim, err));

        const char *worker = dref_worker_name(command->session, rank);
        if (claim.code != DREF_OK &&
            json_array_append_new(claims, describe_claim(&claim, rank, worker)) != 0)
            return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a claim");
    }
    return DREF_OK;
}

static bool same_story(const json_t *a, const json_t *b)
{
    return cli_json_number(a, "root") == cli_json_number(b, "root") &&
           cli_json_number(a, "depth") == cli_json_number(b, "depth") &&
           strcmp(cli_json_text(a, "message"), cli_json_text(b, "message")) == 0;
}

/* Tells the first claim's story, and removes all the claims that share it. */
static void tell_first(const char *name, json_t *claims)
{
    json_t *first = json_incref(json_array_get(claims, 0));
    printf("%s is claimed", name);
    for (size_t i = 0; i < json_array_size(claims);) {
        const json_t *claim = json_array_get(claims, i);
        if (same_story(claim, first)) {
            printf("%s%s", claim == first ? " on " : ", ", cli_json_text(claim, "on_name"));
            json_array_remove(claims, i);
        } else {
            i++;
        }
    }
    printf(" by failure %lld\n", cli_json_number(first, "root"));
    print_failure(first);

    long long depth = cli_json_number(first, "depth");
    if (depth > 0)
        printf("  %-9s%lld command%s that needed the result, on the way to %s\n", "skipped", depth,
               depth == 1 ? "" : "s", name);
    putchar('\n');
    json_decref(first);
}

static bool is_lost(const json_t *status, const char *name)
{
    const json_t *workers = json_object_get(status, "workers");
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        if (strcmp(cli_json_text(worker, "name"), name) == 0)
            return strcmp(cli_json_text(worker, "state"), "ready") != 0;
    }
    return true;
}

/* What counts is who is lost now: a claim stays when its worker comes back. */
static void advise(const char *name, const json_t *claims, const json_t *status)
{
    size_t lost = 0;
    for (size_t i = 0; i < json_array_size(claims); i++) {
        const char *worker = cli_json_text(json_array_get(claims, i), "on_name");
        if (is_lost(status, worker))
            printf("%s%s", lost++ ? ", " : "Still lost: ", worker);
    }

    if (lost > 0)
        printf(".\nStart %s again under its name ('dref-worker --name') and then write %s,\n"
               "or write %s with --workers, listing live ones.\n",
               lost == 1 ? "the worker" : "each", name, name);
    else
        puts(
            "Writing the whole register again clears a claim; 'dref rollback' brings back a value\n"
            "that the failure never touched.");
}

static dref_status tell(cli_command *command, const char *name, json_t *claims, dref_error *err)
{
    size_t claimed = json_array_size(claims);
    size_t sound = (size_t)dref_num_workers(command->session) - claimed;
    if (claimed == 0) {
        printf("%s is not claimed on any worker.\n", name);
        return DREF_OK;
    }

    json_t *untold = json_copy(claims);
    if (!untold)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for the claims");
    while (json_array_size(untold) > 0)
        tell_first(name, untold);
    json_decref(untold);
    if (sound > 0)
        printf("It is not claimed on %zu other worker%s.\n", sound, sound == 1 ? "" : "s");

    json_t *status = NULL;
    DREF_TRY(cli_report(command, DREF_REPORT_STATUS, &status, err));
    advise(name, claims, status);
    json_decref(status);
    return DREF_OK;
}

dref_status cli_why(cli_command *command, dref_error *err)
{
    const char *name = command->words[0];
    if (!name)
        return list_failures(command, err);

    json_t *claims = json_array();
    dref_status status = collect_claims(command, name, claims, err);
    if (status == DREF_OK && command->texts[CLI_JSON])
        cli_print_json(claims);
    else if (status == DREF_OK)
        status = tell(command, name, claims, err);

    json_decref(claims);
    return status;
}
