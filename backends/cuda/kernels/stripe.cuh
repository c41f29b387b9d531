/* Copies `count` runs of `length` bytes between two strided layouts. */

struct alignas(16) sixteen_bytes {
    unsigned long long halves[2];
};

template <typename Unit>
__device__ void copy_runs(char *target, unsigned long long target_stride, const char *source,
                          unsigned long long source_stride, unsigned long long length,
                          unsigned long long count)
{
    unsigned long long width = length / sizeof(Unit);
    unsigned long long step = (unsigned long long)gridDim.x * blockDim.x;
    unsigned long long first = (unsigned long long)blockIdx.x * blockDim.x + threadIdx.x;

    for (unsigned long long i = first; i < width * count; i += step) {
        unsigned long long run = i / width;
        unsigned long long column = i - run * width;
        ((Unit *)(target + run * target_stride))[column] =
            ((const Unit *)(source + run * source_stride))[column];
    }
}

/* `unit` is 1, 2, 4, 8 or 16, and divides both addresses, both strides and the length. */
extern "C" __global__ void dref_copy_stripe(char *target, unsigned long long target_stride,
                                            const char *source, unsigned long long source_stride,
                                            unsigned long long length, unsigned long long count,
                                            unsigned long long unit)
{
    if (unit == 16)
        copy_runs<sixteen_bytes>(target, target_stride, source, source_stride, length, count);
    else if (unit == 8)
        copy_runs<unsigned long long>(target, target_stride, source, source_stride, length, count);
    else if (unit == 4)
        copy_runs<unsigned int>(target, target_stride, source, source_stride, length, count);
    else if (unit == 2)
        copy_runs<unsigned short>(target, target_stride, source, source_stride, length, count);
    else
        copy_runs<unsigned char>(target, target_stride, source, source_stride, length, count);
}
