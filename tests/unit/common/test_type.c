#include "common/type.h"
#include "tests/unit/support.h"

static dref_error err;

START_TEST(types_are_parsed_sized_and_spelled)
{
    static const struct {
        const char *given;
        const char *spelled;
        size_t size;
    } cases[] = {
        {"f32[4,8]", "f32[4, 8]", 128},
        {" bf16 [ 3 , 5 , ] ", "bf16[3, 5]", 30},
        {"i64[]", "i64[]", 8},
        {"bool[7,0]", "bool[7, 0]", 0},
        {"q8[3,64]", "q8[3, 64]", 6 * 34},
        {"q4[32]", "q4[32]", 18},
        {"u8[1,2,1,2,1,2,1,2]", "u8[1, 2, 1, 2, 1, 2, 1, 2]", 16},
        {"f64[4294967296]", "f64[4294967296]", (size_t)8 << 32},
    };

    for (size_t i = 0; i < DREF_COUNT(cases); i++) {
        dref_type type;
        size_t size;
        ASSERT_OK(dref_type_parse(cases[i].given, &type, &err));
        ASSERT_OK(dref_type_size(&type, &size, &err));
        ck_assert_uint_eq(size, cases[i].size);

        dref_type_text spelled = dref_type_format(&type);
        ck_assert_str_eq(spelled.text, cases[i].spelled);
    }
}
END_TEST

START_TEST(bad_types_say_what_is_wrong)
{
    static const char *const malformed[] = {
        NULL,
        "",
        "f32",
        "f32[",
        "f32[4",
        "f32[4 8]",
        "f32[,4]",
        "f32[4]x",
        "f32[1.5]",
        "f32[1,1,1,1,1,1,1,1,1]",
        "f32[99999999999999999999]",
    };
    dref_type type;
    for (size_t i = 0; i < DREF_COUNT(malformed); i++)
        ASSERT_FAILS(dref_type_parse(malformed[i], &type, &err), DREF_INVALID_ARGUMENT, "f32[4,8]");

    ASSERT_FAILS(dref_type_parse("float[2]", &type, &err), DREF_INVALID_ARGUMENT, "'float'");
    ASSERT_FAILS(dref_type_parse("none[2]", &type, &err), DREF_INVALID_ARGUMENT, "'none'");
    ASSERT_FAILS(dref_type_parse("f32[-1]", &type, &err), DREF_INVALID_ARGUMENT, "negative");
    ASSERT_FAILS(dref_type_parse("q8[32,8]", &type, &err), DREF_INVALID_ARGUMENT, "multiple of 32");
    ASSERT_FAILS(dref_type_parse("q4[]", &type, &err), DREF_INVALID_ARGUMENT, "multiple of 32");
    ASSERT_FAILS(dref_type_parse("u8[0,4294967296,4294967296]", &type, &err), DREF_OUT_OF_MEMORY,
                 "too large");
}
END_TEST

START_TEST(the_wildest_type_is_refused_and_still_spelled)
{
    dref_type type = {.dtype = 99, .rank = 9};
    for (int axis = 0; axis < DREF_MAX_RANK; axis++)
        type.shape[axis] = INT64_MIN;

    size_t size;
    dref_type_text spelled = dref_type_format(&type);
    ck_assert_str_eq(strrchr(spelled.text, ' '), " -9223372036854775808]");
    ASSERT_FAILS(dref_type_size(&type, &size, &err), DREF_INVALID_ARGUMENT, "99");
    type.dtype = DREF_F32;
    ASSERT_FAILS(dref_type_size(&type, &size, &err), DREF_INVALID_ARGUMENT, "not 9");
}
END_TEST

START_TEST(axes_count_from_either_end)
{
    const dref_type type = {DREF_F32, 3, {2, 3, 4}};
    int axis;
    for (int given = -3; given < 3; given++) {
        ASSERT_OK(dref_type_axis(&type, given, &axis, &err));
        ck_assert_int_eq(axis, (given + 3) % 3);
    }
    ASSERT_FAILS(dref_type_axis(&type, 3, &axis, &err), DREF_INVALID_ARGUMENT, "no axis 3");
    ASSERT_FAILS(dref_type_axis(&type, -4, &axis, &err), DREF_INVALID_ARGUMENT, "f32[2, 3, 4]");
    ASSERT_FAILS(dref_type_axis(&(dref_type){DREF_F32, 0, {0}}, 0, &axis, &err),
                 DREF_INVALID_ARGUMENT, "f32[]");
}
END_TEST

START_TEST(equality_ignores_sizes_beyond_the_rank)
{
    const dref_type type = {DREF_F32, 1, {2, 7}};
    ck_assert(dref_type_equal(&type, &(dref_type){DREF_F32, 1, {2, 9}}));
    ck_assert(!dref_type_equal(&type, &(dref_type){DREF_F32, 2, {2, 7}}));
    ck_assert(!dref_type_equal(&type, &(dref_type){DREF_F32, 1, {3}}));
    ck_assert(!dref_type_equal(&type, &(dref_type){DREF_I32, 1, {2}}));
}
END_TEST

START_TEST(every_enumerator_has_a_spelling_that_parses_back)
{
    dref_dtype dtype;
    for (dref_dtype each = DREF_F16; each <= DREF_Q4; each++) {
        ASSERT_OK(dref_dtype_parse(dref_dtype_name(each), &dtype, &err));
        ck_assert_int_eq(dtype, each);
    }
    dref_reduction op;
    for (dref_reduction each = DREF_SUM; each <= DREF_AVG; each++) {
        ASSERT_OK(dref_reduction_parse(dref_reduction_name(each), &op, &err));
        ck_assert_int_eq(op, each);
    }

    for (int each = -1; each < 32; each++) {
        ck_assert_int_eq(strcmp(dref_status_name(each), "unknown") == 0,
                         each < 0 || each > DREF_IO);
        ck_assert_ptr_nonnull(dref_kind_name(each));
        ck_assert_ptr_nonnull(dref_collective_name(each));
    }
    ASSERT_FAILS(dref_reduction_parse("mean", &op, &err), DREF_INVALID_ARGUMENT, "avg");
    ASSERT_FAILS(dref_reduction_parse(NULL, &op, &err), DREF_INVALID_ARGUMENT, "avg");
    ASSERT_FAILS(dref_dtype_parse(NULL, &dtype, &err), DREF_INVALID_ARGUMENT, "bf16");
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("type", &tests);
    tcase_add_test(tests, types_are_parsed_sized_and_spelled);
    tcase_add_test(tests, bad_types_say_what_is_wrong);
    tcase_add_test(tests, the_wildest_type_is_refused_and_still_spelled);
    tcase_add_test(tests, axes_count_from_either_end);
    tcase_add_test(tests, equality_ignores_sizes_beyond_the_rank);
    tcase_add_test(tests, every_enumerator_has_a_spelling_that_parses_back);
    return suite;
}
