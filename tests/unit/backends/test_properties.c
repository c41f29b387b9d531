/* No schedule and no placement of a let changes a result. Random tasks run under each, on the CPU
 * or on a card, against the interpreter with every let stored. */
#include <stdio.h>
#include <string.h>

#include "backends/extent.h"
#include "common/type.h"
#include "task/attr.h"
#include "task/lexer.h"
#include "task/place.h"
#include "tests/unit/backends/random_layer.h"
#include "tests/unit/backends/random_task.h"
#include "tests/unit/backends/rig.h"

#define SMOOTH 3e-4 /* for the roundings of a few hundred f32 steps */

enum {
    MAX_CALLS = 8,
    MAX_LETS = 8,
    MAX_TRIALS = 256,
    RANDOM_MIXES = 8,
    THREADS = 3,
    FULL_TIMEOUT_SECONDS = 1200,
    MAP_KINDS = 6,
    KINDS = RANDOM_LAYER_KINDS + MAP_KINDS,
};

typedef struct trial {
    dref_setting setting;
    dref_let_place places[MAX_LETS];
} trial;

/* One task, with the calls that it is tried on and their right results. */
typedef struct subject {
    uint64_t random;
    double tolerance;
    int call_count;
    call calls[MAX_CALLS];
    result expected[MAX_CALLS];

    int let_count;
    char let_pins[MAX_LETS][sizeof DREF_LET_PIN + DREF_MAX_IDENTIFIER];
    int trial_count;
    trial trials[MAX_TRIALS];
} subject;

static int draw(subject *s, size_t count)
{
    return (int)(dref_test_random(&s->random) % count);
}

/* ---- Calls ---- */

static bool is_quantised(const char *dtype)
{
    return dtype[0] == 'q';
}

static int fit(int size, bool to_blocks)
{
    return to_blocks ? (size + DREF_QUANT_BLOCK - 1) / DREF_QUANT_BLOCK * DREF_QUANT_BLOCK : size;
}

/* Keeps the call that was just made, unless it would hold the interpreter too long. */
static void keep_if_affordable(subject *s)
{
    call *c = &s->calls[s->call_count];
    bound_call bound = call_bind(c);
    double work = 0;
    for (int i = 0; i < bound.typed->statement_count; i++)
        work += dref_statement_work(&bound.typed->statements[i], bound.binding);
    bound_call_fini(&bound);

    if (work < 1e6 * dref_test_scale(4, 25))
        s->call_count++;
    else
        call_fini(c);
}

static void add_layer_calls(subject *s, const char *text)
{
    static const char *const activations[] = {"f32", "f32", "f32", "f16", "bf16", "q8", "f64"};
    static const char *const weights[] = {"f32", "f32", "f16", "bf16", "q8", "q4"};
    static const struct {
        int g, r, m, n, k, e;
    } shapes[MAX_CALLS] = {
        {1, 1, 1, 70, 96, 33}, {2, 3, 5, 19, 7, 3},  {1, 2, 37, 33, 16, 17},  {2, 1, 3, 4, 0, 2},
        {1, 2, 3, 0, 5, 4},    {1, 1, 2, 600, 8, 8}, {1, 1, 70, 133, 130, 1}, {1, 1, 70, 75, 4, 9},
    };
    const char *x = activations[draw(s, DREF_COUNT(activations))];
    const char *w = draw(s, 3) ? weights[draw(s, DREF_COUNT(weights))] : x;
    const char *u = weights[draw(s, DREF_COUNT(weights))];
    const char *v = draw(s, 2) ? weights[draw(s, DREF_COUNT(weights))] : w;

    s->tolerance = SMOOTH;
    for (size_t i = 0; i < DREF_COUNT(shapes); i++) {
        int g = shapes[i].g;
        int n = fit(shapes[i].n, is_quantised(u));
        int k = fit(shapes[i].k, is_quantised(x) || is_quantised(w));
        int e = fit(shapes[i].e, is_quantised(v));
        call_init(&s->calls[s->call_count], text, FILL_TAME,
                  "%s[%d, %d, %d, %d]; %s[%d, %d, %d]; %s[%d, %d, %d]; %s[%d, %d, %d]; "
                  "%s[%d]; f32[%d]; i32[%d]; %d",
                  x, g, shapes[i].r, shapes[i].m, k, w, g, n, k, u, g, k, n, v, g, n, e, u, n, k, n,
                  draw(s, 2) ? draw(s, 6) - 2 : n - shapes[i].m);
        keep_if_affordable(s);
    }
}

static void add_map_calls(subject *s, const random_task *task, random_grade grade)
{
    static const int shapes[][2] = {{1, 1}, {3, 16}, {2, 37}, {7, 5}, {0, 3}, {22, 32}};
    const char *a = draw(s, 3) ? task->dtypes[0] : "q8";
    const char *c = draw(s, 3) ? task->dtypes[2] : "q4";

    s->tolerance = grade == RANDOM_EXACT ? 0 : SMOOTH;
    for (size_t i = 0; i < DREF_COUNT(shapes); i++) {
        int m = shapes[i][0];
        int n = fit(shapes[i][1], is_quantised(a) || is_quantised(c));
        call_init(&s->calls[s->call_count], task->text.data,
                  grade == RANDOM_EXACT && i % 2 ? FILL_WILD : FILL_TAME,
                  "%s[%d, %d]; %s[%d, %d]; %s[%d]; i32[%d]; %d", a, m, n, task->dtypes[1], n, m, c,
                  n, n, draw(s, 9) - 3);
        keep_if_affordable(s);
    }
}

/* ---- Trials ---- */

static void add_trial(subject *s, trial t)
{
    for (int i = 0; i < s->trial_count; i++) {
        if (memcmp(&s->trials[i], &t, sizeof t) == 0)
            return;
    }
    ck_assert_int_lt(s->trial_count, MAX_TRIALS);
    s->trials[s->trial_count++] = t;
}

static int count_values(const dref_knob *knob)
{
    int count = 0;
    while (count < DREF_MAX_KNOB_VALUES && knob->values[count])
        count++;
    return count;
}

/* Adds the seeds of every call, and returns the knobs that matter to any. */
static uint32_t add_seeds(subject *s, dref_generator *generator)
{
    uint32_t knobs = 1U << DREF_KNOB_PLAIN;
    for (int i = 0; i < s->call_count; i++) {
        dref_error err;
        dref_search_space space;
        bound_call bound = call_bind(&s->calls[i]);
        ASSERT_OK(generator->ops->search_space(generator, bound.binding, &space, &err));
        bound_call_fini(&bound);

        knobs |= space.knobs;
        for (int seed = 0; seed < space.seed_count; seed++)
            add_trial(s, (trial){.setting = space.seeds[seed]});
    }
    return knobs;
}

static trial random_mix(subject *s, const dref_knobs *knobs, uint32_t relevant)
{
    trial t = {0};
    for (int i = DREF_KNOB_PLAIN + 1; i < knobs->count; i++) {
        if (relevant >> i & 1 && draw(s, 2))
            t.setting.values[i] = knobs->items[i].values[draw(s, count_values(&knobs->items[i]))];
    }
    for (int i = 0; i < s->let_count; i++)
        t.places[i] = (dref_let_place)draw(s, DREF_LET_STORED + 1);
    return t;
}

/* The default comes first. */
static void add_trials(subject *s, dref_generator *generator)
{
    add_trial(s, (trial){0});
    uint32_t relevant = add_seeds(s, generator);

    for (int i = 0; i < generator->knobs.count; i++) {
        const dref_knob *knob = &generator->knobs.items[i];
        for (int place = 0; relevant >> i & 1 && place < count_values(knob); place++) {
            trial t = {0};
            t.setting.values[i] = knob->values[place];
            add_trial(s, t);
        }
    }

    for (dref_let_place place = DREF_LET_INLINED; place <= DREF_LET_STORED; place++) {
        trial all = {0};
        for (int i = 0; i < s->let_count; i++) {
            trial one = {0};
            one.places[i] = all.places[i] = place;
            add_trial(s, one);
        }
        add_trial(s, all);
    }

    for (int i = 0; i < RANDOM_MIXES; i++)
        add_trial(s, random_mix(s, &generator->knobs, relevant));
}

/* ---- Running ---- */

typedef struct pins {
    dref_setting_text schedule;
    dref_attr attrs[MAX_LETS + 1];
} pins;

/* The call `number` under a trial's pins, which `room` holds. Without knobs, no schedule is pinned.
 */
static call pin(const subject *s, int number, const trial *t, const dref_knobs *knobs, pins *room)
{
    call c = s->calls[number];
    c.attrs = room->attrs;
    for (int i = 0; i < s->let_count; i++) {
        if (t->places[i] != DREF_LET_AUTO)
            room->attrs[c.attr_count++] = (dref_attr){
                s->let_pins[i], {DREF_KIND_STRING, .string = dref_let_place_name(t->places[i])}};
    }
    if (knobs) {
        room->schedule = dref_setting_format(knobs, &t->setting);
        room->attrs[c.attr_count++] =
            (dref_attr){DREF_SCHEDULE_PIN, {DREF_KIND_STRING, .string = room->schedule.text}};
    }
    return c;
}

static void find_lets(subject *s)
{
    bound_call bound = call_bind(&s->calls[0]);
    for (int i = 0; i < bound.typed->tensor_count; i++) {
        const dref_tensor *tensor = &bound.typed->tensors[i];
        if (tensor->role == DREF_ROLE_LET)
            snprintf(s->let_pins[s->let_count++], sizeof s->let_pins[0], DREF_LET_PIN "%s",
                     tensor->name);
    }
    bound_call_fini(&bound);
}

static void interpret(subject *s)
{
    trial stored = {0};
    for (int i = 0; i < s->let_count; i++)
        stored.places[i] = DREF_LET_STORED;

    rig reference = rig_open_interpreter();
    for (int i = 0; i < s->call_count; i++) {
        dref_error err;
        pins room;
        call c = pin(s, i, &stored, NULL, &room);
        ASSERT_OK(rig_run(&reference, &c, &s->expected[i], &err));
    }
    rig_close(&reference);
}

/* Not every let can have every place, nor every task every schedule. */
static bool is_admitted(const call *c, dref_generator *generator, const dref_setting *setting)
{
    dref_error err;
    dref_task *task;
    if (dref_task_create(c->what, NULL, c->attrs, c->attr_count, &task, &err) != DREF_OK) {
        ck_assert_msg(strstr(err.message, "cannot be"), "%s", err.message);
        return false;
    }
    dref_task_destroy(task);

    dref_phase phase;
    bound_call bound = call_bind(c);
    dref_status status = generator->ops->admit(generator, bound.binding, setting, &phase, &err);
    bound_call_fini(&bound);

    bool is_refusal = status == DREF_UNSUPPORTED || status == DREF_LIMIT_EXCEEDED;
    ck_assert_msg(status == DREF_OK || is_refusal, "%s", err.message);
    return status == DREF_OK;
}

/* Whatever the generator admits must run. Returns how many of the calls did. */
static int try(subject *s, rig *r, const trial *t)
{
    int ran = 0;
    for (int i = 0; i < s->call_count; i++) {
        dref_error err;
        pins room;
        call c = pin(s, i, t, &r->backend->generator->knobs, &room);
        if (!is_admitted(&c, r->backend->generator, &t->setting))
            continue;

        result got;
        ck_assert_msg(rig_run(r, &c, &got, &err) == DREF_OK, "%s: %.900s\n%s", room.schedule.text,
                      err.message, c.what);
        rig_assert_same(r, &c, &got, &s->expected[i], s->tolerance);
        result_fini(&got);
        ran++;
    }
    return ran;
}

static void try_all(subject *s, rig *r)
{
    find_lets(s);
    interpret(s);
    add_trials(s, r->backend->generator);

    ck_assert_msg(try(s, r, &s->trials[0]) == s->call_count, "refused: %s", s->calls[0].what);
    int ran = 0;
    for (int left = s->trial_count - 1; left > 0 && ran < dref_test_scale(1, MAX_TRIALS); left--) {
        trial *chosen = &s->trials[1 + draw(s, (size_t)left)];
        ran += try(s, r, chosen) > 0;
        *chosen = s->trials[left];
    }
    ck_assert_msg(ran >= dref_test_scale(1, s->trial_count / 4),
                  "only %d of %d trials were admitted: %s", ran, s->trial_count, s->calls[0].what);

    for (int i = 0; i < s->call_count; i++) {
        result_fini(&s->expected[i]);
        call_fini(&s->calls[i]);
    }
}

/* A sample strides through the kinds, from one that the seed chooses. */
START_TEST(no_schedule_or_placement_changes_a_result)
{
    const int stride = 7;
    int kind = (int)((dref_test_seed() + (uint64_t)_i * stride) % KINDS);
    static subject s;
    s = (subject){.random = dref_test_seed() * KINDS + (uint64_t)kind};
    rig r = rig_open_chosen(draw(&s, (size_t)rig_targets()), THREADS);

    random_task task = {0};
    if (kind < RANDOM_LAYER_KINDS) {
        random_layer_write(&task.text, kind, &s.random);
        add_layer_calls(&s, task.text.data);
    } else {
        random_grade grade = kind % 2 ? RANDOM_SMOOTH : RANDOM_EXACT;
        random_task_init(&task, grade, &s.random);
        add_map_calls(&s, &task, grade);
    }
    try_all(&s, &r);

    random_task_fini(&task);
    rig_close(&r);
}
END_TEST

/* The host's blocks are checked against the gguf package in tests/cluster/test_quantised.py. */
START_TEST(astype_makes_the_bytes_that_the_host_does)
{
    dref_error err;
    dref_dtype dtype = _i ? DREF_Q4 : DREF_Q8;
    const dref_attr attr = {"dtype", {DREF_KIND_STRING, .string = dref_dtype_name(dtype)}};
    rig r = rig_open_chosen(0, THREADS);

    call c;
    call_init(&c, "astype", FILL_WILD, "f32[400, 64]");
    c.attrs = &attr;
    c.attr_count = 1;

    /* Wild blocks nearly all hold a NaN, so most are made one value's multiples. */
    float *values = c.data[0];
    size_t count = dref_type_elements(&c.args[0].type);
    uint64_t random = dref_test_seed();
    for (size_t i = count / 8; i < count; i++) {
        if (i % DREF_QUANT_BLOCK != 0)
            values[i] = values[i - i % DREF_QUANT_BLOCK] *
                        ((float)(dref_test_random(&random) % 509) - 254) / 254;
    }

    result got;
    size_t size = dref_dtype_size(dtype, count);
    void *expected = guarded_alloc(size);
    ASSERT_OK(rig_run(&r, &c, &got, &err));
    ASSERT_OK(dref_convert(DREF_F32, values, dtype, expected, count, &err));
    ck_assert(memcmp(got.data[0], expected, size) == 0);

    guarded_release(expected, size);
    result_fini(&got);
    call_fini(&c);
    rig_close(&r);
}
END_TEST

START_TEST(attention_needs_memory_linear_in_its_length)
{
    const int heads = 12;
    const int width = 64;
    const dref_attr causal = {"causal", {DREF_KIND_BOOL, .boolean = _i}};
    rig r = rig_open_chosen(1, THREADS);

    for (int length = 1 << 10; length <= 1 << 16; length *= 8) {
        call c;
        call_init(&c, "attention", FILL_NONE, "f32[%d, %d, %d]; f32[4, %d, %d]; f32[4, %d, %d]",
                  heads, length, width, length, width, length, width);
        c.attrs = &causal;
        c.attr_count = 1;

        dref_error err;
        const dref_plan *plan;
        ASSERT_OK(rig_plan(&r, &c, &plan, &err));
        ck_assert_uint_le(plan->scratch_size, 2 * dref_type_bytes(&plan->outputs[0]));
    }
    rig_close(&r);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("properties", &tests);
    if (dref_test_scale(false, true))
        tcase_set_timeout(tests, FULL_TIMEOUT_SECONDS);
    tcase_add_loop_test(tests, no_schedule_or_placement_changes_a_result, 0,
                        dref_test_scale(3, KINDS));
    tcase_add_loop_test(tests, astype_makes_the_bytes_that_the_host_does, 0, 2);
    tcase_add_loop_test(tests, attention_needs_memory_linear_in_its_length, 0, 2);
    return suite;
}
