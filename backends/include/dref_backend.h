/* libdref_backend: choosing the device that a thread works on.
 *
 * Device types are DLPack's: kDLCPU (1) and kDLCUDA (2). A CUDA index counts the GPUs that
 * CUDA_VISIBLE_DEVICES leaves visible. A selection belongs to the calling thread, and is the one
 * that the CUDA driver and runtime see.
 *
 * Each function that returns an int gives 0 on success. Otherwise it gives -1, leaves the selection
 * as it was, and records an error for the calling thread. */
#ifndef DREF_BACKEND_H
#define DREF_BACKEND_H

#ifdef __cplusplus
extern "C" {
#endif

#define DREF_BACKEND_API __attribute__((visibility("default")))

/* Selects a device, and saves nothing of the earlier selection. On CPU it does nothing. For a GPU
 * it makes the card's primary context, which then lasts as long as the process. */
DREF_BACKEND_API int dref_backend_set_device(int device_type, int device_index);

/* Writes the index of the thread's device, and only on success. It changes no selection and makes
 * no context. A thread that has selected no GPU is on 0, as in the CUDA runtime. On CPU it fails
 * with `unsupported`. */
DREF_BACKEND_API int dref_backend_get_device_index(int device_type, int *out_index);

/* The calling thread's latest error, as "code: message", or "" if it has had none. Successes do not
 * clear it. The text lasts until the thread's next error, or its end. */
DREF_BACKEND_API const char *dref_backend_last_error(void);

/* A selection that is undone again. Its members are private. */
typedef struct dref_backend_guard {
    int device_type;
    void *saved;
    void *reserved[2];
} dref_backend_guard;

/* `enter` selects as dref_backend_set_device does. `leave`, on the same thread, brings back what
 * was selected before, even if that was nothing. Guards nest. Leaving a guard that failed to enter,
 * or that has been left, does nothing. */
DREF_BACKEND_API int dref_backend_guard_enter(dref_backend_guard *guard, int device_type,
                                              int device_index);
DREF_BACKEND_API int dref_backend_guard_leave(dref_backend_guard *guard);

#ifdef __cplusplus
}
#endif

#endif
