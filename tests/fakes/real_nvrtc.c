/* Has the real NVRTC build the sources that the driver's stand-in kept, for each architecture that
 * the stand-in has. An error or a warning fails. Optimising is most of the cost, so unless
 * DREF_TEST_FULL is set only a seeded sample is optimised as it would be for a worker.
 *
 *   real_nvrtc FILE... */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config.h"
#include "common/map.h"
#include "common/memory.h"
#include "common/status.h"

enum {
    MAX_OPTIONS = 32,
    OPTIMISED_ONE_IN = 16,
    FIRST_MAJOR_WITH_FAST_BUILDS = 13
};

static const char *const targets[] = {"--gpu-architecture=sm_80", "--gpu-architecture=sm_90"};

/* Gives whether the log is empty. */
static bool show_log(nvrtcProgram program)
{
    size_t size = 0;
    if (nvrtcGetProgramLogSize(program, &size) != NVRTC_SUCCESS)
        return false;

    char *log = dref_calloc(size + 1, 1);
    bool empty = log && nvrtcGetProgramLog(program, log) == NVRTC_SUCCESS && !*log;
    fputs(log ? log : "", stderr);
    dref_dealloc(log);
    return empty;
}

static bool build(const char *path, const char *source, int count, const char *const *options)
{
    nvrtcProgram program;
    if (nvrtcCreateProgram(&program, source, path, 0, NULL, NULL) != NVRTC_SUCCESS)
        return false;

    size_t size = 0;
    bool built = nvrtcCompileProgram(program, count, options) == NVRTC_SUCCESS &&
                 nvrtcGetCUBINSize(program, &size) == NVRTC_SUCCESS && size > 0;
    bool clean = show_log(program);
    nvrtcDestroyProgram(&program);
    return built && clean;
}

static bool is_optimised(const char *text)
{
    int major = 0, minor = 0;
    nvrtcVersion(&major, &minor);
    if (major < FIRST_MAJOR_WITH_FAST_BUILDS || dref_config_flag("DREF_TEST_FULL"))
        return true;

    const char *seed = dref_config_text("DREF_TEST_SEED");
    uint64_t draw = dref_hash(seed ? strtoull(seed, NULL, 10) : 1, text, strlen(text));
    return (draw >> 32) % OPTIMISED_ONE_IN == 0;
}

/* `text` has one option to a line, an empty line, and the source. */
static bool check_text(const char *path, char *text)
{
    const char *options[MAX_OPTIONS];
    int count = 1;
    if (!is_optimised(text))
        options[count++] = "--Ofast-compile=max";
    for (const char *line; count < MAX_OPTIONS && (line = strsep(&text, "\n")) && *line;)
        options[count++] = line;

    for (size_t i = 0; i < DREF_COUNT(targets); i++) {
        options[0] = targets[i];
        if (!text || !build(path, text, count, options)) {
            fprintf(stderr, "%s: the real NVRTC does not build it cleanly with %s\n", path,
                    targets[i]);
            return false;
        }
    }
    return true;
}

static bool check_file(const char *path)
{
    char *text = NULL;
    size_t capacity = 0;
    FILE *file = fopen(path, "r");
    bool readable = file && getdelim(&text, &capacity, '\0', file) > 0;
    if (!readable)
        fprintf(stderr, "%s: cannot be read\n", path);

    bool good = readable && check_text(path, text);
    free(text);
    if (file)
        fclose(file);
    return good;
}

int main(int argc, char **argv)
{
    if (argc < 2)
        fprintf(stderr, "No kernel was loaded, so the real NVRTC has nothing to build.\n");

    bool good = argc > 1;
    for (int i = 1; i < argc; i++)
        good &= check_file(argv[i]);
    return good ? EXIT_SUCCESS : EXIT_FAILURE;
}
