#include "backends/cpu/run_map.h"

#include "backends/extent.h"
#include "common/type.h"

enum {
    /* In the units of dref_statement_work. Less is not worth another thread's waking. */
    PART_WORK = 1 << 18,
    PARTS_PER_THREAD = 8,
    /* Parts of a long innermost loop start on whole vectors and cache lines. */
    STEP_UNIT = 64,
    TURN_SIZE = 16 << 10,
    /* An output of this size, with its inputs, has left the caches before anything reads it. */
    BYPASS_SIZE = 16 << 20,
    CACHE_LINE = 64,
    SQUARE_SIDE = 16, /* of a map that transposes, on the widest vectors */
};

typedef struct map_job {
    const dref_binding *binding;
    const dref_stage *stages;
    const dref_stage_code *code;
    int count;
    int64_t total; /* steps of one stage, or rows of several */
    int64_t unit;  /* steps that parts are made of, or rows that the stages take turns on */
    int64_t parts;
    bool bypasses;
} map_job;

static int64_t parts_worth(const map_job *job)
{
    double work = 0;
    for (int i = 0; i < job->count; i++)
        work += dref_statement_work(job->stages[i].statement, job->binding);
    return (int64_t)DREF_MIN_OF(work / PART_WORK + 1, (double)INT32_MAX);
}

static int64_t parts_wanted(const dref_cpu_launch *launch, const map_job *job)
{
    int chosen = launch->recipe->choices.thread_parts;
    int64_t worth = parts_worth(job);
    return DREF_MIN_OF(worth, (int64_t)launch->threads * (chosen ? chosen : PARTS_PER_THREAD));
}

/* ---- Stores past the caches ---- */

/* Rows that ended within a line would have it written both ways, which is slow. */
static bool should_bypass(const dref_cpu_launch *launch, const dref_stage *last)
{
    dref_store_path path = launch->recipe->choices.stores;
    const dref_type *type = &launch->binding->types[last->statement->target.tensor];
    if (path == DREF_STORES_CACHED ||
        (path == DREF_STORES_BY_SIZE && dref_type_bytes(type) < BYPASS_SIZE))
        return false;
    return type->rank < 2 ||
           dref_dtype_size(type->dtype, (size_t)type->shape[type->rank - 1]) % CACHE_LINE == 0;
}

/* Such stores keep no order, so they must land before another thread hears that a part is done. */
static void fence_stores(const map_job *job)
{
#ifdef __x86_64__
    if (job->bypasses)
        __builtin_ia32_sfence();
#else
    (void)job;
#endif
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
    thread->frame.bypasses = job->bypasses;
    job->code->map(&thread->frame, first, last);
    fence_stores(job);
}

static map_job cut_steps(const dref_cpu_launch *launch, const dref_stage *stage)
{
    int64_t steps = dref_nest_steps(stage->parallel, launch->binding, NULL);
    map_job job = {launch->binding, stage, .count = 1, .total = steps, .unit = 1};

    job.bypasses = should_bypass(launch, stage);
    job.parts = steps > 0;
    if (steps > 1 && launch->threads > 1) {
        int64_t wanted = parts_wanted(launch, &job);
        int64_t least_unit = stage->transposes ? SQUARE_SIDE : 1;
        job.parts = DREF_MIN_OF(wanted, DREF_MAX_OF(steps / least_unit, 1));
        job.unit = steps >= job.parts * STEP_UNIT ? STEP_UNIT : least_unit;
    }
    return job;
}

/* ---- Joined stages ----
 * Each part takes a few rows through all stages, while those rows are in the cache. */

/* As many as keep the widest of the task's rows in the first-level cache. */
static int64_t rows_in_turn(const map_job *job)
{
    const dref_binding *binding = job->binding;
    size_t widest = 1;
    for (int i = 0; i < binding->typed->tensor_count; i++) {
        const dref_type *type = &binding->types[i];
        if (type->rank > 0 && type->shape[0] > 0 && type->shape[0] == job->total)
            widest = DREF_MAX_OF(widest, dref_type_bytes(type) / (size_t)type->shape[0]);
    }
    return (int64_t)DREF_MAX_OF(TURN_SIZE / widest, 1);
}

static void take_turns(const map_job *job, int64_t first, int64_t last, dref_cpu_thread *thread)
{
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

static void do_rows(const void *context, int64_t part, dref_cpu_thread *thread)
{
    const map_job *job = context;
    int64_t first = dref_share_start(job->total, part, job->parts);
    int64_t last = dref_share_start(job->total, part + 1, job->parts);

    thread->frame.bypasses = job->bypasses;
    thread->frame.rows_ahead = job->unit;
    for (int64_t count; first < last && !thread->frame.faulted; first += count) {
        count = DREF_MIN_OF(job->unit, last - first);
        take_turns(job, first, first + count, thread);
    }
    fence_stores(job);
}

/* Empty rows may be vast in number. */
static bool has_steps(const map_job *job)
{
    bool found = false;
    for (int i = 0; i < job->count && !found; i++)
        found = dref_nest_steps(job->stages[i].parallel, job->binding, NULL) > 0;
    return found;
}

/* It has no parts if the rows are too few, and the stages had better run one by one. */
static map_job cut_rows(const dref_cpu_launch *launch, const dref_stage *stages, int count)
{
    map_job job = {launch->binding, stages, .count = count};
    if (count > 1 && has_steps(&job))
        job.total = dref_nest_steps((dref_nest){1, stages->parallel.loops}, launch->binding, NULL);
    if (job.total > launch->threads) {
        int64_t wanted = parts_wanted(launch, &job);
        job.parts = DREF_MIN_OF(wanted, job.total);
        job.unit = rows_in_turn(&job);
        job.bypasses = should_bypass(launch, &stages[count - 1]);
    }
    return job;
}

int64_t dref_cpu_map_parts(const dref_cpu_launch *launch, const dref_stage *stages, int count)
{
    int64_t most = cut_rows(launch, stages, count).parts;
    if (most > 0)
        return most;

    for (int i = 0; i < count; i++) {
        int64_t parts = cut_steps(launch, &stages[i]).parts;
        most = DREF_MAX_OF(most, parts);
    }
    return most;
}

dref_status dref_cpu_run_maps(const dref_cpu_launch *launch, const dref_stage *stages,
                              const dref_stage_code *code, int count, dref_error *err)
{
    map_job job = cut_rows(launch, stages, count);
    job.code = code;
    if (job.parts > 0)
        return dref_machine_run(launch, do_rows, &job, job.parts, err);

    for (int i = 0; i < count; i++) {
        job = cut_steps(launch, &stages[i]);
        job.code = &code[i];
        DREF_TRY(dref_machine_run(launch, do_steps, &job, job.parts, err));
    }
    return DREF_OK;
}
