#include "tests/fuzz/files.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "common/tensor_file.h"
#include "tests/fuzz/target.h"

enum {
    SHARDS = 2,
    MOST_KEYS = 8,
};

static char folder[PATH_MAX / 2];
static dref_folders allowed;

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
    dref_folders_fini(&allowed);
}

static void locate(const char *name, char out_path[PATH_MAX])
{
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/dref-fuzz-XXXXXX", parent ? parent : "/tmp");
        REQUIRE(mkdtemp(folder));
        REQUIRE(dref_folders_add(&allowed, folder, NULL) == DREF_OK);
        atexit(remove_folder);
    }
    snprintf(out_path, PATH_MAX, "%s/%s", folder, name);
}

/* Truncating to nothing first would make some file systems write to the disk each time. */
void fuzz_write_file(const char *name, dref_view contents)
{
    char path[PATH_MAX];
    locate(name, path);

    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    REQUIRE(fd >= 0);
    REQUIRE(write(fd, contents.data, contents.size) == (ssize_t)contents.size);
    REQUIRE(ftruncate(fd, (off_t)contents.size) == 0);
    close(fd);
}

/* Exactly `size` bytes, so that ASan sees any access beyond them. */
static char *allocate(size_t size)
{
    char *memory = malloc(size ? size : 1);
    REQUIRE(memory);
    return memory;
}

static void compare_part(dref_tensor_file *file, const dref_part *part, const char *whole)
{
    size_t size = dref_stripe_size(&part->stripe);
    size_t element = dref_dtype_block_size(part->type.dtype);
    size_t half = size / element / 2 * element;
    char *expected = allocate(size);
    char *found = allocate(size);

    dref_stripe_pack(&part->stripe, whole, 0, size, expected);
    REQUIRE(dref_tensor_file_read(file, &part->stripe, 0, half, found, NULL) == DREF_OK);
    REQUIRE(dref_tensor_file_read(file, &part->stripe, half, size - half, found + half, NULL) ==
            DREF_OK);
    REQUIRE(memcmp(expected, found, size) == 0);
    free(expected);
    free(found);
}

/* A tensor that could be chosen lies within the file, so reading it cannot fail. */
static bool read_tensor(dref_tensor_file *file, const char *key)
{
    dref_type type;
    dref_error err;
    if (dref_tensor_file_select(file, key, &type, &err) != DREF_OK)
        return false;

    dref_part part = dref_part_whole(&type);
    size_t size = dref_type_bytes(&type);
    char *whole = allocate(size);
    REQUIRE(dref_tensor_file_read(file, &part.stripe, 0, size, whole, NULL) == DREF_OK);

    for (int32_t axis = 0; axis < type.rank; axis++) {
        dref_split split = {.axis = axis};
        if (dref_part_split(&type, &split, axis % SHARDS, SHARDS, &part, &err) == DREF_OK)
            compare_part(file, &part, whole);
    }
    free(whole);
    return true;
}

bool fuzz_read_tensors(const char *name)
{
    char path[PATH_MAX];
    locate(name, path);

    dref_tensor_file *file;
    dref_error err;
    if (dref_tensor_file_open(path, &allowed, &file, &err) != DREF_OK)
        return false;

    size_t key_count = dref_tensor_file_key_count(file);
    bool all_read = read_tensor(file, NULL) || key_count > 1;
    for (size_t i = 0; i < DREF_MIN_OF(key_count, MOST_KEYS); i++)
        all_read &= read_tensor(file, dref_tensor_file_key(file, i));
    read_tensor(file, "a key that is seldom there");

    dref_tensor_file_close(file);
    return all_read;
}
