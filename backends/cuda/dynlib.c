#include "backends/cuda/dynlib.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/config.h"

static void *open_file(const char *path)
{
    return dlopen(path, RTLD_NOW | RTLD_LOCAL);
}

/* One attempt. `not_found` lets the search go on, and any other failure ends it. */
static dref_status try_path(const char *path, void **out_library, dref_error *err)
{
    *out_library = open_file(path);
    if (*out_library)
        return DREF_OK;

    /* The loader's words start with the file that it could not open, which may be a dependency. */
    const char *words = dlerror();
    if (strncmp(words, path, strlen(path)) == 0 && strstr(words, strerror(ENOENT)))
        return DREF_NOT_FOUND;
    return dref_fail(err, DREF_UNSUPPORTED, "%s cannot be loaded: %s", path, words);
}

static dref_status try_folder(const char *folder, const char *below, const char *file,
                              void **out_library, dref_error *err)
{
    char path[PATH_MAX];
    if (!folder || snprintf(path, sizeof path, "%s%s/%s", folder, below, file) >= PATH_MAX)
        return DREF_NOT_FOUND;
    return try_path(path, out_library, err);
}

/* The folder of the NVRTC that is open, or NULL. */
static const char *find_nvrtc_folder(char folder[PATH_MAX])
{
    for (int major = DREF_CUDA_NEWEST_MAJOR; major >= DREF_CUDA_OLDEST_MAJOR; major--) {
        snprintf(folder, PATH_MAX, "libnvrtc.so.%d", major);
        void *library = dlopen(folder, RTLD_NOW | RTLD_NOLOAD);
        if (!library)
            continue;

        bool known = dlinfo(library, RTLD_DI_ORIGIN, folder) == 0;
        dlclose(library);
        return known ? folder : NULL;
    }
    return NULL;
}

static dref_status search(const char *file, void **out_library, dref_error *err)
{
    char beside[PATH_MAX];
    const struct {
        const char *folder;
        const char *below;
    } places[] = {
        {find_nvrtc_folder(beside), ""},  {dref_config_text("CUDA_HOME"), "/lib64"},
        {"/usr/local/cuda", "/lib64"},    {"/usr/local/cuda-13", "/lib64"},
        {"/usr/local/cuda-12", "/lib64"},
    };

    dref_status status = try_path(file, out_library, err);
    for (size_t i = 0; i < DREF_COUNT(places) && status == DREF_NOT_FOUND; i++)
        status = try_folder(places[i].folder, places[i].below, file, out_library, err);
    if (status == DREF_NOT_FOUND)
        return dref_fail(err, DREF_NOT_FOUND, "%s was not found", file);
    return status;
}

dref_status dref_dynlib_open(const char *file, const dref_dynlib_symbol *symbols, void *table,
                             dref_error *err)
{
    void *library;
    DREF_TRY(search(file, &library, err));

    for (const dref_dynlib_symbol *symbol = symbols; symbol->name; symbol++) {
        void *address = dlsym(library, symbol->name);
        if (!address)
            return dref_fail(err, DREF_UNSUPPORTED, "%s is too old, or damaged: it lacks %s", file,
                             symbol->name);
        memcpy((char *)table + symbol->offset, (const void *)&address, sizeof address);
    }
    return DREF_OK;
}

dref_status dref_dynlib_open_toolkit(const char *stem, int driver_version,
                                     const dref_dynlib_symbol *symbols, void *table,
                                     dref_error *err)
{
    int newest = DREF_MIN_OF(dref_cuda_major(driver_version), DREF_CUDA_NEWEST_MAJOR);
    for (int major = newest; major >= DREF_CUDA_OLDEST_MAJOR; major--) {
        char file[NAME_MAX];
        snprintf(file, sizeof file, "%s.so.%d", stem, major);
        dref_status status = dref_dynlib_open(file, symbols, table, err);
        if (status != DREF_NOT_FOUND)
            return status;
    }
    return dref_fail(err, DREF_NOT_FOUND, "no %s was found for CUDA %d or older", stem, newest);
}
