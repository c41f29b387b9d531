#include "backends/cuda/generator.h"

#include "backends/cuda/copy.h"
#include "backends/cuda/explain.h"
#include "backends/cuda/generate.h"
#include "backends/cuda/space.h"
#include "backends/extent.h"
#include "common/memory.h"
#include "common/text.h"

enum {
    VERSION = 1
};

typedef struct cuda_generator {
    dref_generator base;
    const dref_cuda_limits *limits;
    dref_cuda_compiler *compiler;
    bool has_library;

    /* What those point to, without a card. */
    dref_cuda_limits usual_limits;
    dref_cuda_compiler own_compiler;
} cuda_generator;

static void destroy(dref_generator *generator)
{
    dref_dealloc(generator);
}

/* ---- Drafts: programs that are written out, and not compiled ---- */

typedef struct draft {
    dref_cuda_program program;
    dref_bytes source;
} draft;

/* Call `fini` after a failure too. */
static dref_status draft_init(draft *d, const cuda_generator *self, const dref_typed_task *task,
                              const dref_setting *setting, bool checks_all, dref_error *err)
{
    dref_phase phase;
    d->source = (dref_bytes){0};
    DREF_TRY(
        dref_cuda_program_fit(&d->program, task, setting, checks_all, self->limits, &phase, err));
    return dref_cuda_generate(&d->program, &d->source, err);
}

static void draft_fini(draft *d)
{
    dref_bytes_fini(&d->source);
    dref_cuda_program_fini(&d->program);
}

/* The form of the task that would serve `binding`. */
static dref_status draft_init_for(draft *d, const cuda_generator *self, const dref_binding *binding,
                                  const dref_setting *setting, dref_error *err)
{
    DREF_TRY(draft_init(d, self, binding->typed, setting, false, err));
    if (dref_schedule_serves(&d->program.schedule, binding))
        return DREF_OK;

    draft_fini(d);
    return draft_init(d, self, binding->typed, setting, true, err);
}

static dref_cuda_occasion occasion_of(const cuda_generator *self, const dref_binding *binding)
{
    return (dref_cuda_occasion){binding, self->limits->multiprocessors, self->has_library};
}

/* ---- The table ---- */

static dref_status search_space(dref_generator *generator, const dref_binding *binding,
                                dref_search_space *out_space, dref_error *err)
{
    const cuda_generator *self = (const cuda_generator *)generator;
    draft d;
    dref_status status = draft_init_for(&d, self, binding, &(dref_setting){0}, err);
    if (status == DREF_OK)
        *out_space = dref_cuda_search_space(&d.program, occasion_of(self, binding));
    draft_fini(&d);
    return status;
}

static dref_status admit(dref_generator *generator, const dref_binding *binding,
                         const dref_setting *setting, dref_phase *out_phase, dref_error *err)
{
    const cuda_generator *self = (const cuda_generator *)generator;
    dref_cuda_program program;
    dref_status status = dref_cuda_program_fit(&program, binding->typed, setting, false,
                                               self->limits, out_phase, err);
    dref_cuda_program_fini(&program);
    return status;
}

static dref_status explain(dref_generator *generator, const dref_binding *binding,
                           const dref_setting *setting, dref_bytes *notes, dref_error *err)
{
    const cuda_generator *self = (const cuda_generator *)generator;
    draft d;
    dref_status status = draft_init_for(&d, self, binding, setting, err);
    if (status == DREF_OK)
        dref_cuda_explain(&d.program, occasion_of(self, binding), notes);
    draft_fini(&d);
    return notes->failed ? dref_fail(err, DREF_OUT_OF_MEMORY, "explaining a task") : status;
}

static dref_status emit(dref_generator *generator, const dref_typed_task *task,
                        const dref_setting *setting, dref_bytes *source, dref_error *err)
{
    draft d;
    dref_status status =
        draft_init(&d, (const cuda_generator *)generator, task, setting, false, err);
    if (status == DREF_OK)
        dref_bytes_append(source, d.source.data, d.source.size);
    draft_fini(&d);
    return source->failed ? dref_fail(err, DREF_OUT_OF_MEMORY, "generating a kernel") : status;
}

static dref_status build_form(const cuda_generator *self, const dref_typed_task *task,
                              const dref_setting *setting, bool checks_all, dref_error *err)
{
    draft d;
    dref_status status = draft_init(&d, self, task, setting, checks_all, err);
    if (status == DREF_OK)
        status = dref_cuda_compile(self->compiler, dref_bytes_view(&d.source), NULL, NULL, err);
    draft_fini(&d);
    return status;
}

/* The copier is no part of a task, but a worker that slices or gathers tensors needs it too. */
static dref_status build(dref_generator *generator, const dref_typed_task *task,
                         const dref_setting *setting, dref_error *err)
{
    const cuda_generator *self = (const cuda_generator *)generator;
    if (self->compiler->identity == DREF_ANY_COMPILER)
        return dref_error_copy(err, &self->compiler->absence);

    DREF_TRY(build_form(self, task, setting, false, err));
    DREF_TRY(build_form(self, task, setting, true, err));
    return dref_cuda_compile(self->compiler, dref_cuda_copier_source(), NULL, NULL, err);
}

static const dref_generator_ops ops = {
    .destroy = destroy,
    .search_space = search_space,
    .admit = admit,
    .explain = explain,
    .emit = emit,
    .build = build,
};

/* ---- Making one ---- */

static dref_status create(int arch, dref_generator **out_generator, dref_error *err)
{
    cuda_generator *self = dref_calloc(1, sizeof *self);
    *out_generator = (dref_generator *)self;
    if (!self)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "allocating the CUDA generator");

    self->base = (dref_generator){
        .ops = &ops, .knobs = {DREF_CUDA_KNOB_COUNT, dref_cuda_knobs}, .version = VERSION};
    dref_text_format(self->base.target, sizeof self->base.target, "cuda:sm_%d", arch);
    return DREF_OK;
}

dref_status dref_cuda_generator_create(int arch, dref_generator **out_generator, dref_error *err)
{
    DREF_TRY(create(arch, out_generator, err));
    cuda_generator *self = (cuda_generator *)*out_generator;
    self->usual_limits = dref_cuda_limits_of_arch(arch);
    self->limits = &self->usual_limits;
    self->compiler = &self->own_compiler;
    self->has_library = true;

    dref_cuda_compiler_init(self->compiler, arch, 0, NULL);
    self->base.compiler = self->compiler->identity;
    return DREF_OK;
}

dref_status dref_cuda_generator_create_for(dref_cuda_device *device, dref_generator **out_generator,
                                           dref_error *err)
{
    DREF_TRY(create(device->limits.arch, out_generator, err));
    cuda_generator *self = (cuda_generator *)*out_generator;
    self->limits = &device->limits;
    self->compiler = &device->compiler;
    self->has_library = device->blas != NULL;

    /* A card may be a slice of its model, and the library's ranks are its version's own. */
    const dref_gpu_info *gpu = &device->base.gpu;
    dref_text_format(self->base.hardware, sizeof self->base.hardware, "%.56s, %d SMs%s%s",
                     gpu->name, device->limits.multiprocessors,
                     self->has_library ? ", cuBLASLt " : "",
                     self->has_library ? gpu->cublaslt : "");
    self->base.compiler = device->compiler.identity;
    return DREF_OK;
}
