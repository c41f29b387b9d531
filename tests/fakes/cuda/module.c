/* Loading what NVRTC's stand-in built. */
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/config.h"
#include "common/memory.h"
#include "tests/fakes/cuda/kernel.h"
#include "tests/fakes/image.h"

enum {
    MAX_PART_SIZE = 1 << 30
};

static CUresult read_header(const char *bytes, const fake_device *device, fake_image *out_image)
{
    if (strncmp(bytes, FAKE_IMAGE_MAGIC, sizeof out_image->magic) != 0)
        return CUDA_ERROR_INVALID_IMAGE;

    memcpy(out_image, bytes, sizeof *out_image);
    if ((out_image->options_size | out_image->source_size | out_image->object_size) >=
            MAX_PART_SIZE ||
        out_image->checksum !=
            dref_hash(0, bytes + sizeof *out_image, fake_image_body_size(out_image)))
        return CUDA_ERROR_INVALID_IMAGE;

    /* A program's own cache of cubins knows nothing of this setting. */
    if (out_image->audited != dref_config_flag("DREF_FAKE_AUDIT"))
        return CUDA_ERROR_INVALID_IMAGE;

    int architecture = (int)out_image->architecture;
    if (architecture / 10 != device->architecture / 10 || architecture > device->architecture)
        return CUDA_ERROR_NO_BINARY_FOR_GPU;
    return CUDA_SUCCESS;
}

/* Leaves the options, an empty line and the source in DREF_FAKE_KEEP, for the real NVRTC. */
static void keep_source(const fake_image *image, const char *body)
{
    const char *folder = dref_config_text("DREF_FAKE_KEEP");
    if (!folder)
        return;

    char path[PATH_MAX];
    size_t size = image->options_size + image->source_size;
    snprintf(path, sizeof path, "%s/%016llx.cu", folder,
             (unsigned long long)dref_hash(0, body, size));
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (file < 0)
        return;

    struct iovec parts[] = {{(char *)body, image->options_size},
                            {"\n", 1},
                            {(char *)body + image->options_size, image->source_size}};
    if (writev(file, parts, 3) != (ssize_t)size + 1)
        unlink(path);
    close(file);
}

/* A file of its own gives each module its own shared memory. */
static void *load_object(const char *object, size_t size)
{
    const char *folder = dref_config_text("TMPDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/dref-fake-module-XXXXXX", folder ? folder : P_tmpdir);
    int file = mkostemp(path, O_CLOEXEC);
    if (file < 0 || write(file, object, size) != (ssize_t)size)
        fake_misuse("the host cannot write %s", path);
    close(file);

    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    unlink(path);
    if (!library)
        fake_misuse("the host cannot load a module: %s", dlerror());
    return library;
}

static void dispose_module(void *object)
{
    fake_module *module = object;
    while (!LIST_EMPTY(&module->functions))
        fake_handle_close(LIST_FIRST(&module->functions)->handle);
    dlclose(module->library);
    dref_dealloc(module->object);
    dref_dealloc(module);
}

CUresult cuModuleLoadData(CUmodule *out_module, const void *data)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    fake_image image;
    CUresult result = data ? read_header(data, fake_current(), &image) : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS)
        result = fake_wait_for_other_processes(fake_current());
    if (result != CUDA_SUCCESS)
        return result;

    const char *body = (const char *)data + sizeof image;
    keep_source(&image, body);

    fake_module *module = fake_allocate(sizeof *module);
    module->device = fake_current();
    module->audited = image.audited;
    module->object = fake_allocate(image.object_size);
    memcpy(module->object, body + image.options_size + image.source_size, image.object_size);
    module->library = load_object(module->object, image.object_size);
    module->machine = dlsym(module->library, "fake_machine_state");
    module->dynamic_shared = dlsym(module->library, "fake_dynamic_shared");
    *out_module = fake_handle_create(FAKE_MODULE, module->device, module, dispose_module);
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    const fake_module *module = fake_handle_open(FAKE_MODULE, handle);
    if (!module || module->device != fake_current())
        return CUDA_ERROR_INVALID_HANDLE;
    if (module->launches > 0)
        fake_misuse("a module was unloaded with %zu launches unfinished", module->launches);

    CUresult result = fake_wait_for_other_processes(module->device);
    fake_handle_close(handle);
    return result;
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* Tells from a static variable's mangled name which kernel's body declares it, if any. */
static const fake_kernel *find_owner(const fake_module *module, const char *symbol)
{
    if (!starts_with(symbol, "_ZZ"))
        return NULL;

    char *name, wanted[256];
    int length = (int)strtol(symbol + strlen("_ZZ"), &name, 10);
    snprintf(wanted, sizeof wanted, "fake_kernel_%.*s", length, name);
    return dlsym(module->library, wanted);
}

/* __shared__ arrays are the static variables that have no first value. Which kernels use one that a
 * device function declares is known only if the module has just one kernel. */
static void find_shared_arrays(fake_function *function, const ElfW(Shdr) * sections,
                               const ElfW(Shdr) * table)
{
    const fake_module *module = function->module;
    const ElfW(Sym) *symbols = (const void *)(module->object + table->sh_offset);
    const char *names = module->object + sections[table->sh_link].sh_offset;
    size_t count = table->sh_size / sizeof *symbols;
    struct link_map *map;
    dlinfo(module->library, RTLD_DI_LINKMAP, &map);

    function->shared = fake_allocate(count * sizeof *function->shared);
    size_t kernels = 0, unowned = 0;
    for (const ElfW(Sym) *symbol = symbols; symbol < symbols + count; symbol++) {
        const char *name = names + symbol->st_name;
        kernels += starts_with(name, "fake_kernel_");
        if (!starts_with(name, "_Z") || symbol->st_shndx >= SHN_LORESERVE ||
            sections[symbol->st_shndx].sh_type != SHT_NOBITS)
            continue;

        const fake_kernel *owner = find_owner(module, name);
        if (owner && owner != function->kernel)
            continue;
        *(owner ? &function->static_shared : &unowned) += symbol->st_size;
        function->shared[function->shared_count++] =
            (fake_span){fake_pointer(map->l_addr + symbol->st_value), symbol->st_size};
    }
    function->static_shared += kernels == 1 ? unowned : 0;
}

static void dispose_function(void *object)
{
    fake_function *function = object;
    LIST_REMOVE(function, link);
    dref_dealloc(function->shared);
    dref_dealloc(function->name);
    dref_dealloc(function);
}

static fake_function *create_function(fake_module *module, const fake_kernel *kernel,
                                      const char *name)
{
    fake_function *function = fake_allocate(sizeof *function);
    function->module = module;
    function->kernel = kernel;
    function->name = memcpy(fake_allocate(strlen(name) + 1), name, strlen(name) + 1);
    function->handle =
        fake_handle_create(FAKE_FUNCTION, module->device, function, dispose_function);
    LIST_INSERT_HEAD(&module->functions, function, link);

    const ElfW(Ehdr) *header = (const void *)module->object;
    const ElfW(Shdr) *sections = (const void *)(module->object + header->e_shoff);
    for (size_t i = 0; i < header->e_shnum; i++) {
        if (sections[i].sh_type == SHT_SYMTAB)
            find_shared_arrays(function, sections, &sections[i]);
    }

    if (function->static_shared > FAKE_DEFAULT_SHARED)
        fake_misuse("%s has %zu bytes of static shared memory, and NVRTC allows %d", name,
                    function->static_shared, FAKE_DEFAULT_SHARED);
    function->dynamic_limit = FAKE_DEFAULT_SHARED - function->static_shared;
    return function;
}

CUresult cuModuleGetFunction(CUfunction *out_function, CUmodule handle, const char *name)
{
    FAKE_ENTER_UNSAFE(FAKE_NEEDS_CONTEXT);
    fake_module *module = fake_handle_open(FAKE_MODULE, handle);
    if (!module || module->device != fake_current())
        return CUDA_ERROR_INVALID_HANDLE;

    /* This is when a driver that loads lazily loads the code. */
    if (fake_wait_for_other_processes(module->device))
        return module->device->error;

    char symbol[256];
    snprintf(symbol, sizeof symbol, "fake_kernel_%s", name);
    const fake_kernel *kernel = dlsym(module->library, symbol);
    if (!kernel)
        return CUDA_ERROR_NOT_FOUND;

    fake_function *function;
    LIST_FOREACH (function, &module->functions, link) {
        if (function->kernel == kernel)
            break;
    }
    *out_function = (function ? function : create_function(module, kernel, name))->handle;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *out_value, CUfunction_attribute attribute, CUfunction handle)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    const fake_function *function = fake_handle_open(FAKE_FUNCTION, handle);
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;

    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
        *out_value = (int)function->kernel->max_threads;
        return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
        *out_value = (int)function->static_shared;
        return CUDA_SUCCESS;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
        *out_value = (int)function->dynamic_limit;
        return CUDA_SUCCESS;
    default:
        fake_misuse("the stand-in lacks function attribute %d", (int)attribute);
    }
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    fake_function *function = fake_handle_open(FAKE_FUNCTION, handle);
    if (!function)
        return CUDA_ERROR_INVALID_HANDLE;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        fake_misuse("the stand-in lacks function attribute %d", (int)attribute);

    if (value < 0 || value > function->module->device->shared_limit - (int)function->static_shared)
        return CUDA_ERROR_INVALID_VALUE;
    function->dynamic_limit = (size_t)value;
    return CUDA_SUCCESS;
}
