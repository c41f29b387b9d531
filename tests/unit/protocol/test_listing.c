#include <string.h>

#include "protocol/listing.h"
#include "tests/unit/support.h"

enum {
    SIZE = 3,
    PARAMETERS = 2,
    X = 11, /* the captures */
    Y,
    GONE,
    STRANGER,
};

#define BORROWED(id)                                                                               \
    {                                                                                              \
        .reg = (id)                                                                                \
    }
#define FRESH(id)                                                                                  \
    {                                                                                              \
        .reg = (id), .use = DREF_USE_FRESH                                                         \
    }
#define PARAMETER DREF_FIRST_LOCAL
#define TEMPORARY (DREF_FIRST_LOCAL + PARAMETERS)

static dref_operand captures[3];
static dref_bytes steps;
static dref_listing listing;
static dref_error err;

static void set_up(void)
{
    captures[0] = (dref_operand){.reg = X};
    captures[1] = (dref_operand){.reg = Y};
    captures[2] = (dref_operand){.reg = GONE, .use = DREF_USE_STALE};
}

static void tear_down(void)
{
    dref_listing_fini(&listing);
    dref_bytes_fini(&steps);
    ck_assert_int_eq(dref_test_live_allocations(), 0);
}

static void add(dref_command step)
{
    if (dref_encode(&steps, &(dref_message){DREF_MESSAGE_COMMAND, .command = step}, &err) !=
        DREF_OK)
        ck_abort_msg("%s", err.message);
}

static void add_copy(dref_operand from, dref_operand to, dref_command rest)
{
    rest.op = DREF_OPCODE_COPY;
    rest.inputs = &from;
    rest.outputs = &to;
    rest.input_count = rest.output_count = 1;
    add(rest);
}

#define COPY(from, to, ...)                                                                        \
    add_copy((dref_operand)from, (dref_operand)to, (dref_command){__VA_ARGS__})

static dref_status read_listing(void)
{
    dref_op_record record = {1, PARAMETERS, captures, DREF_COUNT(captures),
                             dref_bytes_view(&steps)};
    dref_listing_fini(&listing);
    return dref_listing_init(&listing, &record, SIZE, &err);
}

static void add_sample(void)
{
    dref_operand terms[] = {BORROWED(PARAMETER + 1), BORROWED(TEMPORARY)};
    COPY(BORROWED(X), FRESH(TEMPORARY), .file = "a.py");
    add((dref_command){DREF_OPCODE_CALL, dref_rankset_of(2), terms, 2, &(dref_operand)BORROWED(Y),
                       1, .file = "", .function.name = "add"});
    COPY(BORROWED(TEMPORARY), BORROWED(Y), .on = dref_rankset_of(0));
    COPY(BORROWED(GONE), BORROWED(GONE), .file = "");
}

START_TEST(it_finds_who_writes_each_capture)
{
    add_sample();
    ASSERT_OK(read_listing());
    ck_assert_uint_eq(listing.step_count, 4);
    ck_assert_uint_eq(listing.local_count, PARAMETERS + 1);
    ck_assert_uint_eq(dref_listing_capture(&listing, Y), 1);

    ck_assert(!dref_capture_is_written(&listing.captures[0]));
    ck_assert(dref_capture_is_written(&listing.captures[1]));
    ck_assert_uint_eq(listing.captures[1].writers.words[0], 1 << 2 | 1 << 0);
}
END_TEST

START_TEST(a_stale_capture_is_stale_in_every_step_and_never_written)
{
    add_sample();
    ASSERT_OK(read_listing());
    ck_assert_int_eq(listing.steps[3].inputs[0].use, DREF_USE_STALE);
    ck_assert_int_eq(listing.steps[3].outputs[0].use, DREF_USE_STALE);
    ck_assert(!dref_capture_is_written(&listing.captures[2]));
}
END_TEST

START_TEST(it_borrows_nothing_and_an_empty_file_repeats_the_last)
{
    add_sample();
    ASSERT_OK(read_listing());
    memset(steps.data, 0, steps.size);

    ck_assert_str_eq(listing.steps[1].function.name, "add");
    ck_assert_str_eq(listing.steps[1].file, "a.py");
    ck_assert_ptr_null(listing.steps[3].file);
}
END_TEST

START_TEST(a_clients_own_bits_in_a_local_are_dropped)
{
    COPY(BORROWED(X), FRESH(TEMPORARY + (UINT64_C(7) << DREF_LOCAL_BITS)), .file = "");
    ASSERT_OK(read_listing());
    ck_assert_uint_eq(listing.steps[0].outputs[0].reg, TEMPORARY);
    ck_assert_ptr_null(listing.steps[0].file);
}
END_TEST

START_TEST(a_program_may_be_empty)
{
    ASSERT_OK(read_listing());
    ck_assert_uint_eq(listing.step_count, 0);
}
END_TEST

static const dref_operand bad_captures[] = {
    BORROWED(X),
    BORROWED(0),
    BORROWED(TEMPORARY),
    FRESH(STRANGER),
};

START_TEST(a_capture_is_a_register_and_comes_once)
{
    captures[1] = bad_captures[_i];
    ASSERT_FAILS(read_listing(), DREF_INVALID_ARGUMENT, "capture 1");
}
END_TEST

/* Each follows a step that has made TEMPORARY. */
static const struct {
    dref_operand from;
    dref_operand to;
    const char *words;
} bad_copies[] = {
    {BORROWED(STRANGER), BORROWED(Y), "input 0"},
    {BORROWED(TEMPORARY + 1), FRESH(TEMPORARY + 1), "input 0"},
    {FRESH(TEMPORARY + 1), BORROWED(Y), "input 0"},
    {{.reg = X, .use = DREF_USE_LAST}, BORROWED(Y), "input 0"},
    {{.reg = TEMPORARY, .use = DREF_USE_LAST}, BORROWED(Y), "input 0"},
    {BORROWED(X), BORROWED(STRANGER), "output 0"},
    {BORROWED(X), FRESH(Y), "output 0"},
    {BORROWED(X), BORROWED(PARAMETER + 1), "output 0"},
    {BORROWED(X), FRESH(PARAMETER), "output 0"},
    {BORROWED(X), FRESH(TEMPORARY), "output 0"},
    {BORROWED(X), FRESH(TEMPORARY + 2), "output 0"},
    {BORROWED(X), BORROWED(TEMPORARY + 1), "output 0"},
};

START_TEST(a_step_names_only_what_its_program_has)
{
    COPY(BORROWED(X), FRESH(TEMPORARY), .line = 1);
    add_copy(bad_copies[_i].from, bad_copies[_i].to, (dref_command){0});
    ASSERT_FAILS(read_listing(), DREF_INVALID_ARGUMENT, bad_copies[_i].words);
    ck_assert_ptr_nonnull(strstr(err.message, "step 1 of a program"));
}
END_TEST

static dref_operand x = BORROWED(X);

static const dref_command bad_steps[] = {
    {DREF_OPCODE_FREE, .inputs = &x, .input_count = 1},
    {DREF_OPCODE_READ, .inputs = &x, .input_count = 1, .request = 1},
    {DREF_OPCODE_RECORD, .record.id = 2},
    {DREF_OPCODE_RUN, .request = 1, .run.program = 1},
    {.op = DREF_OPCODE_FENCE},
    {.op = DREF_OPCODE_CANCEL},
    {.op = DREF_OPCODE_COPY},
    {DREF_OPCODE_ALLOC, .outputs = &x, .output_count = 1, .request = 1},
    {DREF_OPCODE_EMIT, .inputs = &x, .input_count = 1, .outputs = &x, .output_count = 1},
};

START_TEST(not_every_command_is_a_step)
{
    add(bad_steps[_i]);
    ASSERT_FAILS(read_listing(), DREF_INVALID_ARGUMENT, "is malformed");
}
END_TEST

START_TEST(a_step_keeps_to_the_sessions_ranks)
{
    COPY(BORROWED(X), BORROWED(Y), .on = dref_rankset_of(SIZE));
    ASSERT_FAILS(read_listing(), DREF_INVALID_ARGUMENT, "no rank 3");
}
END_TEST

START_TEST(another_message_is_no_step)
{
    ASSERT_OK(dref_encode(&steps, &(dref_message){.kind = DREF_MESSAGE_PING}, &err));
    ASSERT_FAILS(read_listing(), DREF_INVALID_ARGUMENT, "not a command");
}
END_TEST

START_TEST(a_listing_that_ends_within_a_step_is_refused)
{
    COPY(BORROWED(X), BORROWED(Y), .line = 1);
    size_t first = steps.size;
    COPY(BORROWED(Y), BORROWED(X), .line = 2);

    while (steps.size > first + 1) {
        dref_bytes_truncate(&steps, steps.size - 1);
        ASSERT_FAILS(read_listing(), DREF_INVALID_ARGUMENT, "ends within a step");
    }
}
END_TEST

START_TEST(steps_are_bounded)
{
    for (int i = 0; i < DREF_MAX_STEPS; i++)
        COPY(BORROWED(X), BORROWED(Y), .line = 1);
    ASSERT_OK(read_listing());

    COPY(BORROWED(X), BORROWED(Y), .line = 1);
    ASSERT_FAILS(read_listing(), DREF_LIMIT_EXCEEDED, "at most 16000 steps");
}
END_TEST

START_TEST(any_allocation_may_fail)
{
    add_sample();
    long before = dref_test_live_allocations();

    for (unsigned nth = 1;; nth++) {
        dref_test_fail_allocation(nth);
        dref_status status = read_listing();
        if (!dref_test_allocation_failed()) {
            ASSERT_OK(status);
            break;
        }
        ck_assert_int_eq(status, DREF_OUT_OF_MEMORY);
        ck_assert_int_eq(dref_test_live_allocations(), before);
    }
    dref_test_fail_allocation(0);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("listing", &tests);
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, it_finds_who_writes_each_capture);
    tcase_add_test(tests, a_stale_capture_is_stale_in_every_step_and_never_written);
    tcase_add_test(tests, it_borrows_nothing_and_an_empty_file_repeats_the_last);
    tcase_add_test(tests, a_clients_own_bits_in_a_local_are_dropped);
    tcase_add_test(tests, a_program_may_be_empty);
    tcase_add_loop_test(tests, a_capture_is_a_register_and_comes_once, 0, DREF_COUNT(bad_captures));
    tcase_add_loop_test(tests, a_step_names_only_what_its_program_has, 0, DREF_COUNT(bad_copies));
    tcase_add_loop_test(tests, not_every_command_is_a_step, 0, DREF_COUNT(bad_steps));
    tcase_add_test(tests, a_step_keeps_to_the_sessions_ranks);
    tcase_add_test(tests, another_message_is_no_step);
    tcase_add_test(tests, a_listing_that_ends_within_a_step_is_refused);
    tcase_add_test(tests, steps_are_bounded);
    tcase_add_test(tests, any_allocation_may_fail);
    return suite;
}
