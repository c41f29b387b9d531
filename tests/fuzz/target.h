/* A fuzz target. engine.c makes a libFuzzer program of it, and replay.c an ordinary one. */
#ifndef DREF_TESTS_FUZZ_TARGET_H
#define DREF_TESTS_FUZZ_TARGET_H

#include <stdio.h>
#include <stdlib.h>

#include "common/bytes.h"

/* Takes `input` as far as it goes. True if nothing refused it, as must hold of every seed. */
bool fuzz_run(dref_view input);

typedef void fuzz_sink(dref_view seed);

void fuzz_make_seeds(fuzz_sink *take);

/* A finding that no sanitizer would see. */
#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #condition);               \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

#endif
