#include "backends/cuda/generate.h"

#include "backends/cuda/emit.h"

enum {
    /* Well above what the longest task needs. */
    MAX_SOURCE = 64 << 20
};

static const char fixed_text[] = {
#include "backends/cuda/kernels/abi.h.inc"
#include "backends/cuda/kernels/fault.h.inc"
#include "backends/cuda/kernels/scalar.cuh.inc"

#include "backends/kernels/operations.h.inc"

#include "backends/cuda/kernels/memory.cuh.inc"
#include "backends/cuda/kernels/ptx.cuh.inc"
#include "backends/cuda/kernels/quantised.cuh.inc"
#include "backends/cuda/kernels/team.cuh.inc"
#include "backends/cuda/kernels/tile.cuh.inc"

#include "backends/cuda/kernels/attention.cuh.inc"
#include "backends/cuda/kernels/mma.cuh.inc"
};

dref_status dref_cuda_generate(dref_cuda_program *program, dref_bytes *source, dref_error *err)
{
    static void (*const forms[])(dref_emitter *) = {
        [DREF_CUDA_MAP] = dref_cuda_emit_map,
        [DREF_CUDA_ATOMIC] = dref_cuda_emit_map,
        [DREF_CUDA_SCATTER] = dref_cuda_emit_scatter,
        [DREF_CUDA_SQUARES] = dref_cuda_emit_squares,
        [DREF_CUDA_ROWS] = dref_cuda_emit_teams,
        [DREF_CUDA_COLUMNS] = dref_cuda_emit_teams,
        [DREF_CUDA_TILES] = dref_cuda_emit_tiles,
        [DREF_CUDA_CREWS] = dref_cuda_emit_teams,
        [DREF_CUDA_ATTENTION] = dref_cuda_emit_attention,
    };
    dref_cuda_emitter own = {.base = {dref_cuda_translate, MAX_SOURCE, &program->schedule},
                             .spills_all = program->spills_all};
    dref_emitter *e = &own.base;

    for (int i = 0; i < program->routine_count && !dref_emitter_is_full(e); i++) {
        own.routine = &program->routines[i];
        e->stage = own.routine->stages;
        forms[own.routine->form](e);
    }
    dref_bytes_append(source, fixed_text, sizeof fixed_text);
    dref_bytes_append(source, e->functions.data, e->functions.size);

    dref_status status = DREF_OK;
    if (e->functions.failed || source->failed)
        status = dref_fail(err, DREF_OUT_OF_MEMORY, "generating a kernel");
    else if (dref_emitter_is_full(e))
        status =
            dref_fail(err, DREF_LIMIT_EXCEEDED, "its CUDA C would exceed %d bytes", MAX_SOURCE);

    dref_bytes_fini(&e->body);
    dref_bytes_fini(&e->functions);
    for (size_t i = 0; i < DREF_COUNT(own.members); i++)
        dref_bytes_fini(&own.members[i]);
    return status;
}
