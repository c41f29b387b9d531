/* `dref ls`. The controller knows names and their workers; what each holds is asked of the workers.
 * Such a question queues behind their work, so one that is slow to answer is shown as busy, and is
 * not asked again. */
#include <string.h>

#include "client/cli/print.h"
#include "client/cli/report.h"

#define PATIENCE_SECONDS 1.0

typedef struct listing {
    cli_command *command;
    const json_t *joined; /* the workers of the command's session */
    json_t *busy;         /* a set of workers' names */
} listing;

static json_t *describe_value(const char *worker, const dref_value *value)
{
    if (value->kind != DREF_KIND_TENSOR)
        return json_pack("{ss ss}", "worker", worker, "kind", dref_kind_name(value->kind));

    json_t *shape = json_array();
    for (int axis = 0; axis < value->type.rank; axis++)
        json_array_append_new(shape, json_integer(value->type.shape[axis]));
    return json_pack("{ss ss ss ss so}", "worker", worker, "kind", "tensor", "type",
                     dref_type_format(&value->type).text, "dtype",
                     dref_dtype_name(value->type.dtype), "shape", shape);
}

static dref_status describe_slot(listing *self, dref_reg reg, int rank, json_t **out_slot,
                                 dref_error *err)
{
    dref_session *session = self->command->session;
    const char *worker = dref_worker_name(session, rank);
    dref_read_options options = {.worker = rank, .type_only = true};
    dref_value value;
    dref_status status = json_object_get(self->busy, worker)
                             ? dref_fail(err, DREF_TIMEOUT, "%s is busy", worker)
                             : dref_get(session, reg, &options, PATIENCE_SECONDS, &value, err);

    if (status == DREF_OK) {
        *out_slot = describe_value(worker, &value);
        dref_value_fini(&value);
    } else if (err->root != 0) {
        *out_slot = json_pack("{ss ss ss}", "worker", worker, "kind", "claim", "code",
                              dref_status_name(status));
    } else if (status == DREF_TIMEOUT) {
        json_object_set_new(self->busy, worker, json_true());
        *out_slot = json_pack("{ss ss}", "worker", worker, "kind", "busy");
    } else {
        return status;
    }
    return DREF_OK;
}

static dref_status add_slots(listing *self, json_t *entry, dref_error *err)
{
    const char *name = cli_json_text(entry, "name");
    const json_t *workers = json_object_get(entry, "workers");
    if (!json_equal(workers, self->joined)) {
        self->joined = NULL;
        DREF_TRY(cli_connect(self->command, name, false, err));
        self->joined = workers;
    }

    dref_reg reg;
    DREF_TRY(dref_open(self->command->session, name, &reg, err));

    json_t *slots = json_array();
    bool failed = json_object_set_new(entry, "slots", slots) != 0;
    for (int rank = 0; !failed && rank < dref_num_workers(self->command->session); rank++) {
        json_t *slot = NULL;
        DREF_TRY(describe_slot(self, reg, rank, &slot, err));
        failed = json_array_append_new(slots, slot) != 0;
    }
    return failed ? dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for the list") : DREF_OK;
}

static dref_status add_all_slots(cli_command *command, json_t *names, dref_error *err)
{
    listing self = {.command = command, .busy = json_object()};
    dref_status status = DREF_OK;

    for (size_t i = 0; status == DREF_OK && i < json_array_size(names);) {
        status = add_slots(&self, json_array_get(names, i), err);

        /* Another client has forgotten the name, or moved it, since the report. */
        if (status == DREF_NOT_FOUND || status == DREF_MISMATCH) {
            self.joined = NULL;
            json_array_remove(names, i);
            status = DREF_OK;
        } else {
            i++;
        }
    }
    json_decref(self.busy);
    return status;
}

static const char *label_of(const json_t *slot)
{
    const char *key = json_object_get(slot, "type")   ? "type"
                      : json_object_get(slot, "code") ? "code"
                                                      : "kind";
    return cli_json_text(slot, key);
}

static void add_row(dref_bytes *rows, const json_t *entry)
{
    const json_t *slots = json_object_get(entry, "slots");
    size_t count = json_array_size(slots);
    bool alike = true;

    dref_bytes_printf(rows, "%s\t", cli_json_text(entry, "name"));
    for (size_t i = 0; i < count; i++) {
        const json_t *slot = json_array_get(slots, i);
        dref_bytes_printf(rows, "%s%s", i ? "," : "", cli_json_text(slot, "worker"));
        alike = alike && strcmp(label_of(slot), label_of(json_array_get(slots, 0))) == 0;
    }

    for (size_t i = 0; i < (alike ? 1 : count); i++) {
        const json_t *slot = json_array_get(slots, i);
        dref_bytes_printf(rows, "%s%s%s", i ? " | " : "\t",
                          json_object_get(slot, "code") ? "claimed: " : "", label_of(slot));
    }
    dref_bytes_printf(rows, "\n");
}

static dref_status print_names(const json_t *names, dref_error *err)
{
    dref_bytes rows = {0};
    if (json_array_size(names) > 0)
        dref_bytes_printf(&rows, "NAME\tWORKERS\tHOLDS\n");
    for (size_t i = 0; i < json_array_size(names); i++)
        add_row(&rows, json_array_get(names, i));
    return cli_print_table(&rows, err);
}

dref_status cli_ls(cli_command *command, dref_error *err)
{
    json_t *names = NULL;
    DREF_TRY(cli_report(command, DREF_REPORT_NAMES, &names, err));

    dref_status status = add_all_slots(command, names, err);
    if (status == DREF_OK && command->texts[CLI_JSON])
        cli_print_json(names);
    else if (status == DREF_OK)
        status = print_names(names, err);

    json_decref(names);
    return status;
}
