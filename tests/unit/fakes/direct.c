#include "tests/unit/fakes/direct.h"

#include <nvrtc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

CUstream direct_open(int ordinal)
{
    /* These programs are wrong on purpose, and no work for the real NVRTC. */
    unsetenv("DREF_FAKE_KEEP");

    CUcontext context;
    CUstream stream;
    WORKS(cuInit(0));
    WORKS(cuDevicePrimaryCtxRetain(&context, ordinal));
    WORKS(cuCtxSetCurrent(context));
    WORKS(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUdeviceptr direct_allocate(size_t size)
{
    CUdeviceptr address;
    WORKS(cuMemAlloc(&address, size));
    return address;
}

void *direct_pin(size_t size)
{
    void *memory;
    WORKS(cuMemHostAlloc(&memory, size, 0));
    return memset(memory, 0, size);
}

CUevent direct_record(CUstream stream)
{
    CUevent event;
    WORKS(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    WORKS(cuEventRecord(event, stream));
    return event;
}

CUgraphExec direct_end_capture(CUstream stream)
{
    CUgraph graph;
    CUgraphExec instance;
    WORKS(cuStreamEndCapture(stream, &graph));
    WORKS(cuGraphInstantiate(&instance, graph, 0));
    WORKS(cuGraphDestroy(graph));
    return instance;
}

char *direct_compile(const char *source, int architecture)
{
    char target[32];
    snprintf(target, sizeof target, "-arch=sm_%d", architecture);
    nvrtcProgram program;
    GIVES(nvrtcCreateProgram(&program, source, "k.cu", 0, NULL, NULL), NVRTC_SUCCESS);
    nvrtcResult result = nvrtcCompileProgram(program, 1, (const char *[]){target});

    size_t size;
    GIVES(nvrtcGetProgramLogSize(program, &size), NVRTC_SUCCESS);
    char *log = malloc(size);
    GIVES(nvrtcGetProgramLog(program, log), NVRTC_SUCCESS);
    ck_assert_msg(result == NVRTC_SUCCESS, "%.2000s", log);
    free(log);

    GIVES(nvrtcGetCUBINSize(program, &size), NVRTC_SUCCESS);
    char *cubin = malloc(size);
    GIVES(nvrtcGetCUBIN(program, cubin), NVRTC_SUCCESS);
    GIVES(nvrtcDestroyProgram(&program), NVRTC_SUCCESS);
    return cubin;
}

CUfunction direct_load(const char *source, CUmodule *out_module)
{
    CUdevice device;
    int major;
    WORKS(cuCtxGetDevice(&device));
    WORKS(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));

    CUmodule module;
    CUfunction kernel;
    char *cubin = direct_compile(source, 10 * major);
    WORKS(cuModuleLoadData(&module, cubin));
    free(cubin);
    WORKS(cuModuleGetFunction(&kernel, module, "k"));
    if (out_module)
        *out_module = module;
    return kernel;
}

CUresult direct_launch(CUfunction kernel, unsigned blocks, unsigned threads, CUstream stream,
                       CUdeviceptr argument)
{
    return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, stream, (void *[]){&argument},
                          NULL);
}

CUresult direct_run(const char *body, unsigned blocks, unsigned threads, int *out, size_t count)
{
    char source[2048];
    snprintf(source, sizeof source, KERNEL "k(int *out) { int t = threadIdx.x; %s }", body);
    CUstream stream = direct_open(0);
    CUdeviceptr memory = direct_allocate(count * sizeof *out);
    WORKS(cuMemsetD32Async(memory, 0, count, stream));
    WORKS(direct_launch(direct_load(source, NULL), blocks, threads, stream, memory));
    WORKS(cuMemcpyDtoHAsync(out, memory, count * sizeof *out, stream));
    return cuStreamSynchronize(stream);
}

static int real_stderr = -1;

void direct_capture(void)
{
    real_stderr = dup(STDERR_FILENO);
    int file = memfd_create("stderr", 0);
    ck_assert_int_eq(dup2(file, STDERR_FILENO), STDERR_FILENO);
    close(file);
}

void direct_expect_said(const char *words)
{
    char said[1024] = "";
    ck_assert_int_ge(pread(STDERR_FILENO, said, sizeof said - 1, 0), 0);
    dup2(real_stderr, STDERR_FILENO);
    ck_assert_msg(strstr(said, words), "'%s' lacks '%s'", said, words);
}

void direct_expect_death(void (*program)(int), int argument, int signal, const char *words)
{
    direct_capture();
    pid_t child = check_fork();
    if (child == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        sigaction(signal, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
        program(argument);
        _exit(0);
    }

    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    direct_expect_said(words);
    ck_assert_msg(WIFSIGNALED(status) && WTERMSIG(status) == signal, "status %#x", status);
}
