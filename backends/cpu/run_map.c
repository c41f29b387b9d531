#include "backends/cpu/run_map.h"

#include "backends/extent.h"

enum {
    /* In the units of dref_statement_work. Less is not worth another thread's waking. */
    PART_WORK = 1 << 18,
    PARTS_PER_THREAD = 8,
    /* Parts of a long innermost loop start on whole vectors and cache lines. */
    STEP_UNIT = 64,
    /* The tiles of a map that transposes, and the fewest steps for which they pay. */
    TILE_LINES = 128,
    TILE_LENGTH = 16,
    LEAST_TILED = 1 << 14,
};

typedef struct map_job {
    const dref_binding *binding;
    const dref_stage *stages;
    const dref_stage_code *code;
    int count;
    int64_t total; /* steps of one stage, or rows of several */
    int64_t unit;
    int64_t parts;
} map_job;

static int64_t parts_worth(const map_job *job)
{
    double work = 0;
    for (int i = 0; i < job->count; i++)
        work += dref_statement_work(job->stages[i].statement, job->binding);
    return (int64_t)DREF_MIN_OF(work / PART_WORK + 1, (double)INT32_MAX);
}

/* ---- Transposing ----
 * The steps make a stack of matrices, each with a line for every step of the crossing loop. A band
 * is a few lines of one. It is done from left to right, so what one line brings into the cache is
 * still there for the next. */

typedef struct tiled_job {
    const dref_stage_code *code;
    int64_t lines;  /* of a matrix */
    int64_t length; /* of a line */
    int64_t bands_in_matrix;
    int64_t bands;
    int64_t parts;
} tiled_job;

static void do_band(const tiled_job *job, int64_t band, dref_frame *frame)
{
    int64_t top = band % job->bands_in_matrix * TILE_LINES;
    int64_t lines = DREF_MIN_OF(TILE_LINES, job->lines - top);
    int64_t corner = (band / job->bands_in_matrix * job->lines + top) * job->length;

    for (int64_t at = 0; at < job->length; at += TILE_LENGTH) {
        int64_t length = DREF_MIN_OF(TILE_LENGTH, job->length - at);
        for (int64_t line = 0; line < lines; line++) {
            int64_t first = corner + line * job->length + at;
            job->code->map(frame, first, first + length);
            if (frame->faulted)
                return;
        }
    }
}

static void do_bands(const void *context, int64_t part, dref_cpu_thread *thread)
{
    const tiled_job *job = context;
    int64_t last = dref_share_start(job->bands, part + 1, job->parts);
    for (int64_t band = dref_share_start(job->bands, part, job->parts);
         band < last && !thread->frame.faulted; band++)
        do_band(job, band, &thread->frame);
}

static dref_status run_tiled(const dref_cpu_launch *launch, const map_job *map, dref_error *err)
{
    const dref_loop *crossing = &map->stages->parallel.loops[map->stages->crossing];
    dref_nest line = {map->stages->parallel.count - map->stages->crossing - 1, crossing + 1};

    tiled_job job = {
        .code = map->code,
        .lines = dref_nest_steps((dref_nest){1, crossing}, map->binding, NULL),
        .length = dref_nest_steps(line, map->binding, NULL),
    };
    job.bands_in_matrix = dref_divide_up(job.lines, TILE_LINES);
    job.bands = map->total / job.length / job.lines * job.bands_in_matrix;
    job.parts = DREF_MIN_OF(map->parts, job.bands);
    return dref_machine_run(launch, do_bands, &job, job.parts, err);
}

/* ---- One stage ---- */

static void do_steps(const void *context, int64_t part, dref_cpu_thread *thread)
{
    const map_job *job = context;
    int64_t units = job->unit == 1 ? job->total : job->total / job->unit;
    int64_t first = dref_share_start(units, part, job->parts) * job->unit;
    int64_t last = part + 1 == job->parts
                       ? job->total
                       : dref_share_start(units, part + 1, job->parts) * job->unit;
    job->code->map(&thread->frame, first, last);
}

static dref_status run_alone(const dref_cpu_launch *launch, const dref_stage *stage,
                             const dref_stage_code *code, dref_error *err)
{
    int64_t steps = dref_nest_steps(stage->parallel, launch->binding, NULL);
    map_job job = {launch->binding, stage, code, .count = 1, .total = steps, .unit = 1};
    int64_t most = (int64_t)launch->machine->thread_count * PARTS_PER_THREAD;

    job.parts = steps > 0;
    if (steps > 1 && launch->machine->thread_count > 1) {
        int64_t worth = parts_worth(&job);
        job.parts = DREF_MIN_OF(DREF_MIN_OF(worth, most), steps);
        job.unit = steps >= job.parts * STEP_UNIT ? STEP_UNIT : 1;
    }
    if (stage->crossing >= 0 && steps >= LEAST_TILED && steps < INT64_MAX)
        return run_tiled(launch, &job, err);
    return dref_machine_run(launch, do_steps, &job, job.parts, err);
}

/* ---- Joined stages ----
 * Each part takes a few rows through all stages, while those rows are in the cache. */

static void do_rows(const void *context, int64_t part, dref_cpu_thread *thread)
{
    const map_job *job = context;
    int64_t first = dref_share_start(job->total, part, job->parts);
    int64_t last = dref_share_start(job->total, part + 1, job->parts);

    for (int i = 0; i < job->count && !thread->frame.faulted; i++) {
        dref_nest parallel = job->stages[i].parallel;
        dref_nest row = {parallel.count - 1, parallel.loops + 1};
        int64_t steps = dref_nest_steps(row, job->binding, NULL);

        int64_t end;
        if (__builtin_mul_overflow(last, steps, &end))
            end = INT64_MAX;
        if (steps > 0 && first <= (end - 1) / steps)
            job->code[i].map(&thread->frame, first * steps, end);
    }
}

dref_status dref_cpu_run_maps(const dref_cpu_launch *launch, const dref_stage *stages,
                              const dref_stage_code *code, int count, dref_error *err)
{
    int64_t rows = 0;
    if (count > 1)
        rows = dref_nest_steps((dref_nest){1, stages->parallel.loops}, launch->binding, NULL);

    if (rows > launch->machine->thread_count) {
        map_job job = {launch->binding, stages, code, count, .total = rows};
        int64_t worth = parts_worth(&job);
        job.parts = DREF_MIN_OF(worth, rows);
        return dref_machine_run(launch, do_rows, &job, job.parts, err);
    }

    for (int i = 0; i < count; i++)
        DREF_TRY(run_alone(launch, &stages[i], &code[i], err));
    return DREF_OK;
}
