/* Building CUDA C with the host's C++ compiler. */
#ifndef DREF_TESTS_FAKES_NVRTC_BUILD_H
#define DREF_TESTS_FAKES_NVRTC_BUILD_H

#include "common/bytes.h"

#pragma GCC visibility push(hidden)

typedef struct fake_build {
    const char *name;
    const char *source;
    int architecture;
    int standard;   /* 17 for C++17 */
    bool contracts; /* may fuse a multiplication with an addition */
    bool audited;   /* reports each access to memory */
} fake_build;

/* Appends a shared object to `object`, or else explains in `log`. */
bool fake_build_object(const fake_build *build, dref_bytes *object, dref_bytes *log);

/* Turns preprocessed CUDA C into C++. What it cannot translate, the compiler then refuses. */
void fake_translate_source(const char *source, dref_bytes *out);

#pragma GCC visibility pop

#endif
