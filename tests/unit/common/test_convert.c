#include <math.h>

#include "common/type.h"
#include "tests/unit/support.h"

static dref_error err;

#define ASSERT_CONVERTS(from, from_type, value, to, to_type, expected)                             \
    do {                                                                                           \
        from_type source = (value);                                                                \
        to_type target;                                                                            \
        ASSERT_OK(dref_convert(from, &source, to, &target, 1, &err));                              \
        ck_assert(target == (expected));                                                           \
    } while (0)

START_TEST(small_integers_survive_every_pair_of_dtypes_at_odd_addresses)
{
    enum {
        COUNT = 1001,
        GUARD = 0x5a
    };
    static char first[1 + 8 * COUNT + 1], second[1 + 8 * COUNT + 1];
    uint8_t start[COUNT];
    uint8_t end[COUNT];
    for (int i = 0; i < COUNT; i++)
        start[i] = (uint8_t)(i % 127);

    for (dref_dtype a = DREF_F16; a <= DREF_BOOL; a++) {
        for (dref_dtype b = DREF_F16; b <= DREF_BOOL; b++) {
            memset(second, GUARD, sizeof second);
            ASSERT_OK(dref_convert(DREF_U8, start, a, first + 1, COUNT, &err));
            ASSERT_OK(dref_convert(a, first + 1, b, second + 1, COUNT, &err));
            ASSERT_OK(dref_convert(b, second + 1, DREF_U8, end, COUNT, &err));
            ck_assert_int_eq(second[1 + dref_dtype_size(b, COUNT)], GUARD);

            for (int i = 0; i < COUNT; i++) {
                if (end[i] != (a == DREF_BOOL || b == DREF_BOOL ? start[i] != 0 : start[i]))
                    ck_abort_msg("%s to %s, at %d", dref_dtype_name(a), dref_dtype_name(b), i);
            }
        }
    }
}
END_TEST

START_TEST(floats_truncate_and_saturate)
{
    ASSERT_CONVERTS(DREF_F32, float, -2.9F, DREF_I32, int32_t, -2);
    ASSERT_CONVERTS(DREF_F32, float, 300, DREF_I8, int8_t, 127);
    ASSERT_CONVERTS(DREF_F32, float, -300, DREF_I8, int8_t, -128);
    ASSERT_CONVERTS(DREF_F32, float, -0.5F, DREF_U16, uint16_t, 0);
    ASSERT_CONVERTS(DREF_F64, double, NAN, DREF_I64, int64_t, 0);
    ASSERT_CONVERTS(DREF_F64, double, 0x1p63, DREF_I64, int64_t, INT64_MAX);
    ASSERT_CONVERTS(DREF_F64, double, 0x1p63, DREF_U64, uint64_t, UINT64_C(1) << 63);
    ASSERT_CONVERTS(DREF_F64, double, -INFINITY, DREF_I64, int64_t, INT64_MIN);
    ASSERT_CONVERTS(DREF_F64, double, INFINITY, DREF_U64, uint64_t, UINT64_MAX);
    ASSERT_CONVERTS(DREF_F64, double, NAN, DREF_BOOL, uint8_t, 1);
    ASSERT_CONVERTS(DREF_F64, double, -0.0, DREF_BOOL, uint8_t, 0);
}
END_TEST

START_TEST(integers_wrap_and_round_once)
{
    ASSERT_CONVERTS(DREF_I32, int32_t, 300, DREF_U8, uint8_t, 44);
    ASSERT_CONVERTS(DREF_I8, int8_t, -1, DREF_U64, uint64_t, UINT64_MAX);
    ASSERT_CONVERTS(DREF_I32, int32_t, 256, DREF_BOOL, uint8_t, 1);
    ASSERT_CONVERTS(DREF_BOOL, uint8_t, 7, DREF_I32, int32_t, 1);
    ASSERT_CONVERTS(DREF_U64, uint64_t, UINT64_MAX, DREF_F32, float, 0x1p64F);

    /* Just above a midpoint: by way of f64 these would land on it, and then go down to even. */
    const int64_t base = INT64_C(1) << 60;
    ASSERT_CONVERTS(DREF_I64, int64_t, base + (base >> 24) + 1, DREF_F32, float, 0x1.000002p60F);
    ASSERT_CONVERTS(DREF_I64, int64_t, base + (base >> 8) + 1, DREF_BF16, uint16_t, 0x5d81);
    ASSERT_CONVERTS(DREF_I64, int64_t, -base - (base >> 8) - 1, DREF_BF16, uint16_t, 0xdd81);
    ASSERT_CONVERTS(DREF_I64, int64_t, INT64_MIN, DREF_BF16, uint16_t, 0xdf00);
}
END_TEST

START_TEST(quantised_blocks_follow_gguf)
{
    enum {
        BLOCKS = 9
    };
    uint8_t q8[BLOCKS][34];
    uint8_t q4[BLOCKS][18];
    for (int block = 0; block < BLOCKS; block++) {
        const uint16_t one_half = 0x3800;
        memcpy(q8[block], &one_half, sizeof one_half);
        memcpy(q4[block], &one_half, sizeof one_half);
        for (int i = 0; i < 32; i++)
            q8[block][2 + i] = (uint8_t)(i - 16 - block);
        for (int i = 0; i < 16; i++)
            q4[block][2 + i] = (uint8_t)(i | block << 4);
    }

    float from_q8[BLOCKS][32];
    float from_q4[BLOCKS][32];
    ASSERT_OK(dref_convert(DREF_Q8, q8, DREF_F32, from_q8, BLOCKS * 32, &err));
    ASSERT_OK(dref_convert(DREF_Q4, q4, DREF_F32, from_q4, BLOCKS * 32, &err));
    for (int block = 0; block < BLOCKS; block++) {
        for (int i = 0; i < 32; i++) {
            ck_assert(from_q8[block][i] == (float)(i - 16 - block) / 2);
            ck_assert(from_q4[block][i] == (float)((i < 16 ? i : block) - 8) / 2);
        }
    }
}
END_TEST

START_TEST(impossible_conversions_are_refused)
{
    float room[32] = {0};
    ASSERT_FAILS(dref_convert(DREF_F32, room, DREF_Q8, room, 31, &err), DREF_INVALID_ARGUMENT,
                 "q8");
    ASSERT_FAILS(dref_convert(DREF_Q4, room, DREF_F32, room, 31, &err), DREF_INVALID_ARGUMENT,
                 "31");
    ASSERT_FAILS(dref_convert(99, room, DREF_F32, room, 1, &err), DREF_INVALID_ARGUMENT, "99");
    ASSERT_FAILS(dref_convert(DREF_I8, NULL, DREF_F32, room, 1, &err), DREF_INVALID_ARGUMENT,
                 "NULL");
    ASSERT_OK(dref_convert(DREF_F32, NULL, DREF_F32, NULL, 0, &err));
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = dref_test_suite_create("convert", &tests);
    tcase_add_test(tests, small_integers_survive_every_pair_of_dtypes_at_odd_addresses);
    tcase_add_test(tests, floats_truncate_and_saturate);
    tcase_add_test(tests, integers_wrap_and_round_once);
    tcase_add_test(tests, quantised_blocks_follow_gguf);
    tcase_add_test(tests, impossible_conversions_are_refused);
    return suite;
}
