#include "backends/cuda/compiler.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "backends/files.h"
#include "common/map.h"
#include "common/text.h"

#define ENTRY(name) DREF_DYNLIB_ENTRY(dref_nvrtc, name)

static const dref_dynlib_symbol symbols[] = {DREF_NVRTC_SYMBOLS(ENTRY){0}};

enum {
    MAX_ARCHS = 256,
    FIRST_MAJOR_WITH_NO_CACHE = 13,
};

static dref_status check(const dref_nvrtc *nvrtc, nvrtcResult result, const char *doing,
                         dref_error *err)
{
    if (result == NVRTC_SUCCESS)
        return DREF_OK;

    dref_status code =
        result == NVRTC_ERROR_OUT_OF_MEMORY ? DREF_OUT_OF_MEMORY : DREF_COMPILE_FAILED;
    return dref_fail(err, code, "%s: %s", doing, nvrtc->nvrtcGetErrorString(result));
}

/* ---- Choosing an NVRTC ---- */

static dref_status check_arch(const dref_cuda_compiler *compiler, dref_error *err)
{
    const dref_nvrtc *nvrtc = &compiler->nvrtc;
    int archs[MAX_ARCHS];
    int count = 0;
    if (nvrtc->nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count < 1 ||
        count > MAX_ARCHS || nvrtc->nvrtcGetSupportedArchs(archs) != NVRTC_SUCCESS)
        return dref_fail(err, DREF_UNSUPPORTED, "NVRTC %s does not list its architectures",
                         compiler->version);

    for (int i = 0; i < count; i++) {
        if (archs[i] == compiler->arch)
            return DREF_OK;
    }

    bool dropped = compiler->arch < archs[0];
    return dref_fail(err, DREF_UNSUPPORTED,
                     "NVRTC %s is too %s for sm_%d: it builds for sm_%d to sm_%d; install %s CUDA "
                     "toolkit",
                     compiler->version, dropped ? "new" : "old", compiler->arch, archs[0],
                     archs[count - 1], dropped ? "an older" : "a newer");
}

/* NVRTC opens this companion by name when it first compiles, and would miss it wherever its own
 * folder is off the loader's path. One that is linked without a companion needs none. */
static void preload_builtins(const char *nvrtc_path, const char *version)
{
    char path[PATH_MAX];
    const char *name = basename(nvrtc_path);
    if (snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%s", (int)(name - nvrtc_path),
                 nvrtc_path, version) < PATH_MAX)
        dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

static dref_status open_major(dref_cuda_compiler *compiler, int major, dref_error *err)
{
    char file[NAME_MAX];
    snprintf(file, sizeof file, "libnvrtc.so.%d", major);
    DREF_TRY(dref_dynlib_open(file, symbols, &compiler->nvrtc, err));

    int minor = 0;
    DREF_TRY(check(&compiler->nvrtc, compiler->nvrtc.nvrtcVersion(&major, &minor),
                   "asking NVRTC for its version", err));
    dref_text_format(compiler->version, sizeof compiler->version, "%d.%d", major, minor);
    compiler->major = major;
    compiler->identity = dref_hash(0, compiler->version, strlen(compiler->version));

    /* Updates keep the version, so the file stands for the compiler too. */
    Dl_info library;
    if (dladdr((const void *)compiler->nvrtc.nvrtcVersion, &library)) {
        compiler->identity ^= dref_files_identity(library.dli_fname);
        preload_builtins(library.dli_fname, compiler->version);
    }
    return check_arch(compiler, err);
}

static dref_status explain_absence(dref_cuda_compiler *compiler, int newest, dref_error *err)
{
    if (newest < DREF_CUDA_NEWEST_MAJOR &&
        open_major(compiler, DREF_CUDA_NEWEST_MAJOR, NULL) != DREF_NOT_FOUND)
        return dref_fail(err, DREF_UNSUPPORTED,
                         "NVRTC %d is too new for the driver, which is for CUDA %d; update the "
                         "driver, or install the CUDA %d toolkit",
                         DREF_CUDA_NEWEST_MAJOR, newest, newest);

    return dref_fail(err, DREF_UNSUPPORTED,
                     "there is no NVRTC to compile kernels: libnvrtc.so.%d was not found; install "
                     "the CUDA %d toolkit, or put its libraries on LD_LIBRARY_PATH",
                     newest, newest);
}

static dref_status open_newest(dref_cuda_compiler *compiler, int newest, dref_error *err)
{
    /* An older NVRTC may serve a card that the newest has dropped. */
    dref_error refusal = {.code = DREF_NOT_FOUND};
    for (int major = newest; major >= DREF_CUDA_OLDEST_MAJOR; major--) {
        if (open_major(compiler, major, refusal.code == DREF_NOT_FOUND ? &refusal : NULL) ==
            DREF_OK)
            return DREF_OK;
    }
    return refusal.code == DREF_NOT_FOUND ? explain_absence(compiler, newest, err)
                                          : dref_error_copy(err, &refusal);
}

dref_status dref_cuda_compiler_init(dref_cuda_compiler *compiler, int arch, int driver_version,
                                    dref_error *err)
{
    *compiler = (dref_cuda_compiler){.arch = arch};
    dref_cache_init(&compiler->cache);

    int newest = DREF_CUDA_NEWEST_MAJOR;
    if (driver_version > 0)
        newest = DREF_MIN_OF(newest, dref_cuda_major(driver_version));
    if (open_newest(compiler, newest, &compiler->absence) == DREF_OK)
        return DREF_OK;

    compiler->version[0] = '\0';
    compiler->major = newest;
    compiler->identity = DREF_ANY_COMPILER;
    return dref_error_copy(err, &compiler->absence);
}

bool dref_cuda_compiler_has_cubins(const dref_cuda_compiler *compiler)
{
    char target[32];
    snprintf(target, sizeof target, "cuda:sm_%d", compiler->arch);
    return dref_cache_serves(&compiler->cache, target);
}

/* ---- Compiling ---- */

typedef struct build {
    dref_cuda_compiler *compiler;
    char target[48];
    const char *options[4];
    int option_count;
    dref_bytes recipe;
    size_t source_start; /* in `recipe`, which ends with the source and a NUL */
    dref_bytes cubin;
} build;

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory to compile a kernel");
}

/* The line that holds the log's first error, or else its first line. */
static const char *find_error(const char *log)
{
    const char *found = strstr(log, "error:");
    found = found ? found : strstr(log, "error");
    if (!found)
        return log;

    while (found > log && found[-1] != '\n')
        found--;
    return found;
}

static dref_status explain_failure(const build *b, nvrtcProgram program, nvrtcResult result,
                                   dref_error *err)
{
    const dref_nvrtc *nvrtc = &b->compiler->nvrtc;
    dref_status status = check(nvrtc, result, "NVRTC failed", err);

    dref_bytes log = {0};
    size_t size = 0;
    if (nvrtc->nvrtcGetProgramLogSize(program, &size) == NVRTC_SUCCESS && size > 1 &&
        dref_bytes_extend(&log, size) &&
        nvrtc->nvrtcGetProgramLog(program, log.data) == NVRTC_SUCCESS) {
        const char *line = find_error(log.data);
        dref_error_set(err, status, "NVRTC %s failed for sm_%d: %.*s", b->compiler->version,
                       b->compiler->arch, (int)strcspn(line, "\n"), line);
    }
    dref_bytes_fini(&log);
    return status;
}

static dref_status compile_program(build *b, nvrtcProgram program, dref_error *err)
{
    const dref_nvrtc *nvrtc = &b->compiler->nvrtc;
    if (b->compiler->compiles)
        ++*b->compiler->compiles;
    nvrtcResult result = nvrtc->nvrtcCompileProgram(program, b->option_count, b->options);
    if (result != NVRTC_SUCCESS)
        return explain_failure(b, program, result, err);

    size_t size = 0;
    DREF_TRY(check(nvrtc, nvrtc->nvrtcGetCUBINSize(program, &size), "measuring a cubin", err));
    if (size == 0)
        return dref_fail(err, DREF_COMPILE_FAILED, "NVRTC made no cubin");

    dref_bytes_truncate(&b->cubin, 0);
    if (!dref_bytes_extend(&b->cubin, size))
        return no_memory(err);
    return check(nvrtc, nvrtc->nvrtcGetCUBIN(program, b->cubin.data), "fetching a cubin", err);
}

static dref_status run_nvrtc(build *b, dref_error *err)
{
    const dref_nvrtc *nvrtc = &b->compiler->nvrtc;
    nvrtcProgram program;
    DREF_TRY(check(nvrtc,
                   nvrtc->nvrtcCreateProgram(&program, b->recipe.data + b->source_start,
                                             "kernel.cu", 0, NULL, NULL),
                   "starting NVRTC", err));

    dref_status status = compile_program(b, program, err);
    nvrtc->nvrtcDestroyProgram(&program);
    return status;
}

static dref_status fetch(build *b, const dref_cache_slot *slot, dref_cubin_user *use, void *context,
                         dref_error *err)
{
    if (dref_cache_slot_read(slot, &b->cubin)) {
        dref_status status = use ? use(context, dref_bytes_view(&b->cubin), err) : DREF_OK;
        if (status != DREF_COMPILE_FAILED)
            return status;
    }

    if (b->compiler->identity == DREF_ANY_COMPILER)
        return DREF_NOT_FOUND;

    DREF_TRY(run_nvrtc(b, err));
    if (!use)
        return dref_cache_slot_write(slot, dref_bytes_view(&b->cubin), err);

    DREF_TRY(use(context, dref_bytes_view(&b->cubin), err));
    dref_cache_slot_write(slot, dref_bytes_view(&b->cubin), NULL);
    return DREF_OK;
}

static void choose_options(build *b, int major)
{
    snprintf(b->target, sizeof b->target, "--gpu-architecture=sm_%d", b->compiler->arch);
    b->options[b->option_count++] = b->target;
    b->options[b->option_count++] = "--std=c++17";
    b->options[b->option_count++] = "--fmad=false";

    /* Otherwise NVRTC starts the driver, only to keep a second copy in the driver's own cache. */
    if (major >= FIRST_MAJOR_WITH_NO_CACHE)
        b->options[b->option_count++] = "--no-cache";
}

static void write_recipe(build *b, dref_view source)
{
    dref_bytes_printf(&b->recipe, "// nvrtc");
    for (int i = 0; i < b->option_count; i++)
        dref_bytes_printf(&b->recipe, " %s", b->options[i]);
    dref_bytes_printf(&b->recipe, "\n");

    b->source_start = b->recipe.size;
    dref_bytes_append(&b->recipe, source.data, source.size);
}

/* `major` is the version of NVRTC, on which the recipe depends. */
static dref_status find_or_build(dref_cuda_compiler *compiler, int major, dref_view source,
                                 dref_cubin_user *use, void *context, dref_error *err)
{
    build b = {.compiler = compiler};
    choose_options(&b, major);
    write_recipe(&b, source);
    if (b.recipe.failed) {
        dref_bytes_fini(&b.recipe);
        return no_memory(err);
    }

    dref_cache_key key = {dref_bytes_view(&b.recipe), compiler->identity};
    dref_cache_slot slot;
    dref_cache_slot_init(&slot, &compiler->cache, &key);
    dref_status status = fetch(&b, &slot, use, context, err);
    dref_cache_slot_fini(&slot);

    dref_bytes_fini(&b.cubin);
    dref_bytes_fini(&b.recipe);
    return status;
}

dref_status dref_cuda_compile(dref_cuda_compiler *compiler, dref_view source, dref_cubin_user *use,
                              void *context, dref_error *err)
{
    if (compiler->identity != DREF_ANY_COMPILER)
        return find_or_build(compiler, compiler->major, source, use, context, err);

    for (int major = compiler->major; major >= DREF_CUDA_OLDEST_MAJOR; major--) {
        dref_status status = find_or_build(compiler, major, source, use, context, err);
        if (status != DREF_NOT_FOUND)
            return status;
    }
    return dref_fail(err, DREF_COMPILE_FAILED,
                     "the cache has no cubin of it that sm_%d loads, and %s", compiler->arch,
                     compiler->absence.message);
}
