/* Device selection on GPUs. tests/cluster/select_device.c has what holds on any host. */
#include <dlpack/dlpack.h>
#include <dref_backend.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/cuda.h"
#include "tests/unit/cuda/card.h"

static int current_index(void)
{
    int index = -1;
    ck_assert_int_eq(dref_backend_get_device_index(kDLCUDA, &index), 0);
    return index;
}

static const dref_cuda_driver *open_driver(void)
{
    dref_error err;
    const dref_cuda_driver *cu;
    ASSERT_OK(dref_cuda_driver_open(&cu, &err));
    return cu;
}

static CUcontext current_context(void)
{
    CUcontext context;
    ck_assert_int_eq(open_driver()->cuCtxGetCurrent(&context), CUDA_SUCCESS);
    return context;
}

START_TEST(the_getter_selects_nothing)
{
    ck_assert_int_eq(current_index(), 0);
    ck_assert_ptr_null(current_context());
}
END_TEST

START_TEST(a_selection_is_the_drivers_own_and_outlasts_errors)
{
    const dref_cuda_driver *cu = open_driver();
    int last = cu->device_count - 1;
    ck_assert_int_eq(dref_backend_set_device(kDLCUDA, last), 0);
    CUcontext context = current_context();
    ck_assert_ptr_nonnull(context);

    ck_assert_int_eq(dref_backend_set_device(kDLCUDA, last + 1), -1);
    ck_assert_ptr_nonnull(strstr(dref_backend_last_error(), "not_found: there is no GPU"));
    ck_assert_int_eq(dref_backend_set_device(kDLCUDA, -1), -1);
    ck_assert_int_eq(dref_backend_set_device(kDLCPU, 0), 0);
    ck_assert_ptr_eq(current_context(), context);

    ck_assert_int_eq(dref_backend_set_device(kDLCUDA, 0), 0);
    ck_assert_int_eq(current_index(), 0);
    ck_assert_int_eq(cu->cuCtxSetCurrent(context), CUDA_SUCCESS);
    ck_assert_int_eq(current_index(), last);
}
END_TEST

START_TEST(guards_nest_and_restore_even_no_selection)
{
    if (!dref_test_on_fakes("be counted on for three cards"))
        return;

    dref_backend_guard outer;
    dref_backend_guard inner;
    dref_test_fake_trace();
    ck_assert_int_eq(dref_backend_guard_enter(&outer, kDLCUDA, 2), 0);
    ck_assert_int_eq(dref_backend_guard_enter(&inner, kDLCUDA, 1), 0);
    ck_assert_int_eq(current_index(), 1);
    ck_assert_int_eq(dref_backend_guard_leave(&inner), 0);
    ck_assert_int_eq(current_index(), 2);

    ck_assert_int_eq(dref_backend_guard_enter(&inner, kDLCUDA, 99), -1);
    ck_assert_int_eq(dref_backend_guard_leave(&inner), 0);
    ck_assert_int_eq(current_index(), 2);
    ck_assert_int_eq(dref_backend_guard_leave(&outer), 0);
    ck_assert_ptr_null(current_context());

    ck_assert_int_eq(dref_backend_set_device(kDLCUDA, 1), 0);
    ck_assert_int_eq(dref_backend_guard_leave(&outer), 0);
    ck_assert_int_eq(current_index(), 1);
    ck_assert_int_eq(dref_test_fake_count("context"), 2);
    ck_assert_int_eq(dref_test_fake_count("context 0"), 0);
}
END_TEST

START_TEST(a_getter_that_the_driver_fails_writes_nothing)
{
    if (!dref_test_on_fakes("fail on demand"))
        return;

    int index = 77;
    ck_assert_int_eq(dref_backend_set_device(kDLCUDA, 1), 0);
    dref_test_fake_fail("cuCtxGetDevice:1:999");
    ck_assert_int_eq(dref_backend_get_device_index(kDLCUDA, &index), -1);
    ck_assert_int_eq(index, 77);
}
END_TEST

typedef struct chooser {
    pthread_barrier_t *all_have_chosen;
    int index;
    int seen;
} chooser;

static void *choose(void *context)
{
    chooser *self = context;
    dref_backend_set_device(kDLCUDA, self->index);
    pthread_barrier_wait(self->all_have_chosen);
    dref_backend_get_device_index(kDLCUDA, &self->seen);
    return NULL;
}

START_TEST(a_selection_belongs_to_its_thread)
{
    enum {
        THREADS = 8
    };
    pthread_barrier_t barrier;
    pthread_t threads[THREADS];
    chooser choosers[THREADS];
    int cards = DREF_MIN_OF(open_driver()->device_count, 3);
    pthread_barrier_init(&barrier, NULL, THREADS);

    for (int i = 0; i < THREADS; i++) {
        choosers[i] = (chooser){&barrier, i % cards, -1};
        ck_assert_int_eq(pthread_create(&threads[i], NULL, choose, &choosers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        ck_assert_int_eq(choosers[i].seen, i % cards);
    }
    ck_assert_ptr_null(current_context());
    pthread_barrier_destroy(&barrier);
}
END_TEST

/* ---- Every path of the backend ---- */

typedef struct subject {
    dref_backend *backend;
    dref_library *library;
    dref_memory *memory[2];
} subject;

enum {
    SIZE = 4096,
    PATHS = 7,
};

static dref_status launch(const subject *s, dref_error *err)
{
    const dref_task_arg arg = {{DREF_F32, 1, {SIZE / 4}}, {.kind = DREF_KIND_TENSOR}};
    const dref_plan_request request = {
        .builtin = "neg", .args = &arg, .arg_count = 1, .num_workers = 1};
    const dref_plan *plan;
    DREF_TRY(dref_library_plan(s->library, &request, &plan, err));
    return dref_plan_launch(plan, &(dref_launch_memory){s->memory, s->memory + 1, NULL}, err);
}

static dref_status take_path(const subject *s, int path, dref_error *err)
{
    dref_backend *backend = s->backend;
    const dref_backend_ops *ops = backend->ops;
    dref_memory *fresh;
    char byte = 0;

    switch (path) {
    case 0:
        return ops->zero(backend, s->memory[0], SIZE, err);
    case 1:
        return ops->write(backend, s->memory[0], 0, &byte, 1, err);
    case 2:
        return ops->read(backend, s->memory[0], 0, &byte, 1, err);
    case 3:
        return ops->copy(backend, s->memory[1], s->memory[0], &(dref_stripe){0, 8, 8, 1}, err);
    case 4:
        return ops->copy(backend, s->memory[1], s->memory[0], &(dref_stripe){0, 4, 8, 2}, err);
    case 5:
        DREF_TRY(ops->alloc(backend, SIZE, &fresh, err));
        ops->release(backend, fresh, SIZE);
        return DREF_OK;
    default:
        return launch(s, err);
    }
}

START_TEST(every_path_selects_its_device_and_checks_that_first)
{
    if (!dref_test_on_fakes("be counted on for two cards"))
        return;

    dref_error err;
    subject s = {.backend = card_open("cuda:1")};
    ASSERT_OK(dref_library_create(s.backend, &s.library, &err));
    s.memory[0] = card_alloc(s.backend, SIZE);
    s.memory[1] = card_alloc(s.backend, SIZE);

    for (int path = 0; path < PATHS; path++) {
        ck_assert_int_eq(dref_backend_set_device(kDLCUDA, 0), 0);
        ASSERT_OK(dref_backend_finish(s.backend, &err));
        ck_assert_int_eq(dref_backend_set_device(kDLCUDA, 0), 0);
        ASSERT_OK(take_path(&s, path, &err));
        ck_assert_int_eq(current_index(), 1);

        uint64_t queued = s.backend->queued;
        dref_test_fake_fail("cuCtxSetCurrent:1:46");
        ASSERT_FAILS(take_path(&s, path, &err), DREF_UNAVAILABLE, "selecting");
        ck_assert_uint_eq(s.backend->queued, queued);
    }

    ck_assert_int_eq(dref_backend_set_device(kDLCUDA, 0), 0);
    s.backend->ops->release(s.backend, s.memory[0], SIZE);
    s.backend->ops->release(s.backend, s.memory[1], SIZE);
    dref_library_destroy(s.library);
    ck_assert_int_eq(dref_backend_set_device(kDLCUDA, 0), 0);
    card_close(s.backend);
}
END_TEST

Suite *dref_test_suite(void)
{
    TCase *tests;
    Suite *suite = rig_suite_create("cuda selection", &tests);
    tcase_add_test(tests, the_getter_selects_nothing);
    tcase_add_test(tests, a_selection_is_the_drivers_own_and_outlasts_errors);
    tcase_add_test(tests, guards_nest_and_restore_even_no_selection);
    tcase_add_test(tests, a_getter_that_the_driver_fails_writes_nothing);
    tcase_add_test(tests, a_selection_belongs_to_its_thread);
    tcase_add_test(tests, every_path_selects_its_device_and_checks_that_first);
    return suite;
}
