/* Runs a target's seeds without libFuzzer, so that neither falls behind the product. */
#include "tests/fuzz/target.h"

static int passed;
static int failed;

static void replay(dref_view seed)
{
    if (fuzz_run(seed)) {
        passed++;
    } else {
        fprintf(stderr, "seed %d was refused\n", passed + failed);
        failed++;
    }
    fuzz_run((dref_view){seed.data, seed.size / 2});
}

int main(void)
{
    fuzz_make_seeds(replay);
    printf("seeds: %d passed, %d failed\n", passed, failed);
    return failed > 0 || passed == 0;
}
