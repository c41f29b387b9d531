/* A slot is a lock on one byte of the file `lock`, so it ends with the process that holds it. */
#include "backends/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/cache_folder.h"
#include "backends/files.h"
#include "common/clock.h"
#include "common/config.h"
#include "common/log.h"
#include "common/map.h"

#define LIMIT_VARIABLE "DREF_CACHE_LIMIT"

enum {
    DEFAULT_SIZE_LIMIT = 1 << 30,
    PATIENCE_SECONDS = 20,
    RETRY_MICROSECONDS = 500,
    SWEEPS_PER_LIMIT = 16,
};

/* ---- The folder ---- */

static uint64_t choose_size_limit(void)
{
    uint64_t limit;
    dref_error err;
    const char *text = dref_config_text(LIMIT_VARIABLE);
    if (!text)
        return DEFAULT_SIZE_LIMIT;
    if (dref_config_size(LIMIT_VARIABLE, text, &limit, &err) == DREF_OK)
        return limit;

    dref_log(DREF_LOG_WARNING, "%s; the usual limit holds", err.message);
    return DEFAULT_SIZE_LIMIT;
}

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
    uint64_t limit = choose_size_limit();
    *cache = (dref_cache){
        .size_limit = limit, .stored = limit, .patience_ns = PATIENCE_SECONDS * DREF_SECOND};
    for (size_t i = 0; i < DREF_COUNT(places); i++) {
        const char *root = dref_config_text(places[i].variable);
        if (!root)
            continue;

        int length = snprintf(cache->path, sizeof cache->path, "%.*s%s/" DREF_CACHE_FOLDER,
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

/* ---- Slots ---- */

static uint64_t hash_of(const dref_cache_key *key)
{
    return dref_hash(0, key->recipe.data, key->recipe.size);
}

void dref_cache_slot_open(dref_cache_slot *slot, dref_cache *cache, const dref_cache_key *key)
{
    *slot =
        (dref_cache_slot){.cache = cache, .key = *key, .folder = open_folder(cache), .lock = -1};
    snprintf(slot->name, sizeof slot->name, "%016" PRIx64 "-%016" PRIx64, hash_of(key),
             key->compiler);
}

bool dref_cache_slot_take(dref_cache_slot *slot, int64_t patience_ns)
{
    if (slot->folder >= 0 && slot->lock < 0)
        slot->lock =
            openat(slot->folder, DREF_CACHE_LOCK, O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (slot->lock < 0)
        return true;

    struct flock range = {
        .l_type = F_WRLCK, .l_start = (off_t)(hash_of(&slot->key) % INT32_MAX), .l_len = 1};
    int64_t deadline = dref_clock_ns() + patience_ns;
    while (fcntl(slot->lock, F_OFD_SETLK, &range) != 0 && (errno == EAGAIN || errno == EACCES)) {
        if (dref_clock_ns() >= deadline)
            return false;
        usleep(RETRY_MICROSECONDS);
    }
    return true;
}

/* The holder may be stopped, and that must not stop us. Without the lock, two workers compile the
 * same kernel, and still agree. */
void dref_cache_slot_init(dref_cache_slot *slot, dref_cache *cache, const dref_cache_key *key)
{
    dref_cache_slot_open(slot, cache, key);
    dref_cache_slot_take(slot, cache->patience_ns);
}

void dref_cache_slot_fini(dref_cache_slot *slot)
{
    if (slot->lock >= 0)
        close(slot->lock);
    if (slot->folder >= 0)
        close(slot->folder);
}

static bool read_entry(const dref_cache_slot *slot, const char *name, dref_bytes *binary)
{
    dref_cache_key found;
    dref_view stored;
    const dref_cache_key *key = &slot->key;
    if (!dref_cache_folder_read(slot->folder, name, binary, &found, &stored) ||
        (key->compiler != DREF_ANY_COMPILER && found.compiler != key->compiler) ||
        found.recipe.size != key->recipe.size ||
        memcmp(found.recipe.data, key->recipe.data, key->recipe.size) != 0)
        return false;

    memmove(binary->data, stored.data, stored.size);
    dref_bytes_truncate(binary, stored.size);
    utimensat(slot->folder, name, NULL, 0);
    return true;
}

static bool read_any_entry(const dref_cache_slot *slot, dref_bytes *binary)
{
    DIR *listing = dref_cache_folder_list(slot->folder, ".");
    if (!listing)
        return false;

    bool found = false;
    size_t recipe_part = strcspn(slot->name, "-");
    for (const struct dirent *item; !found && (item = readdir(listing));)
        found = strncmp(item->d_name, slot->name, recipe_part) == 0 &&
                read_entry(slot, item->d_name, binary);
    closedir(listing);
    return found;
}

bool dref_cache_slot_read(const dref_cache_slot *slot, dref_bytes *binary)
{
    if (slot->folder < 0)
        return false;
    return slot->key.compiler == DREF_ANY_COMPILER ? read_any_entry(slot, binary)
                                                   : read_entry(slot, slot->name, binary);
}

void dref_cache_slot_remove(const dref_cache_slot *slot)
{
    if (slot->folder >= 0)
        unlinkat(slot->folder, slot->name, 0);
}

static dref_status refuse(const dref_cache *cache, dref_error *err)
{
    return dref_fail(err, DREF_IO,
                     "the cache '%s' cannot be written; DREF_CACHE_DIR chooses another",
                     cache->path);
}

dref_status dref_cache_slot_write(const dref_cache_slot *slot, dref_view binary, dref_error *err)
{
    dref_cache *cache = slot->cache;
    if (slot->folder < 0)
        return refuse(cache, err);

    dref_cache_header head = {.compiler = slot->key.compiler,
                              .recipe_size = slot->key.recipe.size,
                              .binary_size = binary.size,
                              .binary_hash = dref_hash(0, binary.data, binary.size)};
    memcpy(head.magic, DREF_CACHE_MAGIC, sizeof head.magic);
    dref_bytes entry = {0};
    dref_bytes_append(&entry, &head, sizeof head);
    dref_bytes_append(&entry, slot->key.recipe.data, slot->key.recipe.size);
    dref_bytes_append(&entry, binary.data, binary.size);

    char temporary[NAME_MAX];
    snprintf(temporary, sizeof temporary, DREF_CACHE_TEMPORARY "%s-%d", slot->name, (int)getpid());
    dref_status status = DREF_OK;
    if (entry.failed) {
        status = dref_fail(err, DREF_OUT_OF_MEMORY, "writing an entry of the cache");
    } else if (!dref_files_write(slot->folder, temporary, dref_bytes_view(&entry)) ||
               renameat(slot->folder, temporary, slot->folder, slot->name) != 0) {
        warn(cache, strerror(errno));
        unlinkat(slot->folder, temporary, 0);
        status = refuse(cache, err);
    }

    cache->stored += entry.size;
    dref_bytes_fini(&entry);
    if (cache->stored >= cache->size_limit / SWEEPS_PER_LIMIT) {
        dref_cache_folder_sweep(slot->folder, cache->size_limit);
        cache->stored = 0;
    }
    return status;
}

/* The file system's own clock is too coarse to tell two announcements apart. */
void dref_cache_slot_announce(const dref_cache_slot *slot)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    dref_files_write(slot->folder, DREF_CACHE_NEWS, (dref_view){"", 0});
    utimensat(slot->folder, DREF_CACHE_NEWS, (struct timespec[]){now, now}, 0);
}

int64_t dref_cache_news(const dref_cache *cache)
{
    struct stat about;
    char path[sizeof cache->path + sizeof DREF_CACHE_NEWS];
    snprintf(path, sizeof path, "%s/" DREF_CACHE_NEWS, cache->path);
    if (!cache->path[0] || stat(path, &about) != 0)
        return 0;
    return about.st_mtim.tv_sec ^ (int64_t)about.st_mtim.tv_nsec << 32;
}

static bool make_workshop(const char *parent, char out_path[PATH_MAX])
{
    errno = ENAMETOOLONG;
    return snprintf(out_path, PATH_MAX, "%s/" DREF_CACHE_TEMPORARY "dref-XXXXXX", parent) <
               PATH_MAX &&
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
