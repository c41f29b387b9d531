/* What all entry points share: the lock, the first checks, and handles. */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/map.h"
#include "common/memory.h"
#include "tests/fakes/cuda/state.h"

typedef struct record {
    fake_kind kind;
    fake_device *device;
    void *object;
    void (*dispose)(void *object);
} record;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static dref_map handles;

void fake_lock(void)
{
    pthread_mutex_lock(&lock);
}

void fake_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void fake_misuse(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    fprintf(stderr, "fake CUDA: %s\n", message);
    abort();
}

void *fake_allocate(size_t size)
{
    void *memory = dref_calloc(1, size);
    if (!memory)
        fake_misuse("the host has no %zu bytes left", size);
    return memory;
}

static CUresult check_needs(fake_needs needs)
{
    if (needs >= FAKE_NEEDS_INIT && !fake_is_initialised())
        return CUDA_ERROR_NOT_INITIALIZED;
    if (needs < FAKE_NEEDS_CONTEXT)
        return CUDA_SUCCESS;

    const fake_device *device = fake_current();
    if (!device)
        return CUDA_ERROR_INVALID_CONTEXT;
    return device->retained ? device->error : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

fake_call fake_enter(const char *function, fake_needs needs)
{
    /* cuda.h renames some functions with a suffix such as _v2. */
    char name[64];
    size_t length = strcspn(function, "_");
    memcpy(name, function, length);
    name[length] = '\0';

    int code = 0;
    bool injected = fake_intercept(name, &code);
    fake_lock();
    if (!injected) {
        CUresult result = check_needs(needs);
        return (fake_call){result != CUDA_SUCCESS, result};
    }

    if (fake_is_sticky((CUresult)code) && fake_current())
        fake_kill(fake_current(), (CUresult)code);
    return (fake_call){true, (CUresult)code};
}

void fake_leave(fake_call *call)
{
    (void)call;
    fake_unlock();
}

void *fake_handle_create(fake_kind kind, fake_device *device, void *object,
                         void (*dispose)(void *object))
{
    static uint64_t last = UINT64_C(0xab) << 48;
    record *entry = fake_allocate(sizeof *entry);
    *entry = (record){kind, device, object, dispose};

    last += 16;
    if (!dref_map_put(&handles, last, entry))
        fake_misuse("the host has no memory left for a handle");
    return fake_pointer(last);
}

void *fake_handle_open(fake_kind kind, const void *handle)
{
    static const char *const names[] = {
        [FAKE_STREAM] = "stream",
        [FAKE_EVENT] = "event",
        [FAKE_MODULE] = "module",
        [FAKE_FUNCTION] = "function",
        [FAKE_POOL] = "pool",
        [FAKE_GRAPH] = "graph",
        [FAKE_INSTANCE] = "executable graph",
    };
    if (!handle)
        return NULL;

    const record *entry = dref_map_get(&handles, (uintptr_t)handle);
    if (!entry || entry->kind != kind)
        fake_misuse("%p is no live %s", handle, names[kind]);
    return entry->object;
}

static void forget(record *entry)
{
    if (entry->dispose)
        entry->dispose(entry->object);
    dref_dealloc(entry);
}

void fake_handle_close(const void *handle)
{
    record *entry = dref_map_remove(&handles, (uintptr_t)handle);
    if (entry)
        forget(entry);
}

void fake_handles_close_all(const fake_device *device)
{
    /* Closing one handle may close others, so each search starts over. */
    for (bool found = true; found;) {
        found = false;
        DREF_MAP_EACH (entry, &handles) {
            found = ((const record *)entry->value)->device == device;
            if (found) {
                fake_handle_close(fake_pointer(entry->key));
                break;
            }
        }
    }
}
