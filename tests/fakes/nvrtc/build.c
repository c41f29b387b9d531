/* Preprocess, translate, compile. The last step is cached on disk by its input, for all processes
 * and architectures. */
#include "tests/fakes/nvrtc/build.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/config.h"
#include "common/map.h"
#include "common/spawn.h"
#include "tests/fakes/hooks.h"

static const char prelude[] = {
#include "tests/fakes/machine.h.inc"
#include "tests/fakes/nvrtc/prelude.cuh.inc"
    '\0'};

/* The sanitizers call the handlers in the prelude. */
#define COMPILE_FLAGS                                                                              \
    "-xc++-cpp-output -O1 -march=native -pipe -w -fPIC -shared -nostdlib -fvisibility=hidden "     \
    "-fno-gnu-unique -fno-exceptions -fno-rtti -fno-asynchronous-unwind-tables "                   \
    "-fno-strict-aliasing -fno-math-errno -fno-stack-protector -fsanitize=alignment,bounds "       \
    "-fno-sanitize-recover=all -Wl,-z,defs"

#define AUDIT_FLAGS                                                                                \
    "-fsanitize=thread,signed-integer-overflow,shift-exponent,float-cast-overflow "                \
    "-fno-sanitize-recover=all --param=tsan-instrument-func-entry-exit=0 "                         \
    "--param=tsan-distinguish-volatile=1"

enum {
    MAX_WORDS = 64
};

static void read_all(int file, dref_bytes *out)
{
    off_t size = lseek(file, 0, SEEK_END);
    void *room = size > 0 ? dref_bytes_extend(out, (size_t)size) : NULL;
    if (room && pread(file, room, (size_t)size, 0) != size)
        fake_misuse("the host cannot read back a file: %s", strerror(errno));
}

static int create_file(dref_view content)
{
    int file = memfd_create("fake-nvrtc", MFD_CLOEXEC);
    if (file < 0 || pwrite(file, content.data, content.size, 0) != (ssize_t)content.size)
        fake_misuse("the host cannot make a file in memory: %s", strerror(errno));
    return file;
}

static pid_t spawn(char *const *words, const int files[3])
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int i = 0; i < 3; i++)
        posix_spawn_file_actions_adddup2(&actions, files[i], i);
    posix_spawnattr_t attributes;
    dref_spawn_attributes_init(&attributes, 0);

    /* A real NVRTC works whatever the program's PATH or preloads may be. */
    char *const environment[] = {"PATH=" FAKE_COMPILER_FOLDER ":/usr/bin:/bin", NULL};
    pid_t child;
    int error = posix_spawn(&child, words[0], &actions, &attributes, words, environment);
    if (error)
        fake_misuse("the host cannot run %s: %s", words[0], strerror(error));
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return child;
}

/* Runs the compiler on `input`, with `flags` split at spaces. */
static bool run_compiler(const char *flags, dref_view input, dref_bytes *output, dref_bytes *log)
{
    char line[1024], *rest = NULL;
    snprintf(line, sizeof line, "%s", flags);
    char *words[MAX_WORDS] = {FAKE_COMPILER_FOLDER "/g++"};
    for (int i = 1; (words[i] = strtok_r(i == 1 ? line : NULL, " ", &rest));)
        i++;

    const dref_view empty = {"", 0};
    const int files[3] = {create_file(input), create_file(empty), create_file(empty)};
    pid_t child = spawn(words, files);
    int status = -1;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;

    read_all(files[1], output);
    read_all(files[2], log);
    for (int i = 0; i < 3; i++)
        close(files[i]);
    return status == 0;
}

/* The cache's file for `key`, locked so that others wait rather than build it too; or -1. */
static int open_entry(uint64_t key)
{
    const char *folder = dref_config_text("DREF_FAKE_CACHE");
    folder = folder ? folder : FAKE_CACHE;
    mkdir(folder, 0777);

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%016llx", folder, (unsigned long long)key);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
    if (file >= 0)
        flock(file, LOCK_EX);
    return file;
}

/* An entry is the object and then its hash, so that a half-written one is known. */
static bool read_entry(int file, dref_bytes *object)
{
    uint64_t hash;
    read_all(file, object);
    size_t size = object->size > sizeof hash ? object->size - sizeof hash : 0;
    if (size)
        memcpy(&hash, object->data + size, sizeof hash);

    bool whole = size && hash == dref_hash(0, object->data, size);
    dref_bytes_truncate(object, whole ? size : 0);
    return whole;
}

static bool write_entry(int file, const dref_bytes *object)
{
    uint64_t hash = dref_hash(0, object->data, object->size);
    return ftruncate(file, 0) == 0 &&
           pwrite(file, object->data, object->size, 0) == (ssize_t)object->size &&
           pwrite(file, &hash, sizeof hash, (off_t)object->size) == sizeof hash;
}

static bool compile(const fake_build *build, dref_view text, dref_bytes *object, dref_bytes *log)
{
    char flags[1024];
    snprintf(
        flags, sizeof flags, COMPILE_FLAGS " -std=c++%d %s %s - -lm -lc -lgcc -o /proc/self/fd/1",
        build->standard, build->audited ? AUDIT_FLAGS : "",
        build->contracts ? "-ffp-contract=fast -fexpensive-optimizations" : "-ffp-contract=off");

    int entry = open_entry(dref_hash(dref_hash(0, flags, strlen(flags)), text.data, text.size));
    bool built = entry >= 0 && read_entry(entry, object);
    if (!built) {
        built = run_compiler(flags, text, object, log);
        if (built && entry >= 0)
            write_entry(entry, object);
    }
    if (entry >= 0)
        close(entry);
    return built;
}

bool fake_build_object(const fake_build *build, dref_bytes *object, dref_bytes *log)
{
    dref_bytes whole = {0}, expanded = {0}, translated = {0};
    dref_bytes_printf(&whole, "%s\n#line 1 \"%s\"\n%s\n", prelude, build->name, build->source);

    char flags[128];
    snprintf(flags, sizeof flags, "-xc++ -std=c++17 -E -w -nostdinc -D__CUDA_ARCH__=%d0 %s -",
             build->architecture, build->audited ? "-DFAKE_AUDITED" : "");
    bool built = run_compiler(flags, dref_bytes_view(&whole), &expanded, log) && expanded.data;
    if (built) {
        fake_translate_source(expanded.data, &translated);
        built = compile(build, dref_bytes_view(&translated), object, log);
    }

    dref_bytes_fini(&whole);
    dref_bytes_fini(&expanded);
    dref_bytes_fini(&translated);
    return built;
}
