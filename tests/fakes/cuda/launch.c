/* A launch: its limits, its parameters, and the check of guard bytes after it. */
#include <stdalign.h>
#include <stdio.h>

#include "common/map.h"
#include "common/memory.h"
#include "tests/fakes/cuda/kernel.h"
#include "tests/fakes/cuda/memory.h"

enum {
    /* Later toolkits and drivers allow more; CUDA 12.0 does not. */
    MAX_PARAMETER_BYTES = 4096,
    MAX_BLOCK_DEPTH = 64
};

typedef struct launch {
    fake_grid grid;
    CUfunction handle;
    bool is_captured; /* so it never runs, and does not keep its module in use */
    size_t word_count;
    alignas(16) uint64_t words[]; /* the parameters as they were given, then as they are used */
} launch;

static size_t place(size_t end, const fake_parameter *parameter)
{
    return (end + parameter->alignment - 1) / parameter->alignment * parameter->alignment;
}

static size_t parameter_bytes(const fake_kernel *kernel)
{
    size_t end = 0;
    for (unsigned i = 0; i < kernel->parameter_count; i++)
        end = place(end, &kernel->parameters[i]) + kernel->parameters[i].size;
    return end;
}

static CUresult check_limits(const fake_grid *grid)
{
    const fake_index size = grid->size, block = grid->block_size;
    if (size.x - 1 >= INT32_MAX || size.y - 1 >= UINT16_MAX || size.z - 1 >= UINT16_MAX)
        return CUDA_ERROR_INVALID_VALUE;
    if (block.x - 1 >= FAKE_MAX_THREADS || block.y - 1 >= FAKE_MAX_THREADS ||
        block.z - 1 >= MAX_BLOCK_DEPTH)
        return CUDA_ERROR_INVALID_VALUE;

    const fake_function *function = grid->function;
    if (block.x * block.y * block.z > function->kernel->max_threads ||
        grid->dynamic_shared > function->dynamic_limit ||
        parameter_bytes(function->kernel) > MAX_PARAMETER_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static launch *create_launch(const fake_grid *grid, void **parameters)
{
    const fake_kernel *kernel = grid->function->kernel;
    size_t word_count = (parameter_bytes(kernel) + 15) / 16 * 2;
    launch *made = fake_allocate(sizeof *made + 2 * word_count * sizeof *made->words +
                                 kernel->parameter_count * sizeof(void *));
    made->grid = *grid;
    made->handle = grid->function->handle;
    made->word_count = word_count;
    made->grid.arguments = (void **)(made->words + 2 * word_count);

    size_t end = 0;
    for (unsigned i = 0; i < kernel->parameter_count; i++) {
        size_t offset = place(end, &kernel->parameters[i]);
        end = offset + kernel->parameters[i].size;
        memcpy((char *)made->words + offset, parameters[i], end - offset);
        made->grid.arguments[i] = (char *)(made->words + word_count) + offset;
    }

    const fake_device *device = grid->function->module->device;
    for (size_t i = 0; i < word_count; i++)
        made->words[word_count + i] = fake_translate(device, made->words[i]);
    return made;
}

static CUresult check_guards(const launch *done)
{
    for (size_t i = 0; i < done->word_count; i++) {
        const fake_region *region = fake_region_find(done->words[i], 0);
        if (region && region->mapped && !fake_region_is_intact(region)) {
            fprintf(stderr, "fake CUDA: %s wrote beside the %zu bytes at %#llx\n",
                    done->grid.function->name, region->size, fake_region_address(region));
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        }
    }
    return CUDA_SUCCESS;
}

static void find_reach(launch *queued)
{
    fake_grid *grid = &queued->grid;
    grid->reach = fake_allocate(queued->word_count * sizeof *grid->reach);

    fake_lock();
    for (size_t i = 0; i < queued->word_count; i++) {
        const fake_region *region = fake_region_find(queued->words[i], 0);
        if (region)
            grid->reach[grid->reach_count++] = (fake_span){region->bytes, region->size};
    }
    fake_unlock();
}

static bool run_launch(void *state)
{
    launch *queued = state;
    if (queued->grid.function->module->audited)
        find_reach(queued);
    CUresult result = fake_grid_run(&queued->grid);

    fake_lock();
    fake_kill(queued->grid.function->module->device, result ? result : check_guards(queued));
    fake_unlock();
    return true;
}

static void release_launch(void *state)
{
    launch *queued = state;
    fake_lock();
    if (!queued->is_captured)
        queued->grid.function->module->launches--;
    fake_unlock();
    dref_dealloc(queued->grid.reach);
    dref_dealloc(queued);
}

static launch *ready_to_run(launch *made)
{
    static uint64_t launches;
    launches++;
    uint64_t seed = (uint64_t)fake_setting("DREF_FAKE_SEED", 1, 0, INT64_MAX);
    made->grid.seed = dref_hash(seed, &launches, sizeof launches);

    int code;
    fake_module *module = made->grid.function->module;
    made->grid.drops_barriers = fake_is_injected("__syncthreads", module->device->ordinal, &code);
    module->launches++;
    return made;
}

/* Opening the handle finds a module that was unloaded under a graph. */
static void *copy_launch(const void *state)
{
    const launch *captured = state;
    const fake_function *function = fake_handle_open(FAKE_FUNCTION, captured->handle);
    unsigned count = function->kernel->parameter_count;

    void **given = fake_allocate(count * sizeof *given);
    for (unsigned i = 0; i < count; i++)
        given[i] = (char *)captured->grid.arguments[i] - captured->word_count * sizeof(uint64_t);
    launch *made = create_launch(&captured->grid, given);
    dref_dealloc(given);
    return ready_to_run(made);
}

static void queue_launch(launch *made, fake_stream *stream)
{
    made->is_captured = stream->capture != NULL;
    fake_queue_kernel(stream,
                      &(fake_operation){.name = made->grid.function->name,
                                        .run = run_launch,
                                        .release = release_launch,
                                        .state = made->is_captured ? made : ready_to_run(made),
                                        .copy = copy_launch});
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_size,
                        CUstream stream, void **parameters, void **extra)
{
    FAKE_ENTER(FAKE_NEEDS_CONTEXT);
    const fake_function *function = fake_handle_open(FAKE_FUNCTION, handle);
    fake_stream *target = fake_stream_open(stream);
    if (!function || function->module->device != fake_current() || target->device != fake_current())
        return CUDA_ERROR_INVALID_HANDLE;

    fake_grid grid = {.function = function,
                      .size = {grid_x, grid_y, grid_z},
                      .block_size = {block_x, block_y, block_z},
                      .dynamic_shared = shared_size};
    CUresult result = check_limits(&grid);
    if (result != CUDA_SUCCESS)
        return result;

    if (extra)
        fake_misuse("the stand-in takes no extra options for a launch");
    if (function->kernel->parameter_count > 0 && !parameters)
        return CUDA_ERROR_INVALID_VALUE;

    FAKE_TRY(fake_capture_admit(target));
    queue_launch(create_launch(&grid, parameters), target);
    return CUDA_SUCCESS;
}
