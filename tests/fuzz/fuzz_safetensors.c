/* The readers of .safetensors and of index.json. An index may name a sound file beside it. */
#include <string.h>

#include "tests/fuzz/files.h"
#include "tests/fuzz/target.h"

enum {
    DATA_SIZE = 64
};

static const char *const headers[] = {
    "{\"a\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[0,24]},"
    "\"b\":{\"dtype\":\"BF16\",\"shape\":[2,2,5],\"data_offsets\":[24,64]}}",
    "{\"__metadata__\":{\"format\":\"pt\"},"
    "\"flag\":{\"dtype\":\"BOOL\",\"shape\":[],\"data_offsets\":[0,1]}}",
    "{\"none\":{\"dtype\":\"I64\",\"shape\":[4000000000,0],\"data_offsets\":[8,8]}}",
};

static const char *const indexes[] = {
    "{\"metadata\":{\"total_size\":64},"
    "\"weight_map\":{\"a\":\"part.safetensors\",\"b\":\"./part.safetensors\"}}",
    "\xef\xbb\xbf {\"weight_map\":{\"a\":\"part.safetensors\"}}",
};

/* The padding leaves a header room to grow without a change of length. */
static void make_file(const char *header, fuzz_sink *take)
{
    uint64_t length = strlen(header) + 32;
    dref_bytes file = {0};
    dref_bytes_append(&file, &length, sizeof length);
    dref_bytes_printf(&file, "%-*s", (int)length, header);
    for (int byte = 0; byte < DATA_SIZE; byte++)
        dref_bytes_printf(&file, "%c", byte);

    take(dref_bytes_view(&file));
    dref_bytes_fini(&file);
}

static void write_part(dref_view contents)
{
    fuzz_write_file("part.safetensors", contents);
}

bool fuzz_run(dref_view input)
{
    static bool has_part;
    if (!has_part)
        make_file(headers[0], write_part);
    has_part = true;

    fuzz_write_file("input", input);
    return fuzz_read_tensors("input");
}

void fuzz_make_seeds(fuzz_sink *take)
{
    for (size_t i = 0; i < DREF_COUNT(headers); i++)
        make_file(headers[i], take);
    for (size_t i = 0; i < DREF_COUNT(indexes); i++)
        take((dref_view){indexes[i], strlen(indexes[i])});
}
