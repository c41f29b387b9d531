#include "tests/unit/support.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/config.h"
#include "common/memory.h"

enum {
    TIMEOUT_SECONDS = 120
};

static atomic_uint countdown;
static atomic_bool injected;
static atomic_long live;
static atomic_long total;

void dref_test_fail_allocation(unsigned nth)
{
    countdown = nth;
    injected = false;
}

bool dref_test_allocation_failed(void)
{
    return injected;
}

long dref_test_live_allocations(void)
{
    return live;
}

long dref_test_total_allocations(void)
{
    return total;
}

/* Counts an allocation that makes `blocks` new blocks, unless it is the one to fail. */
static bool admit(long blocks)
{
    if (countdown > 0 && --countdown == 0) {
        injected = true;
        return false;
    }
    total++;
    live += blocks;
    return true;
}

/* These stand in for common/memory.c, which the linker then leaves in its archive. */

void *dref_malloc(size_t size)
{
    return admit(1) ? malloc(size ? size : 1) : NULL;
}

void *dref_calloc(size_t count, size_t size)
{
    return admit(1) ? calloc(count ? count : 1, size ? size : 1) : NULL;
}

void *dref_realloc(void *memory, size_t size)
{
    return admit(memory ? 0 : 1) ? realloc(memory, size ? size : 1) : NULL;
}

char *dref_strdup(const char *text)
{
    return admit(1) ? strdup(text) : NULL;
}

void dref_dealloc(void *memory)
{
    live -= memory != NULL;
    free(memory);
}

uint64_t dref_test_seed(void)
{
    const char *seed = dref_config_text("DREF_TEST_SEED");
    return seed ? strtoull(seed, NULL, 10) : 1;
}

int dref_test_scale(int sample, int full)
{
    return dref_config_flag("DREF_TEST_FULL") ? full : sample;
}

uint64_t dref_test_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    uint64_t bits = (*state ^ *state >> 32) * 0x9e3779b97f4a7c15;
    return bits ^ bits >> 29;
}

Suite *dref_test_suite_create(const char *name, TCase **out_case)
{
    Suite *suite = suite_create(name);
    *out_case = tcase_create(name);
    tcase_set_timeout(*out_case, TIMEOUT_SECONDS);
    suite_add_tcase(suite, *out_case);
    return suite;
}

int main(void)
{
    SRunner *runner = srunner_create(dref_test_suite());
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
