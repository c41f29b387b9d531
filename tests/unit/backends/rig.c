#include "tests/unit/backends/rig.h"

#include <ftw.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/extent.h"
#include "common/map.h"
#include "common/type.h"
#include "task/builtin.h"
#include "task/number.h"

#ifdef DREF_WITH_CUDA
#include "backends/cuda/device.h"
#endif

enum {
    CANARY = 0xa5,
    GARBAGE = 0xff,
    OPEN_FOLDERS = 16,
    WORKER_RANK = 1,
    NUM_WORKERS = 3,
    CARD_TARGETS = 2,
    CARD_GUARD = 256, /* bytes on each side of a tensor */
};

/* ---- Folders ---- */

static char suite_folder[] = P_tmpdir "/dref-backends-XXXXXX";

static void make_suite_folder(void)
{
    ck_assert_ptr_nonnull(mkdtemp(suite_folder));
    setenv("DREF_CACHE_DIR", suite_folder, 1);
    unsetenv("DREF_INTERPRET");
}

static int remove_one(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about;
    (void)kind;
    (void)place;
    return remove(path);
}

static void remove_suite_folder(void)
{
    nftw(suite_folder, remove_one, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
}

Suite *rig_suite_create(const char *name, TCase **out_case)
{
    Suite *suite = dref_test_suite_create(name, out_case);
    tcase_add_unchecked_fixture(*out_case, make_suite_folder, remove_suite_folder);
    return suite;
}

const char *rig_make_folder(void)
{
    static char path[sizeof suite_folder + sizeof "/XXXXXX"];
    snprintf(path, sizeof path, "%s/XXXXXX", suite_folder);
    ck_assert_ptr_nonnull(mkdtemp(path));
    return path;
}

/* ---- Guarded memory ---- */

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static size_t usable_size(size_t size)
{
    return (size / page_size() + 2) * page_size();
}

void *guarded_alloc(size_t size)
{
    size_t usable = usable_size(size);
    char *start =
        mmap(NULL, usable + 2 * page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ck_assert(start != MAP_FAILED);
    start += page_size();
    ck_assert_int_eq(mprotect(start, usable, PROT_READ | PROT_WRITE), 0);

    memset(start, CANARY, usable - size);
    return memset(start + usable - size, GARBAGE, size);
}

void guarded_release(void *memory, size_t size)
{
    size_t before = usable_size(size) - size;
    unsigned char *start = (unsigned char *)memory - before;
    ck_assert_msg(start[0] == CANARY && memcmp(start, start + 1, before - 1) == 0,
                  "bytes before a tensor were written");
    munmap(start - page_size(), usable_size(size) + 2 * page_size());
}

/* ---- Calls ---- */

static dref_number random_value(dref_dtype dtype, fill kind, uint64_t *random)
{
    static const double special[] = {NAN, INFINITY, -INFINITY, 0, -0.0, 0.5, -1.5, 65520, 1e-40};
    uint64_t bits = dref_test_random(random);
    uint64_t choice = kind == FILL_WILD ? dref_test_random(random) % 8 : 0;

    if (dtype == DREF_BOOL)
        return (dref_number){.natural = bits % 2};
    if (!dref_dtype_is(dtype, DREF_CLASS_FLOAT))
        return (dref_number){.natural = choice < 4 ? bits % 5 - choice : bits};
    if (choice < 3)
        return (dref_number){.real = (double)(bits % 33) / 8 - 2};
    if (choice == 3)
        return (dref_number){.real = special[bits % DREF_COUNT(special)]};
    return (dref_number){.real = ldexp((double)(int64_t)bits, (int)(bits % 64) - 90)};
}

/* A tame scale keeps the elements within a few units, with few enough bits that sums stay exact. */
static void fill_blocks(const dref_type *type, uint8_t *blocks, fill kind, uint64_t *random)
{
    static const double tame_scales[] = {1, -1, 0.5, 1.5};
    size_t block_size = dref_dtype_block_size(type->dtype);
    size_t size = dref_type_bytes(type);
    for (size_t i = 0; i < size; i++)
        blocks[i] = (uint8_t)dref_test_random(random);

    for (size_t at = 0; at < size; at += block_size) {
        double tame = tame_scales[blocks[at] % DREF_COUNT(tame_scales)];
        dref_number scale = {.real = tame / (type->dtype == DREF_Q8 ? 64 : 4)};
        dref_number_store(DREF_F16, blocks + at, 0,
                          kind == FILL_WILD ? random_value(DREF_F16, kind, random) : scale);
    }
}

static void add_argument(call *c, const char *text, fill kind, uint64_t *random)
{
    dref_error err;
    dref_task_arg *arg = &c->args[c->arg_count++];
    if (!strchr(text, '[')) {
        arg->scalar = strchr(text, '.')
                          ? (dref_scalar){DREF_KIND_FLOAT, .real = strtod(text, NULL)}
                          : (dref_scalar){DREF_KIND_INT, .integer = strtoll(text, NULL, 10)};
        return;
    }

    arg->scalar.kind = DREF_KIND_TENSOR;
    ASSERT_OK(dref_type_parse(text + strspn(text, " "), &arg->type, &err));
    if (kind == FILL_NONE)
        return;

    void *data = c->data[c->arg_count - 1] = guarded_alloc(dref_type_bytes(&arg->type));
    if (dref_dtype_is(arg->type.dtype, DREF_CLASS_QUANTISED)) {
        fill_blocks(&arg->type, data, kind, random);
        return;
    }

    int64_t count = (int64_t)dref_type_elements(&arg->type);
    for (int64_t i = 0; i < count; i++)
        dref_number_store(arg->type.dtype, data, i, random_value(arg->type.dtype, kind, random));
}

static void parse_call(call *c, const char *what, fill kind, char *arguments)
{
    uint64_t random = dref_hash(dref_test_seed(), arguments, strlen(arguments));
    *c = (call){.what = what};
    for (char *rest = arguments; rest && *rest;)
        add_argument(c, strsep(&rest, ";"), kind, &random);
}

void call_init(call *c, const char *what, fill kind, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    parse_call(c, what, kind, text);
}

static bool is_task(const call *c)
{
    return strchr(c->what, '(') != NULL;
}

void call_fini(call *c)
{
    for (size_t i = 0; i < c->arg_count; i++) {
        if (c->data[i])
            guarded_release(c->data[i], dref_type_bytes(&c->args[i].type));
    }
}

bound_call call_bind(const call *c)
{
    dref_error err;
    dref_instance instance = {0};
    if (!is_task(c)) {
        const dref_builtin *builtin;
        ASSERT_OK(dref_builtin_find(c->what, &builtin, &err));
        ASSERT_OK(dref_builtin_instantiate(builtin, c->attrs, c->attr_count, c->args, c->arg_count,
                                           &instance, &err));
    }

    bound_call bound;
    const dref_task_arg *args = is_task(c) ? c->args : instance.args;
    ASSERT_OK(dref_task_create(is_task(c) ? c->what : instance.text.data, NULL, c->attrs,
                               is_task(c) ? c->attr_count : 0, &bound.task, &err));
    ASSERT_OK(dref_typed_task_create(bound.task, args, c->arg_count, &bound.typed, &err));
    ASSERT_OK(dref_binding_create(bound.typed, args, c->arg_count, WORKER_RANK, NUM_WORKERS,
                                  &bound.binding, &err));
    dref_instance_fini(&instance);
    return bound;
}

void bound_call_fini(bound_call *bound)
{
    dref_binding_destroy(bound->binding);
    dref_typed_task_destroy(bound->typed);
    dref_task_destroy(bound->task);
}

void result_fini(result *r)
{
    for (size_t i = 0; i < r->count; i++)
        guarded_release(r->data[i], dref_type_bytes(&r->types[i]));
}

/* ---- Backends ---- */

rig rig_open(int target, int threads)
{
    dref_error err;
    rig r = {0};
    ASSERT_OK(dref_cpu_create(threads, target < 0 ? NULL : dref_cpu_target_at((size_t)target),
                              &r.backend, &err));
    ASSERT_OK(dref_library_create(r.backend, &r.library, &err));
    return r;
}

rig rig_open_interpreter(void)
{
    setenv("DREF_INTERPRET", "1", 1);
    rig r = rig_open(-1, 1);
    unsetenv("DREF_INTERPRET");
    return r;
}

bool rig_is_on_card(void)
{
    const char *device = getenv("DREF_TEST_DEVICE");
    return device && (strcmp(device, "fake") == 0 || strcmp(device, "gpu") == 0);
}

int rig_targets(void)
{
    return rig_is_on_card() ? CARD_TARGETS : RIG_TARGETS;
}

rig rig_open_chosen(int target, int threads)
{
    if (!rig_is_on_card())
        return rig_open(target, threads);

    dref_error err;
    rig r = {0};
    bool is_large = target % CARD_TARGETS == 1;
    setenv("DREF_NO_CUBLAS", is_large ? "0" : "1", 1);
    ASSERT_OK(dref_backend_create(&(dref_backend_config){.device = "cuda:0"}, &r.backend, &err));
#ifdef DREF_WITH_CUDA
    dref_cuda_device_of(r.backend)->limits.multiprocessors = is_large ? RIG_LARGE_CARD_SIZE : 2;
#endif
    ASSERT_OK(dref_library_create(r.backend, &r.library, &err));
    return r;
}

void rig_close(rig *r)
{
    free(r->text);
    dref_function_release(r->function);
    dref_library_destroy(r->library);
    dref_backend_destroy(r->backend);
}

static dref_status define(rig *r, const call *c, dref_error *err)
{
    if (r->function && r->text && c->attr_count == 0 && strcmp(r->text, c->what) == 0)
        return DREF_OK;

    free(r->text);
    r->text = c->attr_count == 0 ? strdup(c->what) : NULL;
    dref_function_release(r->function);
    return dref_function_create(r->library, c->what, NULL, c->attrs, c->attr_count, &r->function,
                                err);
}

static dref_plan_request request_of(const rig *r, const call *c)
{
    return (dref_plan_request){
        .function = is_task(c) ? r->function : NULL,
        .builtin = c->what,
        .attrs = c->attrs,
        .attr_count = c->attr_count,
        .args = c->args,
        .arg_count = c->arg_count,
        .worker_rank = WORKER_RANK,
        .num_workers = NUM_WORKERS,
    };
}

dref_status rig_plan(rig *r, const call *c, const dref_plan **out_plan, dref_error *err)
{
    if (is_task(c))
        DREF_TRY(define(r, c, err));

    dref_plan_request request = request_of(r, c);
    return dref_library_plan(r->library, &request, out_plan, err);
}

/* The plain schedule gives right results too, and so would hide a default that is broken. */
static void assert_no_fallback(rig *r, const call *c)
{
    dref_error err;
    dref_binding *binding;
    dref_choice choice;
    dref_plan_request request = request_of(r, c);
    ASSERT_OK(dref_library_bind(r->library, &request, &binding, &choice, &err));
    dref_binding_destroy(binding);
    ck_assert_msg(choice.chooser != DREF_CHOOSER_FALLBACK, "the default failed: %.900s", c->what);
}

/* ---- Cards ----
 * Guard bytes follow a tensor at once. The stand-ins would see a stray write only beyond its
 * allocation, and a real card not even there. */

static dref_memory *send_to_card(dref_backend *backend, const void *data, size_t size)
{
    dref_error err;
    size_t whole = size + 2 * CARD_GUARD;
    char *image = memset(guarded_alloc(whole), GARBAGE, whole);
    memcpy(image + CARD_GUARD, data, size);

    dref_memory *memory;
    ASSERT_OK(backend->ops->alloc(backend, whole, &memory, &err));
    ASSERT_OK(backend->ops->write(backend, memory, 0, image, whole, &err));
    guarded_release(image, whole);
    return (dref_memory *)((char *)memory + CARD_GUARD);
}

/* An input must come back as it was. */
static void take_from_card(dref_backend *backend, dref_memory *inner, void *data, size_t size,
                           bool is_input)
{
    dref_error err;
    size_t whole = size + 2 * CARD_GUARD;
    dref_memory *memory = (dref_memory *)((char *)inner - CARD_GUARD);
    unsigned char *image = guarded_alloc(whole);
    ASSERT_OK(backend->ops->read(backend, memory, 0, image, whole, &err));
    backend->ops->release(backend, memory, whole);

    unsigned char guard[CARD_GUARD];
    memset(guard, GARBAGE, sizeof guard);
    ck_assert_msg(memcmp(image, guard, CARD_GUARD) == 0 &&
                      memcmp(image + CARD_GUARD + size, guard, CARD_GUARD) == 0,
                  "bytes around a tensor were written");
    if (is_input)
        ck_assert_msg(memcmp(image + CARD_GUARD, data, size) == 0, "an input was written");
    else
        memcpy(data, image + CARD_GUARD, size);
    guarded_release(image, whole);
}

static dref_status await_fault(dref_backend *backend, dref_error *fault)
{
    dref_error err;
    dref_stream_progress progress;
    ASSERT_OK(dref_backend_finish(backend, &err));
    ASSERT_OK(backend->ops->progress(backend, &progress, &err));
    if (!progress.faulted)
        return DREF_OK;

    *fault = progress.fault;
    return fault->code;
}

static dref_status launch_on_card(dref_backend *backend, const dref_plan *plan, const call *c,
                                  const result *outputs, void *scratch, dref_error *err)
{
    dref_memory *inputs[RIG_MAX_TENSORS] = {0};
    dref_memory *written[RIG_MAX_TENSORS];
    bool is_shared[RIG_MAX_TENSORS] = {0};

    for (size_t i = 0; i < outputs->count; i++) {
        written[i] = send_to_card(backend, outputs->data[i], dref_type_bytes(&outputs->types[i]));
        if (plan->shares[i] >= 0) {
            inputs[plan->shares[i]] = written[i];
            is_shared[plan->shares[i]] = true;
        }
    }
    for (size_t i = 0; i < c->arg_count; i++) {
        if (c->data[i] && !is_shared[i])
            inputs[i] = send_to_card(backend, c->data[i], dref_type_bytes(&c->args[i].type));
    }

    dref_launch_memory memory = {inputs, written,
                                 send_to_card(backend, scratch, plan->scratch_size)};
    ck_assert_msg(dref_plan_launch(plan, &memory, err) == DREF_OK, "%s", err->message);
    dref_status status = await_fault(backend, err);

    take_from_card(backend, memory.scratch, scratch, plan->scratch_size, false);
    for (size_t i = 0; i < outputs->count; i++)
        take_from_card(backend, written[i], outputs->data[i], dref_type_bytes(&outputs->types[i]),
                       false);
    for (size_t i = 0; i < c->arg_count; i++) {
        if (c->data[i] && !is_shared[i])
            take_from_card(backend, inputs[i], c->data[i], dref_type_bytes(&c->args[i].type), true);
    }
    return status;
}

/* ---- Running ---- */

dref_status rig_run(rig *r, const call *c, result *out_result, dref_error *err)
{
    const dref_plan *plan;
    *out_result = (result){0};
    DREF_TRY(rig_plan(r, c, &plan, err));

    dref_memory *inputs[RIG_MAX_TENSORS];
    memcpy(inputs, c->data, sizeof inputs);
    for (size_t i = 0; i < plan->output_count; i++) {
        size_t size = dref_type_bytes(&plan->outputs[i]);
        out_result->types[i] = plan->outputs[i];
        out_result->data[out_result->count++] = guarded_alloc(size);
        if (plan->shares[i] >= 0)
            inputs[plan->shares[i]] = memcpy(out_result->data[i], c->data[plan->shares[i]], size);
    }

    size_t scratch_size = (plan->scratch_size + 7) / 8 * 8;
    dref_launch_memory memory = {inputs, (dref_memory **)out_result->data,
                                 guarded_alloc(scratch_size)};
    dref_status status = r->backend->ops->host_address
                             ? dref_plan_launch(plan, &memory, err)
                             : launch_on_card(r->backend, plan, c, out_result, memory.scratch, err);
    guarded_release(memory.scratch, scratch_size);
    return status;
}

/* ---- Comparing ---- */

static bool agree(dref_dtype dtype, dref_number got, dref_number expected, double tolerance)
{
    if (!dref_dtype_is(dtype, DREF_CLASS_FLOAT))
        return got.natural == expected.natural;
    if (isnan(expected.real))
        return isnan(got.real);
    return got.real == expected.real ||
           (isfinite(expected.real) &&
            fabs(got.real - expected.real) <= tolerance * (1 + fabs(expected.real)));
}

/* Check's messages are too short to hold a task. */
static void print_call(const rig *r, const call *c)
{
    fprintf(stderr, "%s\non %s, with seed %llu and", c->what, r->backend->description,
            (unsigned long long)dref_test_seed());
    for (size_t i = 0; i < c->arg_count; i++)
        fprintf(stderr, " %s", c->data[i] ? dref_type_format(&c->args[i].type).text : "a scalar");
    for (size_t i = 0; i < c->attr_count; i++) {
        if (c->attrs[i].value.kind == DREF_KIND_STRING)
            fprintf(stderr, " %s=%s", c->attrs[i].name, c->attrs[i].value.string);
    }
    fprintf(stderr, "\n");
}

void rig_assert_same(const rig *r, const call *c, const result *got, const result *expected,
                     double tolerance)
{
    for (size_t output = 0; output < expected->count; output++) {
        dref_dtype dtype = expected->types[output].dtype;
        int64_t count = (int64_t)dref_type_elements(&expected->types[output]);
        for (int64_t i = 0; i < count; i++) {
            dref_number a = dref_number_load(dtype, got->data[output], i);
            dref_number b = dref_number_load(dtype, expected->data[output], i);
            if (agree(dtype, a, b, tolerance))
                continue;

            print_call(r, c);
            ck_abort_msg("element %lld of output %zu is %.17g (%#llx), not %.17g (%#llx)",
                         (long long)i, output, a.real, (unsigned long long)a.natural, b.real,
                         (unsigned long long)b.natural);
        }
    }
}

/* A launch that fell back on the interpreter would agree with it, and show nothing. */
static void assert_kernel_serves(const call *c)
{
    dref_error err;
    dref_schedule schedule;
    bound_call bound = call_bind(c);
    ASSERT_OK(dref_schedule_init(&schedule, bound.typed, &err));
    ck_assert_msg(dref_schedule_serves(&schedule, bound.binding), "interpreted: %.900s", c->what);

    dref_schedule_fini(&schedule);
    bound_call_fini(&bound);
}

dref_status rig_compare(rig *r, const call *c, double tolerance)
{
    rig reference = rig_open_interpreter();
    dref_error got_error = {0};
    dref_error expected_error = {0};
    result got;
    result expected;
    dref_status status = rig_run(r, c, &got, &got_error);
    dref_status expected_status = rig_run(&reference, c, &expected, &expected_error);

    if (status != expected_status || status == DREF_INVALID_ARGUMENT) {
        print_call(r, c);
        ck_abort_msg("compiled: '%s'; interpreted: '%s'", got_error.message,
                     expected_error.message);
    }
    if (status == DREF_OK) {
        rig_assert_same(r, c, &got, &expected, tolerance);
        assert_no_fallback(r, c);
    }
    if (status == DREF_OK && is_task(c) && !dref_is_gpu(&r->backend->gpu))
        assert_kernel_serves(c);

    result_fini(&got);
    result_fini(&expected);
    rig_close(&reference);
    return status;
}

void rig_check(rig *r, const char *what, double tolerance, const char *format, ...)
{
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);

    call c;
    parse_call(&c, what, FILL_TAME, text);
    ck_assert_str_eq(dref_status_name(rig_compare(r, &c, tolerance)), dref_status_name(DREF_OK));
    call_fini(&c);
}
