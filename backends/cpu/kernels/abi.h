/* What the worker and a generated kernel know of each other. Both include this file, and it is
 * part of a kernel's cache key, so the two cannot disagree. */
#ifndef DREF_BACKENDS_CPU_KERNELS_ABI_H
#define DREF_BACKENDS_CPU_KERNELS_ABI_H

#include <stdbool.h>
#include <stdint.h>

enum {
    DREF_ABI_MAX_TERMS = 4,
    /* The micro-kernel's left rows are this many elements apart. */
    DREF_ABI_LEFT_STRIDE = 528,
    /* The longest depth that a matvec is given at once. */
    DREF_ABI_MATVEC_DEPTH = 4096,
};

/* One thread's view of a launch. */
typedef struct dref_frame {
    const void *parameters; /* 8 bytes each, as in dref_number */
    void *const *tensors;
    double (*apply)(int op, double a, double b); /* the interpreter's own float functions */

    int64_t rows_ahead; /* joined maps take turns on this many rows, and can fetch the next */
    bool bypasses;      /* maps that can, store past the caches. The caller then fences */

    /* A subscript that is out of range is recorded here, and its function returns at once. */
    bool faulted;
    int site;
    int64_t value;
} dref_frame;

/* `lines` runs of `length` elements, each `stride` elements after the last. */
typedef struct dref_panel {
    void *data;
    int64_t stride;
    int64_t lines;
    int64_t length;
    int64_t skipped; /* if quantised: elements before each run. `stride` then counts blocks */
} dref_panel;

/* A panel, and where it starts in one matrix of a contraction. It is never empty. */
typedef struct dref_window {
    const int64_t *indices; /* of the statement's loops; only the batch's are set */
    int64_t first_line;
    int64_t first;
    dref_panel panel;
    int64_t term_stride; /* in `finish`: elements from one term's sums to the next's */
    int64_t tile_stride; /* in `right`: elements from one tile's worth of a line to the next */
    dref_panel ahead;    /* `left` may say, in bytes, what it expects to read for the next tile */
} dref_window;

typedef void dref_window_code(dref_frame *frame, dref_window *window);

/* One sum of a contraction: left[row, depth] times right[depth, column]. */
typedef struct dref_term_code {
    /* These fill the window's panel. Left lines are rows. Right lines are columns if the term runs
     * along its depth, and else steps of depth, which are written in whole tiles. `right` may
     * instead point the panel at a tensor. */
    dref_window_code *left;
    dref_window_code *right;

    /* Adds to one row of sums, which has room for whole vectors. */
    void (*matvec)(const dref_panel *right, const void *left, void *sums);

    /* Lays a right panel out in tiles of [depth][tile columns], `tile_stride` elements apart.
     * It is null where `right` writes tiles itself. */
    void (*pack)(const dref_panel *right, void *packed, int64_t tile_stride);
} dref_term_code;

/* One row of attention, part of the way through its keys. */
typedef struct dref_weighing {
    double top; /* the highest score so far, which the sums are relative to */
    double weights;
    void *totals; /* of weights times values, with room for whole vectors */
    int64_t columns;
} dref_weighing;

/* The code of one statement: `map`, or else the rest. */
typedef struct dref_stage_code {
    /* Does steps [first, last) of the parallel loops. The range is not empty. */
    void (*map)(dref_frame *frame, int64_t first, int64_t last);

    dref_term_code terms[DREF_ABI_MAX_TERMS];

    /* The micro-kernel. `sums` has at most a tile's lines, and room for whole tiles. As it goes, it
     * asks for the memory `ahead`, which need not exist. */
    void (*multiply)(const void *left, const void *packed, int64_t tile_stride, int64_t depth,
                     const dref_panel *sums, bool adds, const dref_panel *ahead);

    /* Works out the statement's value from a window of sums, and stores it. */
    dref_window_code *finish;

    /* Attention's first term gives sums, which `score` turns into scores where they lie. `weigh`
     * turns a row of those, at least one, into left values for the second term. Both arrays have
     * room for whole vectors. `join` adds the same row's sums over other keys. `average` makes a
     * row's totals ready for `finish`. */
    dref_window_code *score;
    void (*weigh)(dref_weighing *row, void *scores, int64_t keys, void *weights);
    void (*join)(dref_weighing *row, const dref_weighing *other);
    void (*average)(const dref_weighing *row);
} dref_stage_code;

#endif
