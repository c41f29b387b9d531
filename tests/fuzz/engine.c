/* What libFuzzer calls. The last argument is the corpus, a folder, which gets the seeds first. */
#include <limits.h>

#include "tests/fuzz/target.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *corpus;

static void write_seed(dref_view seed)
{
    static int count;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/seed-%d", corpus, count++);

    /* To repeat a finding, the last argument is a file instead. */
    FILE *file = fopen(path, "wb");
    if (!file)
        return;
    REQUIRE(fwrite(seed.data, 1, seed.size, file) == seed.size);
    REQUIRE(fclose(file) == 0);
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    corpus = (*argv)[*argc - 1];
    fuzz_make_seeds(write_seed);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_run((dref_view){(const char *)data, size});
    return 0;
}
