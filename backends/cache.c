/* An entry is one file, named by hashes of its key: a header, the whole recipe, then the binary.
 * Holding the recipe makes a clash of hashes a miss. An entry is written under another name and
 * renamed, and the checksum catches what a power cut or a stray write leaves.
 *
 * A slot is a lock on one byte of the file `lock`, so it ends with the process that holds it. */
#include "backends/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "backends/files.h"
#include "common/clock.h"
#include "common/config.h"
#include "common/log.h"
#include "common/map.h"

/* Both carry the version of the format. */
#define FOLDER_NAME "kernels-v1"
#define MAGIC "drefkrn1"

#define LOCK_NAME "lock"
#define TEMPORARY_PREFIX "tmp-"

enum {
    DEFAULT_SIZE_LIMIT = 1 << 30,
    LARGEST_ENTRY = 256 << 20,
    PATIENCE_SECONDS = 20,
    RETRY_MICROSECONDS = 500,
    SWEEPS_PER_LIMIT = 16,
    ABANDONED_SECONDS = 24 * 60 * 60,
};

typedef struct header {
    char magic[sizeof MAGIC - 1];
    uint64_t compiler;
    uint64_t recipe_size;
    uint64_t binary_size;
    uint64_t binary_hash;
} header;

/* ---- The folder ---- */

void dref_cache_init(dref_cache *cache)
{
    static const struct {
        const char *variable;
        const char *separators; /* systemd lists several folders */
        const char *below;
    } places[] = {
        {"DREF_CACHE_DIR", "", ""},
        {"CACHE_DIRECTORY", ":", ""},
        {"XDG_CACHE_HOME", "", "/dref"},
        {"HOME", "", "/.cache/dref"},
    };

    /* Counting the cache as full makes the first store measure it. */
    *cache = (dref_cache){.size_limit = DEFAULT_SIZE_LIMIT,
                          .stored = DEFAULT_SIZE_LIMIT,
                          .patience_ns = PATIENCE_SECONDS * DREF_SECOND};
    for (size_t i = 0; i < DREF_COUNT(places); i++) {
        const char *root = dref_config_text(places[i].variable);
        if (!root)
            continue;

        int length = snprintf(cache->path, sizeof cache->path, "%.*s%s/" FOLDER_NAME,
                              (int)strcspn(root, places[i].separators), root, places[i].below);
        if (length >= (int)sizeof cache->path)
            cache->path[0] = '\0';
        return;
    }
}

static void warn(dref_cache *cache, const char *reason)
{
    if (!cache->warned)
        dref_log(DREF_LOG_WARNING, "kernels are not being cached in '%s': %s", cache->path, reason);
    cache->warned = true;
}

/* Leaves errno at the first failure that matters. */
static bool make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        bool exists = access(path, F_OK) == 0 || mkdir(path, S_IRWXU) == 0 || errno == EEXIST;
        *slash = '/';
        if (!exists)
            return false;
    }
    return mkdir(path, S_IRWXU) == 0 || errno == EEXIST;
}

/* Entries are run as code, so only we and root may be able to write them. */
static bool is_private(int folder)
{
    struct stat about;
    return fstat(folder, &about) == 0 && (about.st_uid == geteuid() || about.st_uid == 0) &&
           (about.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

/* The folder is opened for each use, so that it may be deleted at any time. */
static int open_folder(dref_cache *cache)
{
    if (!cache->path[0]) {
        warn(cache, "set DREF_CACHE_DIR to a folder");
        return -1;
    }

    int flags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
    int folder = open(cache->path, flags);
    if (folder < 0 && errno == ENOENT && make_folders(cache->path))
        folder = open(cache->path, flags);
    if (folder < 0) {
        warn(cache, strerror(errno));
        return -1;
    }

    if (!is_private(folder)) {
        warn(cache, "other users can write to it");
        close(folder);
        return -1;
    }
    return folder;
}

/* ---- Keeping it small ---- */

typedef struct listed {
    time_t used;
    uint64_t size;
    char name[NAME_MAX + 1];
} listed;

static int compare_newest_first(const void *a, const void *b)
{
    time_t first = ((const listed *)a)->used;
    time_t second = ((const listed *)b)->used;
    return (first < second) - (first > second);
}

/* Lists the entries, and removes what crashed builds have left. */
static void list_entries(DIR *listing, dref_bytes *entries)
{
    for (const struct dirent *item = readdir(listing); item; item = readdir(listing)) {
        struct stat about;
        if (item->d_name[0] == '.' || strcmp(item->d_name, LOCK_NAME) == 0 ||
            fstatat(dirfd(listing), item->d_name, &about, AT_SYMLINK_NOFOLLOW) != 0)
            continue;

        if (strncmp(item->d_name, TEMPORARY_PREFIX, strlen(TEMPORARY_PREFIX)) != 0) {
            listed entry = {.used = about.st_mtime, .size = (uint64_t)about.st_size};
            snprintf(entry.name, sizeof entry.name, "%s", item->d_name);
            dref_bytes_append(entries, &entry, sizeof entry);
        } else if (time(NULL) - about.st_mtime > ABANDONED_SECONDS) {
            dref_files_remove(dirfd(listing), item->d_name);
        }
    }
}

static void sweep(const dref_cache *cache, int folder)
{
    int copy = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = copy < 0 ? NULL : fdopendir(copy);
    if (!listing) {
        if (copy >= 0)
            close(copy);
        return;
    }

    dref_bytes list = {0};
    list_entries(listing, &list);
    closedir(listing);

    listed *entries = (listed *)list.data;
    size_t count = list.size / sizeof *entries;
    if (count > 0)
        qsort(entries, count, sizeof *entries, compare_newest_first);

    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += entries[i].size;
        if (total > cache->size_limit)
            unlinkat(folder, entries[i].name, 0);
    }
    dref_bytes_fini(&list);
}

/* ---- Slots ---- */

/* The holder may be stopped, and that must not stop us. Without the lock, two workers compile the
 * same kernel, and still agree. */
static void take_lock(int file, off_t byte, int64_t patience_ns)
{
    struct flock range = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    int64_t deadline = dref_clock_ns() + patience_ns;
    while (fcntl(file, F_OFD_SETLK, &range) != 0 && (errno == EAGAIN || errno == EACCES) &&
           dref_clock_ns() < deadline)
        usleep(RETRY_MICROSECONDS);
}

void dref_cache_slot_init(dref_cache_slot *slot, dref_cache *cache, const dref_cache_key *key)
{
    uint64_t hash = dref_hash(0, key->recipe.data, key->recipe.size);
    *slot =
        (dref_cache_slot){.cache = cache, .key = *key, .folder = open_folder(cache), .lock = -1};
    snprintf(slot->name, sizeof slot->name, "%016" PRIx64 "-%016" PRIx64, hash, key->compiler);
    if (slot->folder < 0)
        return;

    slot->lock = openat(slot->folder, LOCK_NAME, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (slot->lock >= 0)
        take_lock(slot->lock, (off_t)(hash % INT32_MAX), cache->patience_ns);
}

void dref_cache_slot_fini(dref_cache_slot *slot)
{
    if (slot->lock >= 0)
        close(slot->lock);
    if (slot->folder >= 0)
        close(slot->folder);
}

static header header_of(const dref_cache_key *key, dref_view binary)
{
    header head = {.compiler = key->compiler,
                   .recipe_size = key->recipe.size,
                   .binary_size = binary.size,
                   .binary_hash = dref_hash(0, binary.data, binary.size)};
    memcpy(head.magic, MAGIC, sizeof head.magic);
    return head;
}

bool dref_cache_slot_read(const dref_cache_slot *slot, dref_bytes *binary)
{
    dref_view recipe = slot->key.recipe;
    size_t start = sizeof(header) + recipe.size;

    dref_bytes_truncate(binary, 0);
    if (slot->folder < 0 || !dref_files_read(slot->folder, slot->name, LARGEST_ENTRY, binary) ||
        binary->size < start)
        return false;

    dref_view stored = {binary->data + start, binary->size - start};
    header expected = header_of(&slot->key, stored);
    if (memcmp(binary->data, &expected, sizeof expected) != 0 ||
        memcmp(binary->data + sizeof expected, recipe.data, recipe.size) != 0)
        return false;

    memmove(binary->data, stored.data, stored.size);
    dref_bytes_truncate(binary, stored.size);
    utimensat(slot->folder, slot->name, NULL, 0);
    return true;
}

void dref_cache_slot_write(const dref_cache_slot *slot, dref_view binary)
{
    dref_cache *cache = slot->cache;
    if (slot->folder < 0)
        return;

    header head = header_of(&slot->key, binary);
    dref_bytes entry = {0};
    dref_bytes_append(&entry, &head, sizeof head);
    dref_bytes_append(&entry, slot->key.recipe.data, slot->key.recipe.size);
    dref_bytes_append(&entry, binary.data, binary.size);

    char temporary[NAME_MAX];
    snprintf(temporary, sizeof temporary, TEMPORARY_PREFIX "%s-%d", slot->name, (int)getpid());
    if (entry.failed || !dref_files_write(slot->folder, temporary, dref_bytes_view(&entry)) ||
        renameat(slot->folder, temporary, slot->folder, slot->name) != 0) {
        warn(cache, strerror(entry.failed ? ENOMEM : errno));
        unlinkat(slot->folder, temporary, 0);
    }

    cache->stored += entry.size;
    dref_bytes_fini(&entry);
    if (cache->stored >= cache->size_limit / SWEEPS_PER_LIMIT) {
        sweep(cache, slot->folder);
        cache->stored = 0;
    }
}

static bool make_workshop(const char *parent, char out_path[PATH_MAX])
{
    errno = ENAMETOOLONG;
    return snprintf(out_path, PATH_MAX, "%s/" TEMPORARY_PREFIX "dref-XXXXXX", parent) < PATH_MAX &&
           mkdtemp(out_path);
}

dref_status dref_cache_slot_workshop(const dref_cache_slot *slot, char out_path[PATH_MAX],
                                     dref_error *err)
{
    if (slot->folder >= 0 && make_workshop(slot->cache->path, out_path))
        return DREF_OK;

    const char *parent = dref_config_text("TMPDIR");
    parent = parent ? parent : P_tmpdir;
    if (make_workshop(parent, out_path))
        return DREF_OK;
    return dref_fail_errno(err, errno, "making a folder to compile in, under '%s'", parent);
}
