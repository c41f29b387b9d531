#include "tests/unit/task/harness.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/type.h"
#include "task/builtin.h"
#include "task/interpreter.h"
#include "task/number.h"

enum {
    GARBAGE = 0xa5
};

/* ---- Reading ---- */

typedef struct fields {
    char text[2048];
    char *items[DREF_MAX_ARGUMENTS];
    size_t count;
} fields;

static void split(const char *text, fields *out_fields)
{
    snprintf(out_fields->text, sizeof out_fields->text, "%s", text ? text : "");
    out_fields->count = 0;

    char *rest = out_fields->text;
    for (char *item; (item = strtok_r(rest, ";", &rest));)
        out_fields->items[out_fields->count++] = item + strspn(item, " ");
}

static dref_scalar parse_scalar(const char *text)
{
    if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0)
        return (dref_scalar){DREF_KIND_BOOL, .boolean = text[0] == 't'};

    char *end;
    int64_t integer = strtoll(text, &end, 10);
    if (*end == '\0')
        return (dref_scalar){DREF_KIND_INT, .integer = integer};

    double real = strtod(text, &end);
    return *end == '\0' ? (dref_scalar){DREF_KIND_FLOAT, .real = real}
                        : (dref_scalar){DREF_KIND_STRING, .string = text};
}

/* Returns the text of a tensor's values. */
static const char *parse_arg(const char *text, dref_task_arg *out_arg)
{
    const char *bracket = strchr(text, ']');
    if (!bracket) {
        *out_arg = (dref_task_arg){.scalar = parse_scalar(text)};
        return "";
    }

    char type[256];
    dref_error err;
    snprintf(type, sizeof type, "%.*s", (int)(bracket + 1 - text), text);
    *out_arg = (dref_task_arg){.scalar.kind = DREF_KIND_TENSOR};
    if (dref_type_parse(type, &out_arg->type, &err) != DREF_OK)
        ck_abort_msg("%s", err.message);
    return bracket + 1;
}

size_t dref_test_parse_args(const char *text, dref_task_arg *out_args)
{
    fields args;
    split(text, &args);
    for (size_t i = 0; i < args.count; i++)
        parse_arg(args.items[i], &out_args[i]);
    return args.count;
}

void dref_test_parse_attrs(const char *text, dref_test_attrs *out_attrs)
{
    snprintf(out_attrs->text, sizeof out_attrs->text, "%s", text ? text : "");
    out_attrs->count = 0;

    char *rest = out_attrs->text;
    for (char *item; (item = strtok_r(rest, ";", &rest));) {
        char *value = item + strspn(item, " ");
        const char *name = strsep(&value, "=");
        out_attrs->items[out_attrs->count++] = (dref_attr){name, parse_scalar(value)};
    }
}

/* Exactly `size` bytes, so that ASan sees any access beyond them. */
static void *garbage(size_t size)
{
    void *memory = malloc(size ? size : 1);
    if (!memory)
        abort();
    return memset(memory, GARBAGE, size);
}

static void *make_tensor(const dref_type *type, const char *values)
{
    void *data = garbage(dref_type_bytes(type));
    bool counts = *values == '\0';

    for (size_t i = 0; i < dref_type_elements(type); i++) {
        char *end = NULL;
        dref_number value = {.natural = i};
        bool is_float = !counts && dref_dtype_is(type->dtype, DREF_CLASS_FLOAT);
        if (is_float)
            value.real = strtod(values, &end);
        else if (!counts)
            value.natural = strtoull(values, &end, 10);
        if (end == values)
            ck_abort_msg("too few values for %s", dref_type_format(type).text);

        dref_number_store(type->dtype, data, (int64_t)i,
                          dref_number_cast(value, is_float ? DREF_F64 : DREF_I64, type->dtype));
        values = end ? end : values;
    }
    return data;
}

/* ---- Running ---- */

typedef struct run {
    fields arg_fields;
    dref_test_attrs attrs;
    dref_task_arg args[DREF_MAX_ARGUMENTS];
    const char *values[DREF_MAX_ARGUMENTS];

    const char *stage;
    dref_instance instance;
    dref_task *task;
    dref_typed_task *typed;
    dref_binding *binding;
} run;

static void print_tensor(FILE *stream, const dref_type *type, const void *data)
{
    fputs(dref_type_format(type).text, stream);
    for (size_t i = 0; i < dref_type_elements(type); i++) {
        dref_number value = dref_number_load(type->dtype, data, (int64_t)i);
        if (type->dtype == DREF_U64)
            fprintf(stream, " %" PRIu64, value.natural);
        else if (!dref_dtype_is(type->dtype, DREF_CLASS_FLOAT))
            fprintf(stream, " %" PRId64, value.integer);
        else if (isnan(value.real))
            fputs(" nan", stream);
        else
            fprintf(stream, " %.*g", type->dtype == DREF_F64 ? 12 : 5, value.real);
    }
}

/* `values`, `seen_as` and `stream` may each be NULL. */
static dref_status interpret(const dref_binding *binding, const char *const *values,
                             const dref_type *seen_as, FILE *stream, dref_error *err)
{
    const dref_typed_task *typed = binding->typed;
    const dref_signature *signature = dref_task_signature(typed->task);
    const dref_type *output_types = &binding->types[typed->first_output];
    void *inputs[DREF_MAX_ARGUMENTS] = {0};
    void *outputs[DREF_MAX_ARGUMENTS] = {0};
    void *owned[2 * DREF_MAX_ARGUMENTS];
    size_t owned_count = 0;

    for (int i = 0; i < typed->first_output; i++) {
        int position = typed->tensors[i].position;
        owned[owned_count] = make_tensor(&binding->types[i], values ? values[position] : "");
        inputs[position] = owned[owned_count++];
    }
    for (size_t i = 0; i < signature->output_count; i++) {
        if (signature->shares[i] >= 0)
            outputs[i] = inputs[signature->shares[i]];
        else
            outputs[i] = owned[owned_count++] = garbage(dref_type_bytes(&output_types[i]));
    }
    void *scratch = garbage(binding->scratch_size);

    dref_status status = dref_interpret(binding, inputs, outputs, scratch, err);
    for (size_t i = 0; stream && status == DREF_OK && i < signature->output_count; i++) {
        fputs(i ? "; " : "", stream);
        print_tensor(stream, seen_as ? seen_as : &output_types[i], outputs[i]);
    }

    for (size_t i = 0; i < owned_count; i++)
        free(owned[i]);
    free(scratch);
    return status;
}

dref_status dref_test_interpret(const dref_binding *binding, dref_error *err)
{
    return interpret(binding, NULL, NULL, NULL, err);
}

static dref_status run_stages(run *r, const char *subject, bool is_builtin, FILE *stream,
                              dref_error *err)
{
    const dref_task_arg *args = r->args;
    size_t arg_count = r->arg_fields.count;
    size_t attr_count = r->attrs.count;

    if (is_builtin) {
        const dref_builtin *builtin;
        r->stage = "instantiate";
        DREF_TRY(dref_builtin_find(subject, &builtin, err));
        DREF_TRY(dref_builtin_instantiate(builtin, r->attrs.items, attr_count, args, arg_count,
                                          &r->instance, err));
        subject = r->instance.text.data;
        args = r->instance.args;
        attr_count = 0;
    }

    r->stage = "create";
    DREF_TRY(dref_task_create(subject, NULL, r->attrs.items, attr_count, &r->task, err));
    r->stage = "type";
    DREF_TRY(dref_typed_task_create(r->task, args, arg_count, &r->typed, err));
    r->stage = "bind";
    DREF_TRY(dref_binding_create(r->typed, args, arg_count, 1, 3, &r->binding, err));

    const dref_type *output = &r->binding->types[r->typed->first_output];
    if (is_builtin) {
        ck_assert_int_eq(output->dtype, r->instance.output.dtype);
        ck_assert_uint_eq(dref_type_bytes(output), dref_type_bytes(&r->instance.output));
    }
    r->stage = "run";
    return interpret(r->binding, r->values, is_builtin ? &r->instance.output : NULL, stream, err);
}

static dref_test_outcome run_subject(const char *subject, bool is_builtin, const char *attrs,
                                     const char *args)
{
    run r = {0};
    split(args, &r.arg_fields);
    for (size_t i = 0; i < r.arg_fields.count; i++)
        r.values[i] = parse_arg(r.arg_fields.items[i], &r.args[i]);

    dref_test_parse_attrs(attrs, &r.attrs);

    dref_error err;
    dref_test_outcome outcome = {0};
    FILE *stream = fmemopen(outcome.text, sizeof outcome.text, "w");
    outcome.status = run_stages(&r, subject, is_builtin, stream, &err);
    if (outcome.status != DREF_OK)
        fprintf(stream, "%s: %s: %s", r.stage, dref_status_name(outcome.status), err.message);
    fclose(stream);
    outcome.proved = r.binding && r.binding->proved;

    dref_binding_destroy(r.binding);
    dref_typed_task_destroy(r.typed);
    dref_task_destroy(r.task);
    dref_instance_fini(&r.instance);
    if (dref_test_live_allocations() != 0)
        ck_abort_msg("memory is left after: %s", subject);
    return outcome;
}

dref_test_outcome dref_test_run_task(const char *text, const char *attrs, const char *args)
{
    return run_subject(text, false, attrs, args);
}

dref_test_outcome dref_test_run_builtin(const char *name, const char *attrs, const char *args)
{
    return run_subject(name, true, attrs, args);
}

void dref_test_expect(const dref_test_row *row, const dref_test_outcome *outcome)
{
    char pattern[2 * sizeof outcome->text];
    char *end = pattern;

    for (const char *at = row->expected; *at; at++) {
        bool is_gap = strncmp(at, "...", 3) == 0;
        if (!is_gap)
            *end++ = '\\';
        *end++ = (char)(is_gap ? '*' : *at);
        at += is_gap ? 2 : 0;
    }
    *end = '\0';

    ck_assert_msg(fnmatch(pattern, outcome->text, 0) == 0, "\n%.600s\nwanted: %s\ngot:    %s",
                  row->subject, row->expected, outcome->text);
}
