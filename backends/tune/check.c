#include "backends/tune/check.h"

#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "common/type.h"
#include "task/dummy.h"
#include "task/interpreter.h"
#include "task/number.h"

enum {
    INTERPRETER_STEPS = 4 << 20 /* some tens of milliseconds */
};

/* Calls get the first candidate whatever a search finds, so it is refused only for a gross error,
 * and not for the rounding of a long or ill-conditioned sum. */
#define INTERPRETER_SLACK 0x1p-7

/* From here on a value is taken for a mask, as -1e9 is, which says nothing of its neighbours. */
#define MASK_SIZE 1e9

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

static bool is_all_zeros(const char *data, size_t size)
{
    return size > 0 && data[0] == 0 && memcmp(data, data + 1, size - 1) == 0;
}

static dref_status fetch_input(const dref_checker *checker, int tensor, host_inputs *inputs,
                               dref_error *err)
{
    dref_driver *driver = checker->driver;
    const dref_type *type = &driver->binding->types[tensor];
    int position = driver->binding->typed->tensors[tensor].position;
    dref_bytes *room = &inputs->rooms[position];
    const void **data = &inputs->data[position];

    DREF_TRY(driver->ops->copy_out(driver, tensor, room, data, err));
    if (!dref_dtype_is(type->dtype, DREF_CLASS_FLOAT | DREF_CLASS_QUANTISED) ||
        is_shared(signature_of(checker), position) || !is_all_zeros(*data, dref_type_bytes(type)))
        return DREF_OK;

    dref_bytes_truncate(room, 0);
    *data = dref_bytes_extend(room, dref_type_bytes(type));
    if (!*data)
        return no_memory(err);

    dref_dummy_fill(driver->binding, position, room->data);
    return driver->ops->copy_in(driver, tensor, room->data, err);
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

dref_status dref_checker_init(dref_checker *checker, dref_driver *driver, dref_error *err)
{
    *checker = (dref_checker){.driver = driver};
    for (size_t i = 0; i < signature_of(checker)->output_count; i++) {
        checker->expected[i] = dref_calloc(dref_type_bytes(type_of(checker, i)), 1);
        if (!checker->expected[i])
            return no_memory(err);
    }

    host_inputs inputs = {0};
    void *scratch = dref_malloc(driver->binding->scratch_size);
    dref_status status = scratch ? DREF_OK : no_memory(err);
    for (int i = 0; i < driver->binding->typed->first_output && status == DREF_OK; i++)
        status = fetch_input(checker, i, &inputs, err);
    if (status == DREF_OK)
        status = interpret(checker, &inputs, scratch, err);

    for (size_t i = 0; i < DREF_MAX_ARGUMENTS; i++)
        dref_bytes_fini(&inputs.rooms[i]);
    dref_dealloc(scratch);
    return status;
}

void dref_checker_fini(dref_checker *checker)
{
    for (size_t i = 0; i < DREF_MAX_ARGUMENTS; i++) {
        dref_dealloc(checker->expected[i]);
        dref_dealloc(checker->known[i]);
    }
    dref_bytes_fini(&checker->room);
}

/* ---- Judging ---- */

/* All bits set are a NaN in every float. An integer gets its expected bits, with the lowest of each
 * byte turned, which keeps a bool a bool. */
dref_status dref_checker_soil(dref_checker *checker, dref_error *err)
{
    dref_driver *driver = checker->driver;
    const dref_signature *signature = signature_of(checker);

    for (size_t i = 0; i < signature->output_count; i++) {
        const dref_type *type = type_of(checker, i);
        size_t size = dref_type_bytes(type);
        if (signature->shares[i] >= 0 || size == 0)
            continue;

        dref_bytes_truncate(&checker->room, 0);
        uint8_t *dirt = dref_bytes_extend(&checker->room, size);
        if (!dirt)
            return no_memory(err);

        if (dref_dtype_is(type->dtype, DREF_CLASS_FLOAT)) {
            memset(dirt, UINT8_MAX, size);
        } else {
            for (size_t at = 0; at < size; at++)
                dirt[at] = ((const uint8_t *)checker->expected[i])[at] ^ 1;
        }
        DREF_TRY(driver->ops->copy_in(driver, tensor_of(checker, i), dirt, err));
    }
    return DREF_OK;
}

static bool holds_only_f64(const dref_binding *binding)
{
    for (int i = 0; i < binding->typed->tensor_count; i++) {
        dref_dtype dtype = binding->types[i].dtype;
        if (dtype != DREF_F64 && dref_dtype_is(dtype, DREF_CLASS_FLOAT | DREF_CLASS_QUANTISED))
            return false;
    }
    return true;
}

/* How far apart two orders of a sum may leave a float, beside its own size plus the usual one: two
 * roundings of a 16-bit float, or a few hundred of a wider one. */
static double tolerance_of(const dref_binding *binding, dref_dtype dtype)
{
    if (dtype == DREF_BF16)
        return 0x1p-6;
    if (dtype == DREF_F16)
        return 0x1p-9;
    return dtype == DREF_F64 && holds_only_f64(binding) ? 0x1p-42 : 0x1p-15;
}

static double mean_size(const dref_type *type, const void *data)
{
    double total = 0;
    size_t count = 0;
    for (size_t at = 0, end = dref_type_elements(type); at < end; at++) {
        double size = fabs(dref_number_load(type->dtype, data, (int64_t)at).real);
        if (size < MASK_SIZE) {
            total += size;
            count++;
        }
    }
    return count ? total / (double)count : 0;
}

static bool is_close(double got, double expected, double tolerance, double scale)
{
    if (!isfinite(expected))
        return isnan(expected) ? isnan(got) : got == expected;
    return fabs(got - expected) <= tolerance * (fabs(expected) + scale);
}

static dref_status compare(const dref_checker *checker, size_t output, const void *data,
                           dref_error *err)
{
    const dref_binding *binding = checker->driver->binding;
    const dref_type *type = type_of(checker, output);
    const uint8_t *known = checker->has_reference ? NULL : checker->known[output];
    bool is_float = dref_dtype_is(type->dtype, DREF_CLASS_FLOAT);
    double tolerance =
        tolerance_of(binding, type->dtype) + (checker->has_reference ? 0 : INTERPRETER_SLACK);

    for (size_t at = 0, end = dref_type_elements(type); at < end; at++) {
        if (known && !known[at])
            continue;

        dref_number got = dref_number_load(type->dtype, data, (int64_t)at);
        dref_number expected =
            dref_number_load(type->dtype, checker->expected[output], (int64_t)at);
        if (is_float ? is_close(got.real, expected.real, tolerance, checker->scale[output])
                     : got.integer == expected.integer)
            continue;

        return dref_fail(err, DREF_MISMATCH, "element %zu of '%s' is %.9g, not %.9g", at,
                         binding->typed->tensors[tensor_of(checker, output)].name,
                         is_float ? got.real : (double)got.integer,
                         is_float ? expected.real : (double)expected.integer);
    }
    return DREF_OK;
}

static dref_status judge_output(dref_checker *checker, size_t output, dref_error *err)
{
    dref_driver *driver = checker->driver;
    const dref_type *type = type_of(checker, output);
    size_t size = dref_type_bytes(type);
    if (size == 0)
        return DREF_OK;

    const void *data;
    DREF_TRY(driver->ops->copy_out(driver, tensor_of(checker, output), &checker->room, &data, err));
    if (checker->has_reference)
        return memcmp(data, checker->expected[output], size) == 0
                   ? DREF_OK
                   : compare(checker, output, data, err);

    if (dref_dtype_is(type->dtype, DREF_CLASS_FLOAT))
        checker->scale[output] = mean_size(type, data);
    DREF_TRY(compare(checker, output, data, err));
    memcpy(checker->expected[output], data, size);
    return DREF_OK;
}

dref_status dref_checker_judge(dref_checker *checker, dref_error *err)
{
    for (size_t i = 0; i < signature_of(checker)->output_count; i++)
        DREF_TRY(judge_output(checker, i, err));
    checker->has_reference = true;
    return DREF_OK;
}
