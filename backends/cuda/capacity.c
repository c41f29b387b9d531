#include "backends/cuda/capacity.h"

#include "backends/cuda/program.h"

/* On every architecture that NVRTC builds for. */
enum {
    MAX_THREADS = 1024,
    MAX_THREAD_REGISTERS = 255,
    BLOCK_REGISTERS = 64 << 10,
    LEAST_SHARED = 48 << 10,
};

enum {
    FIRST_ARCH_WITH_MMA = 80,
    STATIC_SHARED = 1 << 10, /* a tile's routine declares no more than this beside its slabs */
};

dref_cuda_limits dref_cuda_limits_of_arch(int arch)
{
    static const dref_cuda_limits known[] = {
        {70, 80, 2048, 96 << 10, true},    {75, 40, 1024, 64 << 10, true},
        {80, 108, 2048, 163 << 10, true},  {86, 82, 1536, 99 << 10, true},
        {89, 128, 1536, 99 << 10, true},   {90, 132, 2048, 227 << 10, true},
        {100, 148, 2048, 227 << 10, true}, {120, 170, 1536, 99 << 10, true},
    };
    for (size_t i = 0; i < DREF_COUNT(known); i++) {
        if (known[i].arch == arch)
            return known[i];
    }
    return (dref_cuda_limits){arch, known[0].multiprocessors, MAX_THREADS, LEAST_SHARED, true};
}

static dref_status check_tile(const dref_cuda_limits *limits, const dref_cuda_tile *tile,
                              dref_error *err)
{
    if (tile->uses_cores && limits->arch < FIRST_ARCH_WITH_MMA)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "tensor_cores needs sm_%d, and this is sm_%d",
                         FIRST_ARCH_WITH_MMA, limits->arch);
    if (tile->threads > MAX_THREADS)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "a tile needs %d threads, and a block has %d",
                         tile->threads, MAX_THREADS);
    if (tile->shared_size + STATIC_SHARED > limits->shared_per_block)
        return dref_fail(err, DREF_LIMIT_EXCEEDED,
                         "a tile needs %d bytes of shared memory, and a block has %d",
                         tile->shared_size + STATIC_SHARED, limits->shared_per_block);

    int registers = DREF_MIN_OF(MAX_THREAD_REGISTERS, BLOCK_REGISTERS / tile->threads);
    if (tile->registers > registers)
        return dref_fail(err, DREF_LIMIT_EXCEEDED,
                         "a tile needs %d registers in each of %d threads, which have %d",
                         tile->registers, tile->threads, registers);
    return DREF_OK;
}

dref_status dref_cuda_limits_check(const dref_cuda_limits *limits, const dref_cuda_program *program,
                                   dref_error *err)
{
    for (int i = 0; i < program->routine_count; i++) {
        if (program->routines[i].tile.threads > 0)
            DREF_TRY(check_tile(limits, &program->routines[i].tile, err));
    }
    return DREF_OK;
}
