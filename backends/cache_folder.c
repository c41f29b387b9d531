#include "backends/cache_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "backends/files.h"
#include "common/map.h"
#include "common/text.h"

enum {
    LARGEST_ENTRY = 256 << 20,
    ABANDONED_SECONDS = 24 * 60 * 60,
};

bool dref_cache_folder_read(int folder, const char *name, dref_bytes *contents,
                            dref_cache_key *out_key, dref_view *out_binary)
{
    dref_cache_header head;
    dref_bytes_truncate(contents, 0);
    if (!dref_files_read(folder, name, LARGEST_ENTRY, contents) || contents->size < sizeof head)
        return false;

    memcpy(&head, contents->data, sizeof head);
    size_t rest = contents->size - sizeof head;
    if (memcmp(head.magic, DREF_CACHE_MAGIC, sizeof head.magic) != 0 || head.recipe_size > rest ||
        head.binary_size != rest - head.recipe_size)
        return false;

    *out_key = (dref_cache_key){{contents->data + sizeof head, head.recipe_size}, head.compiler};
    *out_binary = (dref_view){out_key->recipe.data + head.recipe_size, head.binary_size};
    return head.binary_hash == dref_hash(0, out_binary->data, out_binary->size);
}

DIR *dref_cache_folder_list(int folder, const char *path)
{
    int own = openat(folder, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = own < 0 ? NULL : fdopendir(own);
    if (!listing && own >= 0)
        close(own);
    return listing;
}

/* ---- Taking stock ---- */

typedef struct listed {
    time_t used;
    uint64_t size;
    char name[NAME_MAX + 1];
} listed;

/* The entries of a folder, the latest used first. */
typedef struct inventory {
    DIR *listing;
    int folder;
    dref_bytes memory;
    listed *entries;
    size_t count;
} inventory;

static int compare_newest_first(const void *a, const void *b)
{
    time_t first = ((const listed *)a)->used;
    time_t second = ((const listed *)b)->used;
    return (first < second) - (first > second);
}

static void take_in(inventory *stock, const char *name)
{
    struct stat about;
    if (name[0] == '.' || strcmp(name, DREF_CACHE_LOCK) == 0 ||
        fstatat(stock->folder, name, &about, AT_SYMLINK_NOFOLLOW) != 0)
        return;

    if (strncmp(name, DREF_CACHE_TEMPORARY, strlen(DREF_CACHE_TEMPORARY)) != 0) {
        listed entry = {.used = about.st_mtime, .size = (uint64_t)about.st_size};
        snprintf(entry.name, sizeof entry.name, "%s", name);
        dref_bytes_append(&stock->memory, &entry, sizeof entry);
    } else if (time(NULL) - about.st_mtime > ABANDONED_SECONDS) {
        dref_files_remove(stock->folder, name);
    }
}

/* Also removes what crashed builds have left. Call `fini` after a failure too. */
static dref_status inventory_init(inventory *stock, int parent, const char *path, dref_error *err)
{
    *stock = (inventory){.listing = dref_cache_folder_list(parent, path)};
    if (!stock->listing)
        return errno == ENOENT ? DREF_OK : dref_fail_errno(err, errno, "listing '%s'", path);

    stock->folder = dirfd(stock->listing);
    for (const struct dirent *item; (item = readdir(stock->listing));)
        take_in(stock, item->d_name);
    if (stock->memory.failed)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "listing '%s'", path);

    stock->entries = (listed *)stock->memory.data;
    stock->count = stock->memory.size / sizeof(listed);
    if (stock->count > 0)
        qsort(stock->entries, stock->count, sizeof(listed), compare_newest_first);
    return DREF_OK;
}

static void inventory_fini(inventory *stock)
{
    if (stock->listing)
        closedir(stock->listing);
    dref_bytes_fini(&stock->memory);
}

/* ---- Removing ---- */

void dref_cache_folder_sweep(int folder, uint64_t size_limit)
{
    inventory stock;
    inventory_init(&stock, folder, ".", NULL);

    uint64_t total = 0;
    for (size_t i = 0; i < stock.count; i++) {
        total += stock.entries[i].size;
        if (total > size_limit)
            unlinkat(folder, stock.entries[i].name, 0);
    }
    inventory_fini(&stock);
}

dref_status dref_cache_clear(const dref_cache *cache, size_t *out_count, uint64_t *out_size,
                             dref_error *err)
{
    *out_count = 0;
    *out_size = 0;
    inventory stock;
    dref_status status = inventory_init(&stock, AT_FDCWD, cache->path, err);

    for (size_t i = 0; i < stock.count && status == DREF_OK; i++) {
        const listed *entry = &stock.entries[i];
        if (dref_files_remove(stock.folder, entry->name)) {
            ++*out_count;
            *out_size += entry->size;
        } else if (errno != ENOENT) {
            status = dref_fail_errno(err, errno, "removing '%s/%s'", cache->path, entry->name);
        }
    }
    inventory_fini(&stock);
    return status;
}

/* ---- Describing ---- */

typedef struct description {
    dref_cache_entry entry;
    char target[48];
    char about[768];
} description;

/* Copies `text` up to the first byte of `ends`, or the first that is not printable ASCII. */
static void copy_until(dref_view text, const char *ends, char *buffer, size_t capacity)
{
    size_t length = 0;
    while (length < text.size && text.data[length] >= ' ' && text.data[length] <= '~' &&
           !strchr(ends, text.data[length]))
        length++;
    dref_text_format(buffer, capacity, "%.*s", (int)length, text.data);
}

static void describe_contents(dref_view recipe, dref_view binary, description *out)
{
    /* How recipes open. A word that names the target follows. */
    static const struct {
        const char *opening;
        const char *device;
        bool is_winner;
    } kinds[] = {
        {DREF_CACHE_WINNER, "", true},
        {"// nvrtc --gpu-architecture=", "cuda:", false},
        {"// ", "cpu:", false},
    };

    for (size_t i = 0; i < DREF_COUNT(kinds); i++) {
        size_t length = strlen(kinds[i].opening);
        if (recipe.size < length || memcmp(recipe.data, kinds[i].opening, length) != 0)
            continue;

        char word[sizeof out->target];
        copy_until((dref_view){recipe.data + length, recipe.size - length}, " ", word, sizeof word);
        dref_text_format(out->target, sizeof out->target, "%s%s", kinds[i].device, word);
        out->entry.kind = kinds[i].is_winner ? "winner" : "kernel";
        if (kinds[i].is_winner)
            copy_until(binary, "", out->about, sizeof out->about);
        return;
    }
}

static void describe(int folder, const listed *file, description *out)
{
    out->target[0] = out->about[0] = '\0';
    out->entry =
        (dref_cache_entry){file->name, "damaged", out->target, out->about, file->size, file->used};

    dref_bytes contents = {0};
    dref_cache_key key;
    dref_view binary;
    if (dref_cache_folder_read(folder, file->name, &contents, &key, &binary))
        describe_contents(key.recipe, binary, out);
    dref_bytes_fini(&contents);
}

dref_status dref_cache_list(const dref_cache *cache, dref_cache_visitor *visit, void *context,
                            dref_error *err)
{
    inventory stock;
    dref_status status = inventory_init(&stock, AT_FDCWD, cache->path, err);
    for (size_t i = 0; i < stock.count; i++) {
        description found;
        describe(stock.folder, &stock.entries[i], &found);
        visit(context, &found.entry);
    }
    inventory_fini(&stock);
    return status;
}

bool dref_cache_serves(const dref_cache *cache, const char *target)
{
    inventory stock;
    inventory_init(&stock, AT_FDCWD, cache->path, NULL);

    bool serves = false;
    for (size_t i = 0; i < stock.count && !serves; i++) {
        description found;
        describe(stock.folder, &stock.entries[i], &found);
        serves = strcmp(found.target, target) == 0;
    }
    inventory_fini(&stock);
    return serves;
}
