#include "backends/tune/check.h"

#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "common/type.h"
#include "task/dummy.h"
#include "task/interpreter.h"
#include "task/number.h"

enum {
    INTERPRETER_STEPS = 4 << 20, /* some tens of milliseconds */
    DIRT_SIZE = 1 << 20,         /* is copied in at a time */
};

/* Calls get the first candidate whatever a search finds, so it is refused only for a gross error,
 * and not for the rounding of a long or ill-conditioned sum. */
#define INTERPRETER_SLACK 0x1p-7

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory to check candidates");
}

static const dref_signature *signature_of(const dref_checker *checker)
{
    return dref_task_signature(checker->driver->binding->typed->task);
}

static int tensor_of(const dref_checker *checker, size_t output)
{
    return checker->driver->binding->typed->first_output + (int)output;
}

static const dref_type *type_of(const dref_checker *checker, size_t output)
{
    return &checker->driver->binding->types[tensor_of(checker, output)];
}

/* ---- Asking the interpreter ---- */

/* The inputs as the host sees them, by position. */
typedef struct host_inputs {
    const void *data[DREF_MAX_ARGUMENTS];
    dref_bytes rooms[DREF_MAX_ARGUMENTS];
} host_inputs;

static bool is_shared(const dref_signature *signature, int position)
{
    return memchr(signature->shares, position, signature->output_count) != NULL;
}

static bool is_constant(const dref_type *type, const char *data)
{
    size_t block = dref_dtype_block_size(type->dtype);
    return memcmp(data, data + block, dref_type_bytes(type) - block) == 0;
}

static dref_status fetch_input(dref_checker *checker, int tensor, dref_make_up make_up,
                               host_inputs *inputs, dref_error *err)
{
    dref_driver *driver = checker->driver;
    const dref_type *type = &driver->binding->types[tensor];
    int position = driver->binding->typed->tensors[tensor].position;
    dref_bytes *room = &inputs->rooms[position];
    const void **data = &inputs->data[position];

    DREF_TRY(driver->ops->copy_out(driver, tensor, room, data, err));
    if (make_up == DREF_MAKE_UP_NONE || dref_type_bytes(type) == 0 ||
        !dref_dtype_is(type->dtype, DREF_CLASS_FLOAT | DREF_CLASS_QUANTISED) ||
        is_shared(signature_of(checker), position) ||
        (make_up == DREF_MAKE_UP_CONSTANTS && !is_constant(type, *data)))
        return DREF_OK;

    dref_bytes_truncate(room, 0);
    if (!dref_bytes_extend(room, dref_type_bytes(type)))
        return no_memory(err);

    checker->has_made_up = true;
    dref_dummy_fill(driver->binding, position, room->data);
    DREF_TRY(driver->ops->copy_in(driver, tensor, 0, dref_bytes_view(room), err));
    DREF_TRY(driver->ops->sync(driver, err));

    /* If the host can see the fork's copy, it needs none of its own. */
    dref_bytes_fini(room);
    return driver->ops->copy_out(driver, tensor, room, data, err);
}

static void reset_shared_outputs(const dref_checker *checker, const host_inputs *inputs)
{
    const dref_signature *signature = signature_of(checker);
    for (size_t i = 0; i < signature->output_count; i++) {
        size_t size = dref_type_bytes(type_of(checker, i));
        if (signature->shares[i] >= 0 && size > 0)
            memcpy(checker->expected[i], inputs->data[signature->shares[i]], size);
    }
}

/* The system commits no memory to the parts of these blocks that a sample leaves untouched. */
static dref_status interpret(dref_checker *checker, const host_inputs *inputs, void *scratch,
                             dref_error *err)
{
    const dref_binding *binding = checker->driver->binding;
    void *const *data = (void *const *)inputs->data;
    reset_shared_outputs(checker, inputs);
    dref_status status =
        dref_interpret_within(binding, data, checker->expected, scratch, INTERPRETER_STEPS, err);
    if (status != DREF_TIMEOUT)
        return status;

    for (size_t i = 0; i < signature_of(checker)->output_count; i++) {
        checker->known[i] = dref_calloc(dref_type_elements(type_of(checker, i)), 1);
        if (!checker->known[i])
            return no_memory(err);
    }
    reset_shared_outputs(checker, inputs);
    return dref_interpret_sample(binding, data, checker->expected, scratch, INTERPRETER_STEPS,
                                 checker->known, err);
}

dref_status dref_checker_init(dref_checker *checker, dref_driver *driver, dref_make_up make_up,
                              dref_error *err)
{
    *checker = (dref_checker){.driver = driver};
    for (size_t i = 0; i < signature_of(checker)->output_count; i++)
        DREF_TRY(driver->ops->lend(driver, tensor_of(checker, i), &checker->expected[i], err));

    host_inputs inputs = {0};
    void *scratch = dref_malloc(driver->binding->scratch_size);
    dref_status status = scratch ? DREF_OK : no_memory(err);
    for (int i = 0; i < driver->binding->typed->first_output && status == DREF_OK; i++)
        status = fetch_input(checker, i, make_up, &inputs, err);
    if (status == DREF_OK)
        status = interpret(checker, &inputs, scratch, err);

    for (size_t i = 0; i < DREF_MAX_ARGUMENTS; i++)
        dref_bytes_fini(&inputs.rooms[i]);
    dref_dealloc(scratch);
    return status;
}

void dref_checker_fini(dref_checker *checker)
{
    for (size_t i = 0; i < DREF_MAX_ARGUMENTS; i++)
        dref_dealloc(checker->known[i]);
    dref_bytes_fini(&checker->room);
}

/* ---- Soiling ---- */

/* A float gets a NaN, which has all bits set, or zero where a NaN is expected. An integer gets its
 * expected bits with the lowest turned, which keeps a bool a bool. */
static void make_dirt(dref_dtype dtype, const uint8_t *expected, uint8_t *dirt, size_t size)
{
    size_t width = dref_dtype_block_size(dtype);
    if (!dref_dtype_is(dtype, DREF_CLASS_FLOAT)) {
        for (size_t at = 0; at < size; at++)
            dirt[at] = expected[at] ^ 1;
        return;
    }

    memset(dirt, UINT8_MAX, size);
    for (size_t at = 0; at < size / width; at++) {
        if (isnan(dref_number_load(dtype, expected, (int64_t)at).real))
            memset(dirt + at * width, 0, width);
    }
}

static dref_status soil_output(dref_checker *checker, size_t output, dref_error *err)
{
    dref_driver *driver = checker->driver;
    const dref_type *type = type_of(checker, output);
    const uint8_t *expected = checker->expected[output];

    for (size_t at = 0, end = dref_type_bytes(type); at < end; at += DIRT_SIZE) {
        size_t size = DREF_MIN_OF(end - at, DIRT_SIZE);
        dref_bytes_truncate(&checker->room, 0);
        uint8_t *dirt = dref_bytes_extend(&checker->room, size);
        if (!dirt)
            return no_memory(err);

        make_dirt(type->dtype, expected + at, dirt, size);
        DREF_TRY(driver->ops->copy_in(driver, tensor_of(checker, output), at,
                                      dref_bytes_view(&checker->room), err));
    }
    return DREF_OK;
}

dref_status dref_checker_soil(dref_checker *checker, dref_error *err)
{
    const dref_signature *signature = signature_of(checker);
    for (size_t i = 0; i < signature->output_count; i++) {
        if (signature->shares[i] < 0)
            DREF_TRY(soil_output(checker, i, err));
    }
    return DREF_OK;
}

/* ---- Judging ---- */

/* Of the elements that are `known`, or of all. A float has a `yardstick`. */
static dref_status compare(const dref_checker *checker, size_t output, const void *data,
                           const uint8_t *known, dref_yardstick *yardstick, dref_error *err)
{
    const dref_type *type = type_of(checker, output);
    bool is_float = dref_dtype_is(type->dtype, DREF_CLASS_FLOAT);

    for (size_t at = 0, end = dref_type_elements(type); at < end; at++) {
        if (known && !known[at])
            continue;

        dref_number got = dref_number_load(type->dtype, data, (int64_t)at);
        dref_number expected =
            dref_number_load(type->dtype, checker->expected[output], (int64_t)at);
        if (is_float ? dref_yardstick_allows(yardstick, at, got.real, expected.real)
                     : got.integer == expected.integer)
            continue;

        return dref_fail(err, DREF_MISMATCH, "element %zu of '%s' is %.9g, not %.9g", at,
                         checker->driver->binding->typed->tensors[tensor_of(checker, output)].name,
                         is_float ? got.real : (double)got.integer,
                         is_float ? expected.real : (double)expected.integer);
    }
    return DREF_OK;
}

/* Compares the first candidate's output with the interpreter's, and keeps it in place of that. */
static dref_status adopt(dref_checker *checker, size_t output, const void *data, dref_error *err)
{
    const dref_type *type = type_of(checker, output);
    dref_yardstick *kept = &checker->yardsticks[output];
    if (dref_dtype_is(type->dtype, DREF_CLASS_FLOAT))
        *kept = dref_yardstick_of(checker->driver->binding, tensor_of(checker, output), data);

    dref_yardstick lenient = *kept;
    lenient.share += INTERPRETER_SLACK;
    if (compare(checker, output, data, checker->known[output], &lenient, err) != DREF_OK) {
        dref_error_prefix(err, "it differs from the interpreter");
        return DREF_MISMATCH;
    }

    kept->model = memcpy(checker->expected[output], data, dref_type_bytes(type));
    return DREF_OK;
}

static dref_status judge_output(dref_checker *checker, size_t output, dref_error *err)
{
    dref_driver *driver = checker->driver;
    size_t size = dref_type_bytes(type_of(checker, output));
    if (size == 0)
        return DREF_OK;

    const void *data;
    DREF_TRY(driver->ops->copy_out(driver, tensor_of(checker, output), &checker->room, &data, err));
    if (!checker->has_reference)
        return adopt(checker, output, data, err);
    if (memcmp(data, checker->expected[output], size) == 0)
        return DREF_OK;
    return compare(checker, output, data, NULL, &checker->yardsticks[output], err);
}

static bool expects_only_nans(const dref_checker *checker)
{
    bool has_elements = false;
    for (size_t i = 0; i < signature_of(checker)->output_count; i++) {
        const dref_type *type = type_of(checker, i);
        for (size_t at = 0, end = dref_type_elements(type); at < end; at++) {
            if (!dref_dtype_is(type->dtype, DREF_CLASS_FLOAT) ||
                !isnan(dref_number_load(type->dtype, checker->expected[i], (int64_t)at).real))
                return false;
            has_elements = true;
        }
    }
    return has_elements;
}

dref_status dref_checker_judge(dref_checker *checker, dref_error *err)
{
    for (size_t i = 0; i < signature_of(checker)->output_count; i++)
        DREF_TRY(judge_output(checker, i, err));

    checker->has_reference = true;
    if (expects_only_nans(checker))
        return dref_fail(err, DREF_MISMATCH, "its results are all NaN");
    return DREF_OK;
}
