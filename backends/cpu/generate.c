/* A kernel's source is the fixed text that it needs, the functions of its stages, and their table.
 * Fixed text that serves several types is repeated for each, under other macros. */
#include "backends/cpu/generate.h"

#include <assert.h>

#include "backends/cpu/emit.h"
#include "common/memory.h"
#include "common/type.h"

enum {
    /* In a task of this much C, inlining every exp would take the compiler many seconds. */
    LARGE_TEXT = 32 << 10,
    MAX_SOURCE = 512 << 10,
};

static const char half_text[] = {
#include "common/half.h.inc"
};
static const char abi_text[] = {
#include "backends/cpu/kernels/abi.h.inc"
};
static const char scalar_text[] = {
#include "backends/cpu/kernels/scalar.h.inc"
};
static const char operations_text[] = {
#include "backends/kernels/operations.h.inc"
};
static const char memory_text[] = {
#include "backends/cpu/kernels/memory.h.inc"
};
static const char vector_text[] = {
#include "backends/cpu/kernels/vector.h.inc"
};
static const char narrow_text[] = {
#include "backends/cpu/kernels/narrow.h.inc"
};
static const char maths_text[] = {
#include "backends/cpu/kernels/maths.h.inc"
};
static const char quantised_text[] = {
#include "backends/cpu/kernels/quantised.h.inc"
};
static const char tile_text[] = {
#include "backends/cpu/kernels/tile.h.inc"
};
static const char weigh_text[] = {
#include "backends/cpu/kernels/weigh.h.inc"
};
static const char panel_text[] = {
#include "backends/cpu/kernels/panel.h.inc"
};

#define APPEND_TEXT(source, text) dref_bytes_append(source, text, sizeof(text))

dref_dtype dref_term_panel_dtype(const dref_schedule *schedule, const dref_dot *term)
{
    assert(term->right);
    return term->in_place ? schedule->task->tensors[term->right->load->tensor].dtype
                          : term->right->dtype;
}

/* The sums of a stage that is no map, as one contraction. */
static dref_contraction sums_of(const dref_stage *stage)
{
    const dref_attention *attention = stage->attention;
    if (!attention)
        return *stage->contraction;
    return (dref_contraction){attention->dtype, .rows = attention->rows, .term_count = 2,
                              .terms = {attention->scores, attention->mean}};
}

/* ---- Fixed text ---- */

static void define(dref_bytes *source, const char *macro, const char *value)
{
    dref_bytes_printf(source, "#undef %s\n#define %s %s\n", macro, macro, value);
}

static void define_number(dref_bytes *source, const char *macro, int value)
{
    define(source, macro, dref_code_format("%d", value).text);
}

/* A bit for each dtype that contractions in `dtype` read their right panels in. */
static uint32_t panel_dtypes(const dref_schedule *schedule, dref_dtype dtype)
{
    uint32_t dtypes = 0;
    for (int i = 0; i < schedule->task->statement_count; i++) {
        if (!schedule->stages[i].contraction && !schedule->stages[i].attention)
            continue;

        dref_contraction sums = sums_of(&schedule->stages[i]);
        for (int term = 0; sums.dtype == dtype && term < sums.term_count; term++)
            dtypes |= 1U << dref_term_panel_dtype(schedule, &sums.terms[term]);
    }
    return dtypes;
}

static void append_contraction_text(dref_bytes *source, dref_dtype dtype, uint32_t panels)
{
    APPEND_TEXT(source, tile_text);
    for (dref_dtype stored = DREF_F16; stored <= DREF_Q4; stored++) {
        if (panels & 1U << stored) {
            define_number(source, "QUANTISED", dref_dtype_is(stored, DREF_CLASS_QUANTISED));
            define(source, "STORED", dref_c_type(stored));
            define(source, "READ", stored == dtype ? "LOAD" : "LOAD_HALVES");
            APPEND_TEXT(source, panel_text);
        }
    }
}

static bool is_quantised(const dref_typed_task *task)
{
    for (int i = 0; i < task->tensor_count; i++) {
        if (dref_dtype_is(task->tensors[i].dtype, DREF_CLASS_QUANTISED))
            return true;
    }
    return false;
}

static bool attends_in(const dref_schedule *schedule, dref_dtype dtype)
{
    for (int i = 0; i < schedule->task->statement_count; i++) {
        if (schedule->stages[i].attention && schedule->stages[i].attention->dtype == dtype)
            return true;
    }
    return false;
}

static void append_vector_text(dref_bytes *source, const dref_schedule *schedule,
                               const dref_cpu_target *target, dref_dtype dtype)
{
    define(source, "T", dref_c_type(dtype));
    define(source, "BITS", dtype == DREF_F32 ? "i32" : "i64");
    define_number(source, "LANES", target->vector_size / (int)dref_dtype_block_size(dtype));
    define_number(source, "IS_FLOAT", dtype != DREF_I64);
    APPEND_TEXT(source, vector_text);

    if (dtype == DREF_F32) {
        APPEND_TEXT(source, narrow_text);
        APPEND_TEXT(source, maths_text);
        if (is_quantised(schedule->task))
            APPEND_TEXT(source, quantised_text);
    }
    uint32_t panels = panel_dtypes(schedule, dtype);
    if (panels)
        append_contraction_text(source, dtype, panels);
    if (attends_in(schedule, dtype))
        APPEND_TEXT(source, weigh_text);
}

static void append_fixed_text(dref_bytes *source, const dref_emitter *e,
                              const dref_cpu_recipe *recipe, uint32_t vector_dtypes)
{
    const dref_cpu_target *target = recipe->target;
    define_number(source, "VECTOR_SIZE", target->vector_size);
    define_number(source, "TILE_ROWS", recipe->choices.tile_rows);
    define_number(source, "TILE_VECTORS", recipe->choices.tile_vectors);
    define_number(source, "STREAMS", recipe->choices.streams);
    define(source, "FUNCTION",
           e->functions.size < LARGE_TEXT ? "INLINE" : "static __attribute__((noinline))");
    APPEND_TEXT(source, half_text);
    APPEND_TEXT(source, abi_text);
    APPEND_TEXT(source, scalar_text);
    APPEND_TEXT(source, operations_text);
    APPEND_TEXT(source, memory_text);

    for (dref_dtype dtype = DREF_F32; dtype <= DREF_I64; dtype++) {
        if (vector_dtypes & 1U << dtype)
            append_vector_text(source, e->schedule, target, dtype);
    }
}

/* ---- The table ---- */

/* Without loops over rows there is one row, so the tiles are left out, and cost no compile time. */
static void append_contraction_entry(dref_bytes *source, const dref_schedule *schedule, int stage)
{
    dref_contraction sums = sums_of(&schedule->stages[stage]);
    const char *type = dref_vector_type(sums.dtype);
    bool tiled = sums.rows.count > 0;

    dref_bytes_printf(source, "    {\n");
    for (int i = 0; i < sums.term_count; i++) {
        const dref_dot *term = &sums.terms[i];
        const char *stored = dref_c_type(dref_term_panel_dtype(schedule, term));
        const char *form = term->along_depth ? "depth" : "columns";
        dref_code left =
            term->left ? dref_code_format("stage%d_left%d", stage, i) : (dref_code){"0"};

        dref_bytes_printf(source, "        .terms[%d] = {%s, stage%d_right%d, ", i, left.text,
                          stage, i);
        dref_bytes_printf(source, "%s_%s_matvec_%s", type, stored, form);
        if (tiled && (term->in_place || term->along_depth))
            dref_bytes_printf(source, ", %s_%s_pack_%s", type, stored, form);
        dref_bytes_printf(source, "},\n");
    }
    if (tiled)
        dref_bytes_printf(source, "        .multiply = %s_multiply_tiles,\n", type);
    if (schedule->stages[stage].attention)
        dref_bytes_printf(source,
                          "        .score = stage%d_score, .weigh = %s_weigh, .join = %s_join,\n"
                          "        .average = %s_average,\n",
                          stage, type, type, type);
    dref_bytes_printf(source, "        .finish = stage%d_finish,\n    },\n", stage);
}

static void append_table(dref_bytes *source, const dref_schedule *schedule)
{
    dref_bytes_printf(source, "\nconst dref_stage_code " DREF_CPU_ENTRY "[] = {\n");
    for (int i = 0; i < schedule->task->statement_count; i++) {
        if (schedule->stages[i].contraction || schedule->stages[i].attention)
            append_contraction_entry(source, schedule, i);
        else
            dref_bytes_printf(source, "    {.map = stage%d_map},\n", i);
    }
    dref_bytes_printf(source, "    {0},\n};\n");
}

static dref_status generate(dref_emitter *e, const dref_cpu_recipe *recipe, dref_bytes *source,
                            dref_vector_use *out_uses)
{
    dref_vector_use *use = &dref_cpu_emitter_of(e)->use;
    uint32_t vector_dtypes = is_quantised(e->schedule->task) ? 1U << DREF_F32 : 0;
    for (int i = 0; i < e->schedule->task->statement_count; i++) {
        *use = (dref_vector_use){0};
        dref_emit_stage(e, i);
        vector_dtypes |= use->dtypes;
        if (out_uses)
            out_uses[i] = *use;
    }
    if (dref_emitter_is_full(e))
        return e->functions.failed ? DREF_OUT_OF_MEMORY : DREF_LIMIT_EXCEEDED;

    append_fixed_text(source, e, recipe, vector_dtypes);
    dref_bytes_append(source, e->functions.data, e->functions.size);
    append_table(source, e->schedule);
    return source->failed ? DREF_OUT_OF_MEMORY : DREF_OK;
}

dref_status dref_cpu_generate(const dref_cpu_recipe *recipe, dref_bytes *source,
                              dref_vector_use *out_uses, dref_error *err)
{
    const dref_schedule *schedule = &recipe->schedule;
    dref_cpu_emitter e = {
        .base = {dref_cpu_translate, MAX_SOURCE, schedule},
        .uses_parameter = dref_calloc((size_t)schedule->task->parameter_count, sizeof(bool)),
        .fetched = dref_calloc((size_t)schedule->task->tensor_count, sizeof(bool)),
        .uses_tensor = dref_calloc((size_t)schedule->task->tensor_count, sizeof(bool)),
    };
    dref_status status = e.uses_parameter && e.uses_tensor && e.fetched
                             ? generate(&e.base, recipe, source, out_uses)
                             : DREF_OUT_OF_MEMORY;

    dref_dealloc(e.uses_parameter);
    dref_dealloc(e.uses_tensor);
    dref_dealloc(e.fetched);
    dref_bytes_fini(&e.base.body);
    dref_bytes_fini(&e.base.functions);

    if (status == DREF_LIMIT_EXCEEDED)
        return dref_fail(err, status, "its C source would exceed %d bytes", MAX_SOURCE);
    return status == DREF_OK ? DREF_OK : dref_fail(err, status, "generating a kernel");
}
