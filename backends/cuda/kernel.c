/* Scratch holds the task's lets, and after them what one pass needs for itself: the arguments that
 * have spilled, and then partial totals or cuBLASLt's sums. The stream runs passes in order, so
 * they all use the same room. In a graph, what has spilled lies among the graph's words instead. */
#include "backends/cuda/kernel.h"

#include <stdio.h>
#include <string.h>

#include "backends/cuda/blas.h"
#include "backends/cuda/copy.h"
#include "backends/cuda/generate.h"
#include "backends/cuda/module.h"
#include "backends/cuda/route.h"
#include "backends/cuda/sizer.h"
#include "backends/cuda/stream.h"
#include "backends/extent.h"
#include "common/memory.h"
#include "common/type.h"

enum {
    ROOM_ALIGNMENT = 256
};

/* A kind of build is a set of these. */
enum {
    USUAL = 0,
    CHECKS_ALL = 1, /* for a binding that lacks a proof */
    SPILLS_ALL = 2, /* for a launch that varies in a graph */
    BUILD_KINDS = 4,
};

/* One form of a task, compiled and loaded. */
typedef struct build {
    dref_cuda_program program;
    CUmodule module;
    CUfunction *functions; /* one for each routine */
    size_t spilled_size;   /* the most of any routine */
    char *spilled;         /* those of the current launch */
} build;

typedef struct cuda_kernel {
    dref_setting setting;
    build *builds[BUILD_KINDS]; /* NULL until needed, but for the usual one */
    CUdeviceptr tensors[];      /* those of the current launch */
} cuda_kernel;

static dref_status no_memory(dref_error *err)
{
    return dref_fail(err, DREF_OUT_OF_MEMORY, "allocating a kernel");
}

/* ---- Builds ---- */

static void destroy_build(dref_cuda_device *device, build *self)
{
    if (!self)
        return;

    dref_cuda_module_unload(device, self->module);
    dref_cuda_program_fini(&self->program);
    dref_dealloc(self);
}

static dref_status find_functions(dref_cuda_device *device, build *self, dref_error *err)
{
    dref_cuda_program *program = &self->program;
    for (int i = 0; i < program->routine_count; i++)
        self->spilled_size = DREF_MAX_OF(self->spilled_size, program->routines[i].spilled_size);

    dref_arena *arena = &program->schedule.arena;
    self->functions = dref_arena_alloc(arena, (size_t)program->routine_count, sizeof(CUfunction));
    self->spilled = dref_arena_alloc(arena, self->spilled_size, 1);
    if (!self->functions || !self->spilled)
        return no_memory(err);

    for (int i = 0; i < program->routine_count; i++) {
        char name[32];
        snprintf(name, sizeof name, DREF_CUDA_ROUTINE_NAME, i);
        size_t shared_size = (size_t)program->routines[i].tile.shared_size;
        DREF_TRY(dref_cuda_module_find(device, self->module, name, shared_size, &self->functions[i],
                                       err));
    }
    return DREF_OK;
}

static dref_status compile_and_load(dref_cuda_device *device, build *self, dref_phase *out_phase,
                                    dref_error *err)
{
    dref_bytes source = {0};
    *out_phase = DREF_PHASE_CODEGEN;
    dref_status status = dref_cuda_generate(&self->program, &source, err);
    if (status == DREF_OK)
        status =
            dref_cuda_module_load(device, dref_bytes_view(&source), &self->module, out_phase, err);
    dref_bytes_fini(&source);
    return status == DREF_OK ? find_functions(device, self, err) : status;
}

static dref_status create_build(dref_cuda_device *device, const dref_typed_task *task,
                                const dref_setting *setting, int kind, build **out_build,
                                dref_phase *out_phase, dref_error *err)
{
    build *self = dref_calloc(1, sizeof *self);
    if (!self)
        return no_memory(err);

    dref_status status = dref_cuda_program_fit(&self->program, task, setting, kind & CHECKS_ALL,
                                               &device->limits, out_phase, err);
    self->program.spills_all = kind & SPILLS_ALL;
    if (status == DREF_OK)
        status = compile_and_load(device, self, out_phase, err);
    if (status != DREF_OK) {
        dref_error_prefix(err, "compiling %s", task->name);
        destroy_build(device, self);
        return status;
    }
    *out_build = self;
    return DREF_OK;
}

dref_status dref_cuda_kernel_compile(dref_backend *backend, const dref_typed_task *task,
                                     const dref_setting *setting, dref_kernel **out_kernel,
                                     dref_phase *out_phase, dref_error *err)
{
    *out_phase = DREF_PHASE_TRANSFORM;
    *out_kernel = NULL;
    cuda_kernel *self =
        dref_calloc(1, sizeof *self + (size_t)task->tensor_count * sizeof(CUdeviceptr));
    if (!self)
        return no_memory(err);

    self->setting = *setting;
    dref_status status = create_build(dref_cuda_device_of(backend), task, setting, USUAL,
                                      &self->builds[USUAL], out_phase, err);
    if (status != DREF_OK) {
        dref_dealloc(self);
        return status;
    }
    *out_kernel = (dref_kernel *)self;
    return DREF_OK;
}

void dref_cuda_kernel_destroy(dref_backend *backend, dref_kernel *kernel)
{
    cuda_kernel *self = (cuda_kernel *)kernel;
    for (int kind = 0; kind < BUILD_KINDS; kind++)
        destroy_build(dref_cuda_device_of(backend), self->builds[kind]);
    dref_dealloc(self);
}

static dref_status find_build(dref_cuda_device *device, const dref_kernel *kernel,
                              const dref_binding *binding, int kind, build **out_build,
                              dref_error *err)
{
    cuda_kernel *known = (cuda_kernel *)kernel; /* its builds are a cache */
    if (!dref_schedule_serves(&known->builds[USUAL]->program.schedule, binding))
        kind |= CHECKS_ALL;

    dref_phase phase;
    if (!known->builds[kind])
        DREF_TRY(create_build(device, binding->typed, &known->setting, kind, &known->builds[kind],
                              &phase, err));

    *out_build = known->builds[kind];
    return DREF_OK;
}

/* ---- Scratch ---- */

static size_t aligned(size_t size)
{
    return (size + ROOM_ALIGNMENT - 1) / ROOM_ALIGNMENT * ROOM_ALIGNMENT;
}

static dref_cuda_route route_of(const dref_cuda_device *device, const dref_cuda_pass *pass,
                                const dref_binding *binding)
{
    dref_cuda_occasion occasion = {binding, device->limits.multiprocessors, device->blas != NULL};
    return dref_cuda_route_of(pass, occasion);
}

static size_t room_for_pass(const dref_cuda_device *device, const dref_cuda_pass *pass,
                            const dref_binding *binding)
{
    dref_cuda_geometry geometry;
    dref_cuda_geometry_init(&geometry, pass, binding, device->limits.multiprocessors);
    size_t room = dref_cuda_partials_size(&geometry);
    if (route_of(device, pass, binding) != DREF_CUDA_BY_LIBRARY_SUMS)
        return room;

    const dref_contraction *contraction = pass->tiled->stages->contraction;
    dref_cuda_geometry_of(&geometry, pass->tiled, binding, device->limits.multiprocessors);
    size_t sums = (size_t)(geometry.items * geometry.rows * geometry.columns);
    return DREF_MAX_OF(room, sums * (size_t)contraction->term_count *
                                 dref_dtype_block_size(contraction->dtype));
}

dref_status dref_cuda_kernel_scratch_size(dref_backend *backend, const dref_kernel *kernel,
                                          const dref_binding *binding, size_t *out_size,
                                          dref_error *err)
{
    dref_cuda_device *device = dref_cuda_device_of(backend);
    build *chosen;
    DREF_TRY(find_build(device, kernel, binding, USUAL, &chosen, err));

    size_t room = 0;
    for (int i = 0; i < chosen->program.pass_count; i++) {
        size_t needed = room_for_pass(device, &chosen->program.passes[i], binding);
        room = DREF_MAX_OF(room, needed);
    }
    room += aligned(chosen->spilled_size);

    if (__builtin_add_overflow(aligned(binding->scratch_size), room, out_size))
        return dref_fail(err, DREF_OUT_OF_MEMORY, "the scratch of %s is too large",
                         binding->typed->name);
    return DREF_OK;
}

/* ---- Launching ---- */

typedef struct launcher {
    dref_cuda_device *device;
    const build *build;
    const dref_binding *binding;
    CUdeviceptr *tensors;
    dref_memory *scratch;
    CUdeviceptr fault;
    CUdeviceptr partials;
    int64_t launch_count;
    dref_cuda_berth *berth; /* NULL unless it is for a graph */
} launcher;

static uint64_t word_of(const launcher *l, const dref_cuda_geometry *geometry,
                        const dref_cuda_argument *argument)
{
    uint64_t word = 0;
    if (argument->source == DREF_CUDA_FROM_TENSOR)
        return l->tensors[argument->number];
    if (argument->source == DREF_CUDA_FROM_GEOMETRY) {
        memcpy(&word, (const char *)geometry + argument->number, sizeof word);
        return word;
    }

    dref_number value = dref_binding_evaluate(l->binding, argument->expr);
    if (argument->expr->dtype != DREF_F32)
        return value.natural;
    memcpy(&word, &(float){(float)value.real}, sizeof(float));
    return word;
}

/* Gives the size of the parameter. */
static size_t write_arguments(const launcher *l, const dref_cuda_geometry *geometry,
                              char *parameter)
{
    const dref_bytes *list = &geometry->routine->arguments;
    const dref_cuda_argument *arguments = (const dref_cuda_argument *)list->data;
    char *ends[] = {parameter, l->build->spilled};

    for (size_t i = 0; i < list->size / sizeof *arguments; i++) {
        char **end = &ends[arguments[i].spilled];
        uint64_t word = word_of(l, geometry, &arguments[i]);
        if (arguments[i].divides) {
            dref_divisor divisor = dref_divisor_of((int64_t)word);
            memcpy(*end, &divisor, sizeof divisor);
        } else {
            memcpy(*end, &word, sizeof word);
        }
        *end += dref_cuda_argument_size(&arguments[i]);
    }
    return (size_t)(ends[0] - parameter);
}

static CUdeviceptr spilled_address(const launcher *l)
{
    if (l->berth)
        return l->berth->words_address + l->berth->words->size;
    return dref_cuda_address(l->scratch) + aligned(l->binding->scratch_size);
}

static dref_status spill(const launcher *l, size_t size, dref_error *err)
{
    dref_backend *backend = &l->device->base;
    if (!l->berth)
        return backend->ops->write(backend, l->scratch, aligned(l->binding->scratch_size),
                                   l->build->spilled, size, err);

    dref_bytes_append(l->berth->words, l->build->spilled, size);
    return DREF_OK;
}

/* Spare blocks find no trip and leave, so a grid that is rounded up serves more of a graph's
 * replays. */
static unsigned blocks_for(const launcher *l, const dref_cuda_geometry *geometry)
{
    return l->build->program.spills_all ? 1U << dref_count_bits(geometry->blocks)
                                        : geometry->blocks;
}

static dref_status launch_routine(launcher *l, dref_cuda_geometry *geometry, dref_error *err)
{
    const dref_cuda_routine *routine = geometry->routine;
    if (geometry->blocks == 0)
        return DREF_OK;

    geometry->fault = l->fault;
    geometry->partials = l->partials;
    geometry->spilled = spilled_address(l);
    geometry->launch = l->launch_count++;

    _Alignas(uint64_t) char parameter[DREF_CUDA_MAX_PARAMETER_SIZE];
    size_t size = write_arguments(l, geometry, parameter);
    if (routine->spilled_size > 0)
        DREF_TRY(spill(l, routine->spilled_size, err));

    CUfunction function = l->build->functions[routine->number];
    const dref_cuda_grid grid = {{blocks_for(l, geometry), 1, 1},
                                 {geometry->threads, 1, 1},
                                 (unsigned)routine->tile.shared_size};
    if (dref_cuda_outline(l->device, &function, sizeof(CUfunction)) &&
        dref_cuda_outline(l->device, &grid, sizeof grid) &&
        dref_cuda_outline(l->device, parameter, size))
        return DREF_OK;
    return dref_cuda_launch(l->device, function, &grid, (void *[]){parameter}, err);
}

static dref_status offer_to_library(launcher *l, const dref_cuda_pass *pass, bool *out_taken,
                                    dref_error *err)
{
    dref_cuda_blas *blas = l->device->blas;
    const dref_stage *stage = pass->plain->stages;
    dref_cuda_route route = route_of(l->device, pass, l->binding);
    if (route == DREF_CUDA_BY_ROUTINE)
        return DREF_OK;
    if (route == DREF_CUDA_BY_LIBRARY)
        return dref_cuda_blas_offer(blas, stage, l->binding, l->tensors, pass->library_rank,
                                    out_taken, err);

    DREF_TRY(dref_cuda_blas_offer_sums(blas, stage, l->binding, l->tensors, l->partials,
                                       pass->library_rank, out_taken, err));
    if (!*out_taken)
        return DREF_OK;

    dref_cuda_geometry geometry;
    dref_cuda_geometry_of(&geometry, pass->tiled, l->binding, l->device->limits.multiprocessors);
    geometry.gathered = 1;
    return launch_routine(l, &geometry, err);
}

static dref_status launch_pass(launcher *l, const dref_cuda_pass *pass, dref_error *err)
{
    bool taken = false;
    DREF_TRY(offer_to_library(l, pass, &taken, err));
    if (taken)
        return DREF_OK;

    int multiprocessors = l->device->limits.multiprocessors;
    dref_cuda_geometry geometry;
    dref_cuda_geometry_init(&geometry, pass, l->binding, multiprocessors);
    DREF_TRY(launch_routine(l, &geometry, err));
    if (geometry.part_bits == 0)
        return DREF_OK;

    dref_cuda_geometry_gather(&geometry, multiprocessors);
    return launch_routine(l, &geometry, err);
}

static dref_status launch_passes(launcher *l, const dref_launch_memory *memory, dref_error *err)
{
    const dref_typed_task *task = l->binding->typed;
    for (int i = 0; i < task->tensor_count; i++) {
        const dref_tensor *tensor = &task->tensors[i];
        if (tensor->role == DREF_ROLE_LET)
            l->tensors[i] = dref_cuda_address(memory->scratch) + l->binding->scratch_offsets[i];
        else if (tensor->role == DREF_ROLE_INPUT)
            l->tensors[i] = dref_cuda_address(memory->inputs[tensor->position]);
        else
            l->tensors[i] = dref_cuda_address(memory->outputs[tensor->position]);

        if (dref_tensor_needs_zeros(i, l->binding))
            DREF_TRY(dref_cuda_zero(l->device, l->tensors[i],
                                    dref_type_bytes(&l->binding->types[i]), err));
    }

    for (int i = 0; i < l->build->program.pass_count; i++)
        DREF_TRY(launch_pass(l, &l->build->program.passes[i], err));
    return DREF_OK;
}

static bool can_fault(const dref_binding *binding)
{
    return memchr(binding->checked, true, (size_t)binding->typed->site_count) != NULL;
}

static dref_status launcher_init(launcher *l, dref_cuda_device *device, dref_kernel *kernel,
                                 const dref_binding *binding, int kind, dref_memory *scratch,
                                 dref_error *err)
{
    build *chosen;
    DREF_TRY(find_build(device, kernel, binding, kind, &chosen, err));
    *l = (launcher){
        .device = device,
        .build = chosen,
        .binding = binding,
        .tensors = ((cuda_kernel *)kernel)->tensors,
        .scratch = scratch,
        .fault = can_fault(binding) ? dref_cuda_risk_record(device) : 0,
        .partials = dref_cuda_address(scratch) + aligned(binding->scratch_size),
    };
    return DREF_OK;
}

dref_status dref_cuda_kernel_launch(dref_backend *backend, dref_kernel *kernel,
                                    const dref_binding *binding, const dref_launch_memory *memory,
                                    dref_error *err)
{
    dref_cuda_device *device = dref_cuda_device_of(backend);
    launcher l;
    DREF_TRY(dref_cuda_select(device, err));
    DREF_TRY(launcher_init(&l, device, kernel, binding, USUAL, memory->scratch, err));
    l.partials += aligned(l.build->spilled_size);
    if (!l.fault)
        return launch_passes(&l, memory, err);

    DREF_TRY(dref_cuda_risk_begin(device, binding, err));
    dref_status status = launch_passes(&l, memory, err);
    dref_error ignored;
    dref_status ended = dref_cuda_risk_end(device, status == DREF_OK ? err : &ignored);
    return status == DREF_OK ? ended : status;
}

dref_status dref_cuda_kernel_launch_in(dref_cuda_device *device, const dref_graph_node *node,
                                       dref_cuda_berth *berth, dref_error *err)
{
    launcher l;
    DREF_TRY(launcher_init(&l, device, node->launch.kernel, node->launch.binding,
                           node->launch.varies ? SPILLS_ALL : USUAL, node->launch.memory.scratch,
                           err));
    l.berth = berth;
    l.launch_count = berth->launch_count;
    DREF_TRY(launch_passes(&l, &node->launch.memory, err));
    if (l.fault)
        berth->launch_count = l.launch_count;
    return DREF_OK;
}
