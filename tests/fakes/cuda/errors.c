/* The names of errors, and which of them stick. */
#include "tests/fakes/cuda/state.h"

typedef struct error {
    CUresult code;
    const char *name;
    const char *text;
    bool sticky; /* cuda.h asks for a new process */
} error;

#define ERROR(name, text, sticky)                                                                  \
    {                                                                                              \
        CUDA_ERROR_##name, "CUDA_ERROR_" #name, text, sticky                                       \
    }

static const error errors[] = {
    {CUDA_SUCCESS, "CUDA_SUCCESS", "all is well", false},
    ERROR(INVALID_VALUE, "an argument is wrong", false),
    ERROR(OUT_OF_MEMORY, "memory has run out", false),
    ERROR(NOT_INITIALIZED, "cuInit has not succeeded", false),
    ERROR(DEINITIALIZED, "the driver is shutting down", false),
    ERROR(STUB_LIBRARY, "the driver is a stub", false),
    ERROR(DEVICE_UNAVAILABLE, "the device is taken", false),
    ERROR(NO_DEVICE, "there is no device", false),
    ERROR(INVALID_DEVICE, "there is no such device", false),
    ERROR(INVALID_IMAGE, "the image is damaged", false),
    ERROR(INVALID_CONTEXT, "there is no such context", false),
    ERROR(NO_BINARY_FOR_GPU, "the image is for another architecture", false),
    ERROR(ECC_UNCORRECTABLE, "memory has failed", false),
    ERROR(NVLINK_UNCORRECTABLE, "a link has failed", false),
    ERROR(INVALID_PTX, "the PTX is wrong", false),
    ERROR(UNSUPPORTED_PTX_VERSION, "the PTX is too new", false),
    ERROR(OPERATING_SYSTEM, "a system call failed", false),
    ERROR(INVALID_HANDLE, "a handle is wrong", false),
    ERROR(ILLEGAL_STATE, "a resource is in the wrong state", false),
    ERROR(NOT_FOUND, "there is no such symbol", false),
    ERROR(NOT_READY, "the work is not done", false),
    ERROR(LAUNCH_OUT_OF_RESOURCES, "the launch needs too much", false),
    ERROR(CONTEXT_IS_DESTROYED, "the context is gone", false),
    ERROR(NOT_PERMITTED, "that is not permitted", false),
    ERROR(NOT_SUPPORTED, "that is not supported", false),
    ERROR(SYSTEM_NOT_READY, "the system is not ready", false),
    ERROR(SYSTEM_DRIVER_MISMATCH, "the kernel's driver is another version", false),
    ERROR(STREAM_CAPTURE_UNSUPPORTED, "a capture forbids that", false),
    ERROR(STREAM_CAPTURE_INVALIDATED, "an earlier error has spoiled the capture", false),
    ERROR(STREAM_CAPTURE_ISOLATION, "a capture cannot wait for work outside it", false),
    ERROR(STREAM_CAPTURE_IMPLICIT, "the null stream would wait for a capture", false),
    ERROR(STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture", false),
    ERROR(CAPTURED_EVENT, "the event was recorded in a capture", false),
    ERROR(UNKNOWN, "the cause is unknown", false),
#if CUDA_VERSION >= 12080
    ERROR(CONTAINED, "an error was contained", true),
#endif
    ERROR(ILLEGAL_ADDRESS, "a kernel used an illegal address", true),
    ERROR(LAUNCH_TIMEOUT, "a kernel took too long", true),
    ERROR(ASSERT, "a kernel's assertion failed", true),
    ERROR(HARDWARE_STACK_ERROR, "a kernel's stack is damaged", true),
    ERROR(ILLEGAL_INSTRUCTION, "a kernel met an illegal instruction", true),
    ERROR(MISALIGNED_ADDRESS, "a kernel used a misaligned address", true),
    ERROR(INVALID_ADDRESS_SPACE, "a kernel used the wrong address space", true),
    ERROR(INVALID_PC, "a kernel jumped astray", true),
    ERROR(LAUNCH_FAILED, "a kernel failed", true),
#if CUDA_VERSION >= 12080
    ERROR(TENSOR_MEMORY_LEAK, "a kernel kept tensor memory", true),
#endif
    ERROR(MPS_CLIENT_TERMINATED, "the MPS server ended this client", true),
    ERROR(EXTERNAL_DEVICE, "another device failed", true),
};

static const error *find(CUresult code)
{
    for (size_t i = 0; i < sizeof errors / sizeof *errors; i++) {
        if (errors[i].code == code)
            return &errors[i];
    }
    return NULL;
}

bool fake_is_sticky(CUresult result)
{
    return find(result) && find(result)->sticky;
}

CUresult cuGetErrorName(CUresult code, const char **out_name)
{
    *out_name = find(code) ? find(code)->name : NULL;
    return *out_name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult code, const char **out_text)
{
    *out_text = find(code) ? find(code)->text : NULL;
    return *out_text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
