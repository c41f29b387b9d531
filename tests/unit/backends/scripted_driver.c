#include "tests/unit/backends/scripted_driver.h"

#include <stdlib.h>
#include <string.h>

#include "common/type.h"
#include "task/interpreter.h"

enum {
    INPUT,
    OUTPUT
};

static const dref_knob knobs[] = {
    {"plain", "", {1}},
    [KNOB_A] = {"a", "", {1, 2, 4}},
    [KNOB_B] = {"b", "", {1, 2, 3}},
    [KNOB_IDLE] = {"idle", "", {1}},
};

static scripted_driver *self_of(dref_driver *driver)
{
    return (scripted_driver *)driver;
}

static const dref_setting *setting_of(const dref_kernel *kernel)
{
    return (const dref_setting *)kernel;
}

/* ---- The script ---- */

static dref_setting parse(const scripted_driver *self, const char *text)
{
    dref_error err;
    dref_setting setting;
    ASSERT_OK(dref_setting_parse(&self->generator.knobs, text, &setting, &err));
    return setting;
}

static mishap *find_mishap(scripted_driver *self, const dref_setting *setting)
{
    for (mishap *m = self->mishaps; m->setting; m++) {
        dref_setting victim = parse(self, m->setting);
        if (dref_setting_equal(&victim, setting))
            return m;
    }
    return NULL;
}

static dref_status pass(scripted_driver *self, const dref_setting *setting, dref_phase phase,
                        dref_error *err)
{
    ck_assert_msg(self->poison.code == DREF_OK, "a poisoned device was used");
    mishap *m = find_mishap(self, setting);
    if (!m || m->flaw || m->phase != phase || m->spared-- > 0)
        return DREF_OK;

    self->culprit = m->culprit;
    return dref_fail(err, m->cause, "%s broke in %s", m->setting, dref_phase_name(phase));
}

static dref_status pass_all(scripted_driver *self, const dref_setting *setting, dref_phase first,
                            dref_phase last, dref_phase *out_phase, dref_error *err)
{
    for (*out_phase = first; *out_phase <= last; ++*out_phase)
        DREF_TRY(pass(self, setting, *out_phase, err));
    return DREF_OK;
}

/* ---- Code ---- */

static dref_device_identity identity(dref_driver *driver)
{
    return (dref_device_identity){&self_of(driver)->generator, self_of(driver)->threads};
}

static dref_status capabilities(dref_driver *driver, dref_search_space *out_space, dref_error *err)
{
    (void)err;
    const scripted_driver *self = self_of(driver);
    *out_space = (dref_search_space){.knobs = 1 << DREF_KNOB_PLAIN | 1 << KNOB_A | 1 << KNOB_B};
    for (; self->seeds[out_space->seed_count]; out_space->seed_count++)
        out_space->seeds[out_space->seed_count] = parse(self, self->seeds[out_space->seed_count]);
    return DREF_OK;
}

static dref_status limits(dref_driver *driver, const dref_setting *setting, dref_phase *out_phase,
                          dref_error *err)
{
    return pass_all(self_of(driver), setting, DREF_PHASE_TRANSFORM, DREF_PHASE_LIMITS, out_phase,
                    err);
}

static dref_status load(scripted_driver *self, const dref_setting *setting, dref_phase first,
                        dref_kernel **out_kernel, dref_phase *out_phase, dref_error *err)
{
    DREF_TRY(pass_all(self, setting, first, DREF_PHASE_LINK, out_phase, err));
    dref_setting *kernel = malloc(sizeof *kernel);
    ck_assert_ptr_nonnull(kernel);
    *kernel = *setting;
    *out_kernel = (dref_kernel *)kernel;
    self->live_kernels++;
    return DREF_OK;
}

static dref_status compile(dref_driver *driver, const dref_setting *setting,
                           dref_kernel **out_kernel, dref_phase *out_phase, dref_error *err)
{
    scripted_driver *self = self_of(driver);
    self->compiles++;
    self->clock_ns += SCRIPTED_COMPILE_NS;
    return load(self, setting, DREF_PHASE_CODEGEN, out_kernel, out_phase, err);
}

static dref_status relink(dref_driver *driver, const dref_setting *setting,
                          dref_kernel **out_kernel, dref_phase *out_phase, dref_error *err)
{
    self_of(driver)->relinks++;
    return load(self_of(driver), setting, DREF_PHASE_LINK, out_kernel, out_phase, err);
}

static void release(dref_driver *driver, dref_kernel *kernel)
{
    ck_assert_msg(self_of(driver)->unsynced != kernel, "a kernel was released with work queued");
    self_of(driver)->live_kernels--;
    free(kernel);
}

/* ---- The fork ---- */

static size_t size_of(const dref_driver *driver, int tensor)
{
    return dref_type_bytes(&driver->binding->types[tensor]);
}

static void *own(dref_driver *driver, int tensor)
{
    scripted_driver *self = self_of(driver);
    self->forks += !self->fork[INPUT] && !self->fork[OUTPUT];
    if (!self->fork[tensor])
        self->fork[tensor] = guarded_alloc(size_of(driver, tensor));
    return self->fork[tensor];
}

static void *memory_of(const scripted_driver *self, int tensor)
{
    return self->fork[tensor] ? self->fork[tensor] : self->call.data[tensor];
}

static dref_status preflight(dref_driver *driver, dref_kernel *kernel, dref_error *err)
{
    DREF_TRY(pass(self_of(driver), setting_of(kernel), DREF_PHASE_PREFLIGHT, err));
    own(driver, OUTPUT);
    self_of(driver)->ready = kernel;
    return DREF_OK;
}

static dref_status roll_back(dref_driver *driver, dref_error *err)
{
    (void)err;
    scripted_driver *self = self_of(driver);
    if (dref_task_signature(self->bound.task)->shares[0] == INPUT)
        memcpy(self->fork[OUTPUT], self->call.data[INPUT], size_of(driver, OUTPUT));
    return DREF_OK;
}

static void drop_fork(dref_driver *driver)
{
    scripted_driver *self = self_of(driver);
    for (int tensor = INPUT; tensor <= OUTPUT; tensor++) {
        if (self->fork[tensor])
            guarded_release(self->fork[tensor], size_of(driver, tensor));
        self->fork[tensor] = NULL;
    }
    free(self->lent);
    self->lent = NULL;
    self->ready = self->unsynced = NULL;
}

static dref_status copy_in(dref_driver *driver, int tensor, size_t offset, dref_view data,
                           dref_error *err)
{
    (void)err;
    memcpy((char *)own(driver, tensor) + offset, data.data, data.size);
    return DREF_OK;
}

static dref_status lend(dref_driver *driver, int tensor, void **out_data, dref_error *err)
{
    (void)err;
    ck_assert_ptr_null(self_of(driver)->lent);
    *out_data = self_of(driver)->lent = malloc(size_of(driver, tensor));
    ck_assert_ptr_nonnull(*out_data);
    return DREF_OK;
}

/* Like a GPU's, it needs the room. */
static dref_status copy_out(dref_driver *driver, int tensor, dref_bytes *room,
                            const void **out_data, dref_error *err)
{
    ck_assert_ptr_null(self_of(driver)->unsynced);
    dref_bytes_truncate(room, 0);
    dref_bytes_append(room, memory_of(self_of(driver), tensor), size_of(driver, tensor));
    *out_data = room->data;
    return room->failed ? dref_fail(err, DREF_OUT_OF_MEMORY, "no room") : DREF_OK;
}

static uint64_t memory_in_use(dref_driver *driver)
{
    uint64_t total = 0;
    for (int tensor = INPUT; tensor <= OUTPUT; tensor++)
        total += self_of(driver)->fork[tensor] ? size_of(driver, tensor) : 0;
    return total;
}

/* ---- Running ---- */

static dref_status run(dref_driver *driver, dref_kernel *kernel, dref_error *err)
{
    scripted_driver *self = self_of(driver);
    ck_assert_msg(self->ready == kernel, "a kernel ran without its preflight");
    self->runs++;
    self->unsynced = kernel;
    self->clock_ns += self->cost_ns(self, setting_of(kernel));
    DREF_TRY(pass(self, setting_of(kernel), DREF_PHASE_LAUNCH, err));

    const mishap *m = find_mishap(self, setting_of(kernel));
    if (m && m->flaw == FLAW_UNWRITTEN)
        return DREF_OK;

    float *output = self->fork[OUTPUT];
    DREF_TRY(dref_interpret(driver->binding, (void *[]){memory_of(self, INPUT)}, (void *[]){output},
                            NULL, err));

    size_t last = size_of(driver, OUTPUT) / sizeof *output - 1;
    if (m && m->flaw == FLAW_ONE_ELEMENT)
        output[last] += m->error;
    if (m && m->flaw == FLAW_MISPLACED)
        output[last] = output[0];
    return DREF_OK;
}

static dref_status sync_runs(dref_driver *driver, dref_error *err)
{
    scripted_driver *self = self_of(driver);
    const dref_kernel *kernel = self->unsynced;
    self->unsynced = NULL;
    return kernel ? pass(self, setting_of(kernel), DREF_PHASE_SYNC, err) : DREF_OK;
}

static void classify(dref_driver *driver, dref_failure *failure)
{
    self_of(driver)->unsynced = NULL;
    failure->culprit = self_of(driver)->culprit;
    failure->may_have_written = failure->phase >= DREF_PHASE_LAUNCH;
}

static dref_status poison(dref_driver *driver, const dref_error *cause, dref_error *err)
{
    self_of(driver)->poison = *cause;
    return dref_error_copy(err, cause);
}

static int64_t now_ns(dref_driver *driver)
{
    return self_of(driver)->clock_ns;
}

static const dref_driver_ops ops = {
    .identity = identity,
    .capabilities = capabilities,
    .limits = limits,
    .compile = compile,
    .relink = relink,
    .release = release,
    .preflight = preflight,
    .run = run,
    .sync = sync_runs,
    .classify = classify,
    .roll_back = roll_back,
    .drop_fork = drop_fork,
    .poison = poison,
    .copy_in = copy_in,
    .copy_out = copy_out,
    .lend = lend,
    .memory_in_use = memory_in_use,
    .now_ns = now_ns,
};

/* The best is a=2,b=3, which takes half of the default's 10 ms. */
static int64_t usual_cost_ns(scripted_driver *self, const dref_setting *setting)
{
    (void)self;
    static const int64_t by_a[] = {0, 1, -2, 0, 2};
    static const int64_t by_b[] = {0, 1, -1, -3};
    int64_t ms = 10 + by_a[setting->values[KNOB_A]] + by_b[setting->values[KNOB_B]];
    return (setting->values[DREF_KNOB_PLAIN] ? 100 : ms) * DREF_MILLISECOND;
}

void scripted_driver_init(scripted_driver *self, const char *task, const char *arguments)
{
    *self = (scripted_driver){
        .generator = {.knobs = {DREF_COUNT(knobs), knobs},
                      .version = 1,
                      .target = "test:script",
                      .hardware = "model 1",
                      .compiler = 1},
        .threads = 1,
        .cost_ns = usual_cost_ns,
    };
    call_init(&self->call, task, FILL_TAME, "%s", arguments);
    self->bound = call_bind(&self->call);
    self->base = (dref_driver){&ops, self->bound.binding};
}

void scripted_driver_fini(scripted_driver *self)
{
    ck_assert_int_eq(self->live_kernels, 0);
    ck_assert_uint_eq(memory_in_use(&self->base), 0);
    bound_call_fini(&self->bound);
    call_fini(&self->call);
}
