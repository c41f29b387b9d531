/* NVRTC's entry points and options. */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/config.h"
#include "common/memory.h"
#include "tests/fakes/hooks.h"
#include "tests/fakes/image.h"
#include "tests/fakes/nvrtc/build.h"

#define INTERCEPT()                                                                                \
    int injected;                                                                                  \
    if (fake_intercept(__func__, &injected))                                                       \
    return (nvrtcResult)injected

typedef struct program {
    char *name;
    char *source;
    dref_bytes log;
    dref_bytes cubin;
} program;

typedef struct choices {
    fake_build build;
    bool is_virtual; /* gives PTX, and no cubin */
} choices;

static const int architectures[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};

const char *nvrtcGetErrorString(nvrtcResult result)
{
    static const char *const names[] = {
        [NVRTC_SUCCESS] = "NVRTC_SUCCESS",
        [NVRTC_ERROR_OUT_OF_MEMORY] = "NVRTC_ERROR_OUT_OF_MEMORY",
        [NVRTC_ERROR_PROGRAM_CREATION_FAILURE] = "NVRTC_ERROR_PROGRAM_CREATION_FAILURE",
        [NVRTC_ERROR_INVALID_INPUT] = "NVRTC_ERROR_INVALID_INPUT",
        [NVRTC_ERROR_INVALID_PROGRAM] = "NVRTC_ERROR_INVALID_PROGRAM",
        [NVRTC_ERROR_INVALID_OPTION] = "NVRTC_ERROR_INVALID_OPTION",
        [NVRTC_ERROR_COMPILATION] = "NVRTC_ERROR_COMPILATION",
        [NVRTC_ERROR_BUILTIN_OPERATION_FAILURE] = "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE",
    };
    return (size_t)result < DREF_COUNT(names) ? names[result] : "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcVersion(int *out_major, int *out_minor)
{
    INTERCEPT();
    if (!out_major || !out_minor)
        return NVRTC_ERROR_INVALID_INPUT;
    *out_major = CUDA_VERSION / 1000;
    *out_minor = CUDA_VERSION % 1000 / 10;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int *out_count)
{
    INTERCEPT();
    *out_count = DREF_COUNT(architectures);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *out_architectures)
{
    INTERCEPT();
    memcpy(out_architectures, architectures, sizeof architectures);
    return NVRTC_SUCCESS;
}

static void destroy(program *made)
{
    dref_dealloc(made->name);
    dref_dealloc(made->source);
    dref_bytes_fini(&made->log);
    dref_bytes_fini(&made->cubin);
    dref_dealloc(made);
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *out_program, const char *source, const char *name,
                               int header_count, const char *const *headers,
                               const char *const *header_names)
{
    INTERCEPT();
    if (!out_program)
        return NVRTC_ERROR_INVALID_PROGRAM;
    if (!source || header_count < 0)
        return NVRTC_ERROR_INVALID_INPUT;
    if (header_count > 0 && headers && header_names)
        fake_misuse("the stand-in for NVRTC takes no headers");

    program *made = dref_calloc(1, sizeof *made);
    if (!made)
        return NVRTC_ERROR_OUT_OF_MEMORY;
    made->name = dref_strdup(name && *name ? name : "default_program");
    made->source = dref_strdup(source);
    if (!made->name || !made->source) {
        destroy(made);
        return NVRTC_ERROR_OUT_OF_MEMORY;
    }
    *out_program = (nvrtcProgram)made;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *handle)
{
    if (!handle || !*handle)
        return NVRTC_ERROR_INVALID_PROGRAM;
    destroy((program *)*handle);
    *handle = NULL;
    return NVRTC_SUCCESS;
}

/* The value in "`name`=value" or "`short_name`=value", or NULL. */
static const char *value_of(const char *option, const char *name, const char *short_name)
{
    size_t length = strcspn(option, "=");
    bool matches = (length == strlen(name) && strncmp(option, name, length) == 0) ||
                   (length == strlen(short_name) && strncmp(option, short_name, length) == 0);
    return matches && option[length] ? option + length + 1 : NULL;
}

static bool choose_architecture(const char *value, choices *chosen)
{
    for (size_t i = 0; i < 2 * DREF_COUNT(architectures); i++) {
        char name[32];
        chosen->is_virtual = i % 2;
        chosen->build.architecture = architectures[i / 2];
        snprintf(name, sizeof name, "%s_%d", i % 2 ? "compute" : "sm", architectures[i / 2]);
        if (strcmp(value, name) == 0)
            return true;
    }
    return false;
}

/* Options that change results in ways that the host cannot follow are refused with the unknown. */
static bool choose(const char *option, choices *chosen)
{
    const char *value = value_of(option, "--gpu-architecture", "-arch");
    if (value)
        return choose_architecture(value, chosen);

    value = value_of(option, "--std", "-std");
    if (value) {
        chosen->build.standard = strcmp(value, "c++20") == 0 ? 20 : 17;
        return strcmp(value, "c++17") == 0 || strcmp(value, "c++20") == 0;
    }

    value = value_of(option, "--fmad", "-fmad");
    if (value) {
        chosen->build.contracts = strcmp(value, "true") == 0;
        return chosen->build.contracts || strcmp(value, "false") == 0;
    }
    return strcmp(option, "--no-cache") == 0 || strcmp(option, "-lineinfo") == 0 ||
           strcmp(option, "--generate-line-info") == 0;
}

static void write_image(program *built, const fake_build *build, int option_count,
                        const char *const *options, dref_view object)
{
    fake_image image = {.architecture = (uint64_t)build->architecture,
                        .audited = build->audited,
                        .source_size = strlen(built->source),
                        .object_size = object.size};
    memcpy(image.magic, FAKE_IMAGE_MAGIC, sizeof image.magic);

    dref_bytes *cubin = &built->cubin;
    dref_bytes_append(cubin, &image, sizeof image);
    for (int i = 0; i < option_count; i++) {
        if (!value_of(options[i], "--gpu-architecture", "-arch"))
            dref_bytes_printf(cubin, "%s\n", options[i]);
    }
    image.options_size = cubin->size - sizeof image;
    dref_bytes_append(cubin, built->source, image.source_size);
    dref_bytes_append(cubin, object.data, object.size);
    if (cubin->failed)
        return;

    image.checksum = dref_hash(0, cubin->data + sizeof image, fake_image_body_size(&image));
    memcpy(cubin->data, &image, sizeof image);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram handle, int option_count, const char *const *options)
{
    INTERCEPT();
    program *built = (program *)handle;
    if (!built)
        return NVRTC_ERROR_INVALID_PROGRAM;
    if (option_count < 0 || (option_count > 0 && !options))
        return NVRTC_ERROR_INVALID_INPUT;

    dref_bytes_truncate(&built->log, 0);
    dref_bytes_truncate(&built->cubin, 0);
    bool audited = dref_config_flag("DREF_FAKE_AUDIT");
    choices chosen = {{built->name, built->source, architectures[0], 17, true, audited}, true};
    for (int i = 0; i < option_count; i++) {
        if (!choose(options[i], &chosen)) {
            dref_bytes_printf(&built->log, "nvrtc: error: the stand-in refuses %s\n", options[i]);
            return NVRTC_ERROR_INVALID_OPTION;
        }
    }

    dref_bytes object = {0};
    bool compiled = fake_build_object(&chosen.build, &object, &built->log);
    if (compiled && !chosen.is_virtual)
        write_image(built, &chosen.build, option_count, options, dref_bytes_view(&object));
    bool exhausted = object.failed || built->cubin.failed;
    dref_bytes_fini(&object);
    if (exhausted)
        return NVRTC_ERROR_OUT_OF_MEMORY;
    return compiled ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

static nvrtcResult check_result(nvrtcProgram handle, const void *out)
{
    if (!handle)
        return NVRTC_ERROR_INVALID_PROGRAM;
    return out ? NVRTC_SUCCESS : NVRTC_ERROR_INVALID_INPUT;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram handle, size_t *out_size)
{
    INTERCEPT();
    nvrtcResult result = check_result(handle, out_size);
    if (result == NVRTC_SUCCESS)
        *out_size = ((const program *)handle)->cubin.size;
    return result;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram handle, char *out_cubin)
{
    INTERCEPT();
    const program *built = (const program *)handle;
    nvrtcResult result = check_result(handle, out_cubin);
    if (result == NVRTC_SUCCESS && built->cubin.size)
        memcpy(out_cubin, built->cubin.data, built->cubin.size);
    return result;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram handle, size_t *out_size)
{
    INTERCEPT();
    nvrtcResult result = check_result(handle, out_size);
    if (result == NVRTC_SUCCESS)
        *out_size = ((const program *)handle)->log.size + 1;
    return result;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram handle, char *out_log)
{
    INTERCEPT();
    const program *built = (const program *)handle;
    nvrtcResult result = check_result(handle, out_log);
    if (result == NVRTC_SUCCESS)
        memcpy(out_log, built->log.data ? built->log.data : "", built->log.size + 1);
    return result;
}
