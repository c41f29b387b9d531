/* The .npy reader. */
#include <string.h>

#include "common/npy.h"
#include "tests/fuzz/files.h"
#include "tests/fuzz/target.h"

enum {
    DATA_SIZE = 200
};

bool fuzz_run(dref_view input)
{
    fuzz_write_file("tensor.npy", input);
    return fuzz_read_tensors("tensor.npy");
}

void fuzz_make_seeds(fuzz_sink *take)
{
    static const struct {
        char version;
        const char *header;
    } samples[] = {
        {1, "{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }"},
        {1, "{'descr': '|b1', 'fortran_order': False, 'shape': (), }"},
        {1, "{'descr': '>i2', 'fortran_order': True, 'shape': (3, 4, 5), }"},
        {2, "{'shape': (7,), 'fortran_order': False, 'descr': '<u8'}"},
        {2, "{'descr': '<f8', 'fortran_order': True, 'shape': (4000000000, 0, 2), }"},
        {3, "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 1, 2, 1, 2, 3, 2, 2), }"},
    };

    for (size_t i = 0; i < DREF_COUNT(samples); i++) {
        /* The padding leaves a header room to grow without a change of length. */
        uint32_t length = (uint32_t)strlen(samples[i].header) + 32;
        dref_bytes file = {0};
        dref_bytes_printf(&file, DREF_NPY_MAGIC "%c%c", samples[i].version, 0);
        dref_bytes_append(&file, &length, samples[i].version == 1 ? 2 : 4);
        dref_bytes_printf(&file, "%-*s\n", (int)length - 1, samples[i].header);
        for (int byte = 0; byte < DATA_SIZE; byte++)
            dref_bytes_printf(&file, "%c", byte);

        take(dref_bytes_view(&file));
        dref_bytes_fini(&file);
    }
}
