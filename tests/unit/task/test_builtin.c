/* Small cases that can be worked out by hand. tests/cluster/test_builtins.py compares with NumPy.
 */
#include "task/builtin.h"
#include "tests/unit/task/harness.h"

static const dref_test_row results[] = {
    {"add", "f32[2, 1] 10 20; f32[3]", .expected = "f32[2, 3] 10 11 12 20 21 22"},
    {"mul", "i8[2, 1, 2, 1, 2]; u8[2, 1, 2, 1] 1 1 1 100",
     .expected = "i16[2, 2, 2, 2, 2] 0 1 0 1 2 3 2 3 0 1 0 100 2 3 200 300 4 ..."},
    {"add", "f32[0, 1]; f32[3]", .expected = "f32[0, 3]"},
    {"sub", "1; i8[2] -128 3", .expected = "i8[2] -127 -2"},
    {"div", "i32[2] 1 3; 2", .expected = "f64[2] 0.5 1.5"},
    {"maximum", "f16[] 1; bf16[] 2", .expected = "f32[] 2"},
    {"add", "bool[2] 1 0; bool[2] 1 0", .expected = "bool[2] 1 0"},
    {"mul_inplace", "f16[2, 2]; f64[2] 10 100", .expected = "f16[2, 2] 0 100 20 300"},
    {"sub_inplace", "u8[2]; 1", .expected = "u8[2] 255 0"},
    {"pow", "f32[2, 1] 2 -3; i8[2] 3 0", .expected = "f32[2, 2] 8 1 -27 1"},
    {"pow", "0.5; i32[2] -1 2", .expected = "f64[2] 2 0.25"},
    {"neg", "u8[2] 0 1", .expected = "u8[2] 0 255"},
    {"sqrt", "i16[1] 9", .expected = "f32[1] 3"},
    {"abs", "i8[2] -3 -128", .expected = "i8[2] 3 -128"},
    {"isnan", "i32[1]", .expected = "bool[1] 0"},
    {"astype", "f32[2, 1] 1.5 -1", "u8[2, 1] 1 0", "dtype=u8"},
    {"sum", "u8[2, 3]", .expected = "u64[] 15"},
    {"sum", "f32[2, 3]", "f32[1, 3] 3 5 7", "axis=0; keepdims=true"},
    {"sum", "i32[2, 2, 2]", "i64[2] 10 18", "axis=0,2"},
    {"max", "i32[2, 2, 2]", "i32[2, 1, 1] 3 7", "axis=(-1, 1); keepdims=true"},
    {"min", "i32[2]", "i32[2] 0 1", "axis=()"},
    {"sum", "i32[2, 1, 1, 1, 1, 1, 1, 2]", "i64[1, 1, 1, 2] 2 4", "axis=0,2,4,6"},
    {"transpose", "i32[2]", "i32[2] 0 1", "axes=0"},
    {"argmax", "f32[2, 2] 1 2 4 3", "i64[2] 1 0", "axis=-1"},
    {"max", "i32[] 4", .expected = "i32[] 4"},
    {"transpose", "i32[2, 3]", .expected = "i32[3, 2] 0 3 1 4 2 5"},
    {"transpose", "i32[1, 2, 3]", "i32[3, 1, 2] 0 3 1 4 2 5", "axes=2,0,1"},
    {"transpose", "i32[1, 2, 3]", "i32[2, 1, 3] 0 1 2 3 4 5", "axis0=0; axis1=-2"},
    {"concat", "i8[2, 1]; f16[2, 0]; u8[2, 2]", "f16[2, 3] 0 0 1 1 2 3", "axis=1"},
    {"matmul", "f32[2, 2]; f32[2] 1 10", .expected = "f32[2] 10 32"},
    {"matmul", "i32[2] 1 10; i32[2, 2, 1]", .expected = "i32[2, 1] 10 32"},
    {"linear", "f32[2] 1 10; bf16[2, 2]; f32[2] 100 200", .expected = "f32[2] 110 232"},
    {"softmax", "f32[3] 1000 1000 -inf", .expected = "f32[3] 0.5 0.5 0"},
    {"layer_norm", "f32[2] 1 3; f32[2] 2 3; f32[2] 10 10", "f32[2] 8 13", "eps=0"},
    {"rms_norm", "f32[2] 1 7", "f32[2] 0.2 1.4", "eps=0"},
    {"embedding", "bf16[3, 2]; u8[2] 2 0", "f32[2, 2] 4 5 0 1", "dtype=f32"},
    {"rope", "f32[1, 4] 1 1 0 0; 1", "f32[1, 4] 0.5403 0.87758 0.84147 0.47943", "theta=4"},
    {"rope", "f32[2, 2] 1 0 0 1", "f32[2, 2] 1 0 -0.84147 0.5403", "interleaved=true"},
    {"attention", "f32[2, 1] 0 0; f32[2, 1]; f32[2, 1] 2 4", "f32[2, 1] 2 3", "causal=true"},
    {"attention", "f32[2, 1, 1] 0 99; f32[1, 3, 1] 0 1 nan; f32[1, 3, 1] 2 4 nan; 1",
     "f32[2, 1, 1] 3 4", "causal=true"},
    {"conv2d", "f32[1, 1, 3, 3]; f32[1, 1, 2, 2] 1 1 1 1; f32[1] 100",
     "f32[1, 1, 2, 2] 100 103 109 124", "stride=2; padding=1"},
    {"conv2d", "f32[1, 1, 3, 2]; f32[1, 1, 1, 1] 1", "f32[1, 1, 2, 4] 0 0 1 0 0 4 5 0",
     "stride=2,1; padding=0,1"},
};

START_TEST(a_call_gives_its_result_with_every_subscript_proved)
{
    const dref_test_row *row = &results[_i];
    dref_test_outcome outcome = dref_test_run_builtin(row->subject, row->attrs, row->args);
    dref_test_expect(row, &outcome);
    ck_assert(outcome.proved);
}
END_TEST

#define REFUSED(words) "instantiate: invalid_argument: ..." words "..."
#define VAST "1000000000000"

static const dref_test_row refusals[] = {
    {"soft", "",
     .expected = "instantiate: not_found: there is no built-in 'soft'; there are abs, add, ..., "
                 "tanh, transpose"},
    {"rope", "f32[1, 2]", REFUSED("no attr 'base'; it has theta, axis, interleaved"), "base=1"},
    {"add", "f32[1]", .expected = REFUSED("add takes 2 inputs, not 1")},
    {"linear", "f32[1]", .expected = REFUSED("linear takes 2 to 3 inputs, not 1")},
    {"add", "f32[2, 3]; f32[4]", .expected = REFUSED("add(f32[2, 3], f32[4]): the sizes 3 and 4")},
    {"add", "f32[" VAST ", 1]; f32[" VAST "]", .expected = "instantiate: out_of_memory: ..."},
    {"add", "1; 2", .expected = REFUSED("one input must be a tensor")},
    {"add", "f32[1]; text", .expected = REFUSED("input 1 must be a tensor or a number")},
    {"add", "u8[1]; -1", .expected = REFUSED("does not fit in u8")},
    {"add_inplace", "q8[32]; 1", .expected = "instantiate: unsupported: ..."},
    {"sub", "bool[1]; bool[1]", .expected = REFUSED("bools cannot be subtracted")},
    {"neg", "bool[1]", .expected = REFUSED("bools cannot be negated")},
    {"pow", "i32[1]; 2", .expected = REFUSED("one input must be a float")},
    {"add_inplace", "f32[1]; f32[2]", .expected = REFUSED("f32[2], does not fit")},
    {"div_inplace", "i32[1]; 2", .expected = REFUSED("f64 cannot be stored in i32")},
    {"exp", "1", .expected = REFUSED("input 0 must be a tensor")},
    {"exp", "f32[1]", REFUSED("exp has no attr 'axis'; it has none"), "axis=0"},
    {"astype", "f32[1]", .expected = REFUSED("'dtype' is needed")},
    {"astype", "f32[1]", REFUSED("unknown dtype 'f32[1]) {'"), "dtype=f32[1]) {"},
    {"astype", "f32[33]", "instantiate: invalid_argument: ...multiple of 32", "dtype=q4"},
    {"sum", "f32[1]", REFUSED("there is no axis -2"), "axis=-2"},
    {"sum", "f32[1]", REFUSED("attr 'axis' must be an int"), "axis=0.5"},
    {"argmax", "f32[1, 1]", REFUSED("must be an int, but is the string \"0,1\""), "axis=0,1"},
    {"max", "f32[2, 0]", REFUSED("no elements"), "axis=1"},
    {"min", "f32[2, 1, 0]", REFUSED("no elements"), "axis=0,2"},
    {"sum", "f32[1, 1]", REFUSED("axis 1 is given twice"), "axis=1,-1"},
    {"sum", "f32[1, 1]", REFUSED("there is no axis 2"), "axis=0,2"},
    {"sum", "f32[1, 1]", REFUSED("but is the string \"0-1\""), "axis=0-1"},
    {"sum", "f32[1, 1]", REFUSED("a list of up to 8 ints"), "axis=0,1,2,3,4,5,6,7,8"},
    {"sum", "f32[1, 1]", REFUSED("a list of up to 8 ints"), "axis=0,99999999999999999999"},
    {"transpose", "f32[1, 1]", REFUSED("axis 0 is given twice"), "axes=0,0"},
    {"transpose", "f32[1, 1]", REFUSED("each of the 2 axes once, but names 1"), "axes=0"},
    {"transpose", "f32[1, 1]", REFUSED("both 'axis0' and 'axis1'"), "axis0=0"},
    {"concat", "f32[1, 2]; f32[1, 3]", .expected = REFUSED("only along axis 0")},
    {"concat", "f32[]", .expected = REFUSED("rank 0")},
    {"matmul", "f32[2, 3]; f32[4, 5]", .expected = REFUSED("the inner sizes, 3 and 4, differ")},
    {"matmul", "f32[]; f32[1]", .expected = REFUSED("rank 0")},
    {"linear", "f32[2, 3]; f32[3, 2]", .expected = REFUSED("the shape [N, 3]")},
    {"linear", "f32[3]; f32[2, 3]; f32[3]", .expected = REFUSED("input 2 must have the shape [2]")},
    {"softmax", "i32[1]", .expected = REFUSED("must hold floats")},
    {"rms_norm", "f32[]", .expected = REFUSED("must have an axis")},
    {"rms_norm", "f32[1]", REFUSED("must be finite"), "eps=nan"},
    {"embedding", "i32[1]; f32[2, 2]", .expected = REFUSED("a table [V, D], then integer ids")},
    {"embedding", "f32[2, 2]; i32[1] 2", .expected = "run: out_of_range: embedding: index 2 ..."},
    {"rope", "f32[1, 3]", .expected = REFUSED("D even")},
    {"rope", "f32[1, 2]; 0.5", .expected = REFUSED("input 1 must be an integer scalar")},
    {"attention", "f32[3, 1, 1]; f32[2, 1, 1]; f32[2, 1, 1]", .expected = REFUSED("3 heads")},
    {"attention", "f32[1, 2]; f32[1, 3]; f32[1, 3]", .expected = REFUSED("the shapes must be")},
    {"attention", "f32[2, 1]; f32[4, 1]; f32[4, 1]; 3",
     .expected = "bind: assertion: ...outside the cache...pos = 3, T = 4, S = 2"},
    {"attention", "f32[2, 0]; f32[4, 0]; f32[4, 0]; 3", .expected = "bind: assertion: ..."},
    {"conv2d", "f32[1, 1, 2, 2]; f32[1, 1, 3, 3]", .expected = REFUSED("larger than the padded")},
    {"conv2d", "f32[1, 2, 2, 2]; f32[1, 1, 1, 1]", .expected = REFUSED("groups = 1")},
    {"conv2d", "f32[1, 1, 2, 2]; f32[1, 1, 1, 1]", REFUSED("'stride' must be from 1"), "stride=0"},
    {"conv2d", "f32[1, 1, 2, 2]; f32[1, 1, 1, 1]", REFUSED("not -1"), "padding=0,-1"},
    {"conv2d", "f32[1, 1, 2, 2]; f32[1, 1, 1, 1]", REFUSED("has 3 values"), "dilation=1,1,1"},
    {"conv2d", "f32[1, 1, 2, 2]; f32[1, 1, 1, 1]", REFUSED("must be an int,"), "groups=1,1"},
};

START_TEST(a_bad_call_is_refused_in_the_callers_terms)
{
    const dref_test_row *row = &refusals[_i];
    dref_test_outcome outcome = dref_test_run_builtin(row->subject, row->attrs, row->args);
    dref_test_expect(row, &outcome);
}
END_TEST

static const struct {
    const char *name;
    const char *args[2];
} kin[] = {
    {"add", {"f32[1, 8]; f32[8]", "f32[5, 8]; f32[8]"}},
    {"add", {"f32[1]; f32[1]", "f32[5, 1, 7]; f32[3, 1]"}},
    {"add", {"f32[1]; 1", "f32[2, 3]; 2.5"}},
    {"add_inplace", {"f32[1, 1]; f32[1]", "f32[5, 4]; f32[5, 1]"}},
    {"gelu", {"f32[]", "f32[2, 3, 4]"}},
    {"matmul", {"f32[1, 2]; f32[2, 1]", "f32[4, 5, 3]; f32[3, 6]"}},
    {"matmul", {"f32[1, 1, 2]; f32[1, 2, 1]", "f32[4, 5, 3]; f32[1, 3, 6]"}},
    {"rope", {"f32[1, 2]; 0", "f32[3, 5, 8]; 9"}},
    {"attention",
     {"f32[1, 1, 2]; f32[1, 4, 2]; f32[1, 4, 2]; 0",
      "f32[6, 3, 4]; f32[2, 9, 4]; f32[2, 9, 4]; 5"}},
};

START_TEST(sizes_and_scalars_leave_the_text_alone)
{
    const dref_builtin *builtin;
    dref_instance instances[2] = {0};
    dref_error err;
    ASSERT_OK(dref_builtin_find(kin[_i].name, &builtin, &err));

    for (int i = 0; i < 2; i++) {
        dref_task_arg args[DREF_MAX_ARGUMENTS];
        size_t count = dref_test_parse_args(kin[_i].args[i], args);
        ASSERT_OK(dref_builtin_instantiate(builtin, NULL, 0, args, count, &instances[i], &err));

        long allocations = dref_test_total_allocations();
        ASSERT_OK(dref_builtin_instantiate(builtin, NULL, 0, args, count, &instances[i], &err));
        ck_assert_int_eq(dref_test_total_allocations(), allocations);
    }
    ck_assert_str_eq(instances[0].text.data, instances[1].text.data);
    dref_instance_fini(&instances[0]);
    dref_instance_fini(&instances[1]);
}
END_TEST

START_TEST(concat_takes_the_most_inputs_that_a_call_can_have)
{
    char args[DREF_MAX_ARGUMENTS * sizeof "i8[1] 7;"];
    char *end = args;
    for (int i = 0; i < DREF_MAX_ARGUMENTS; i++)
        end = stpcpy(end, i + 1 < DREF_MAX_ARGUMENTS ? "i8[1] 7;" : "i8[1] 9");

    dref_test_outcome outcome = dref_test_run_builtin("concat", NULL, args);
    dref_test_expect(&(dref_test_row){"concat", .expected = "i8[64] 7 7 ... 7 9"}, &outcome);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("built-ins", &tests);
    tcase_add_loop_test(tests, a_call_gives_its_result_with_every_subscript_proved, 0,
                        DREF_COUNT(results));
    tcase_add_loop_test(tests, a_bad_call_is_refused_in_the_callers_terms, 0, DREF_COUNT(refusals));
    tcase_add_loop_test(tests, sizes_and_scalars_leave_the_text_alone, 0, DREF_COUNT(kin));
    tcase_add_test(tests, concat_takes_the_most_inputs_that_a_call_can_have);
    return suite;
}
