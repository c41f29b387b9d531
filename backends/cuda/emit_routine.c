/* What every routine has: its one parameter, which gains a member whenever the body asks for a new
 * value, and the loop in which the grid covers any number of items. */
#include <string.h>

#include "backends/cuda/emit.h"
#include "backends/cuda/generate.h"

/* ---- Arguments ---- */

static bool is_same(const dref_cuda_argument *a, const dref_cuda_argument *b)
{
    return a->source == b->source && a->number == b->number && a->divides == b->divides &&
           (!a->expr || dref_expr_equal(a->expr, b->expr));
}

/* Addresses stay in the parameter, where the compiler knows that they are of global memory. */
static bool must_spill(dref_emitter *e, const char *type)
{
    const size_t spare_words = 8; /* the geometry's addresses, and a last divisor */
    size_t kept = ((size_t)e->schedule->task->tensor_count + spare_words) * sizeof(uint64_t);
    const dref_cuda_emitter *own = dref_cuda_emitter_of(e);
    return !strchr(type, '*') &&
           (own->spills_all || own->parameter_size + kept > DREF_CUDA_MAX_PARAMETER_SIZE);
}

/* Without a `name` it is called after its position. */
static dref_code emit_argument(dref_emitter *e, dref_cuda_argument wanted, const char *type,
                               const char *name)
{
    dref_cuda_emitter *own = dref_cuda_emitter_of(e);
    dref_bytes *list = &own->routine->arguments;
    const dref_cuda_argument *known = (const dref_cuda_argument *)list->data;
    size_t count = list->size / sizeof *known;

    size_t at = 0;
    while (at < count && !is_same(&known[at], &wanted))
        at++;

    type = wanted.divides ? "dref_divisor" : type;
    wanted.spilled = at < count ? known[at].spilled : must_spill(e, type);
    const char *prefix = wanted.divides ? "by_" : "";
    dref_code member =
        name ? dref_code_format("%s%s", prefix, name) : dref_code_format("%sp%zu", prefix, at);

    if (at == count) {
        dref_bytes_append(list, &wanted, sizeof wanted);
        dref_bytes_printf(&own->members[wanted.spilled], "    alignas(8) %s %s;\n", type,
                          member.text);
        *(wanted.spilled ? &own->routine->spilled_size : &own->parameter_size) +=
            dref_cuda_argument_size(&wanted);
    }
    return dref_code_format("a.%s%s", wanted.spilled ? "spilled->" : "", member.text);
}

dref_code dref_cuda_emit_tensor(dref_emitter *e, int tensor)
{
    const char *stored = dref_c_stored_type(e->schedule->task->tensors[tensor].dtype);
    return emit_argument(e, (dref_cuda_argument){DREF_CUDA_FROM_TENSOR, .number = (size_t)tensor},
                         dref_code_format("%s *", stored).text,
                         dref_code_format("t%d", tensor).text);
}

dref_code dref_cuda_emit_uniform(dref_emitter *e, const dref_expr *expr)
{
    return emit_argument(e, (dref_cuda_argument){DREF_CUDA_FROM_EXPR, .expr = expr},
                         dref_c_type(expr->dtype), NULL);
}

dref_code dref_cuda_emit_word(dref_emitter *e, const char *type, const char *name, size_t offset,
                              bool divides)
{
    return emit_argument(
        e, (dref_cuda_argument){DREF_CUDA_FROM_GEOMETRY, offset, .divides = divides}, type, name);
}

/* ---- Trips ---- */

void dref_cuda_open_trips(dref_emitter *e)
{
    dref_emit_line(e, "#pragma unroll 1");
    dref_emit_line(e, "for (i64 trip = blockIdx.x; trip < %s; trip += gridDim.x) {",
                   DREF_CUDA_COUNT(e, trips));
    dref_emit_line(e, "fault_note fault = {};");
}

void dref_cuda_close_trips(dref_emitter *e, const char *order, bool leaves)
{
    if (dref_cuda_emitter_of(e)->checks) {
        dref_code record = dref_code_format("%s", DREF_CUDA_WORD(e, "dref_cuda_fault *", fault));
        dref_emit_line(e, "if (fault.raised) {");
        dref_emit_line(e, "report_fault(%s, fault.site, fault.value, %s, %s);", record.text,
                       DREF_CUDA_COUNT(e, launch), order);
        if (leaves)
            dref_emit_line(e, "return;");
        dref_emit_line(e, "}");
    }
    dref_emit_line(e, "}");
}

/* ---- Indices ---- */

static dref_code extent_divisor(dref_emitter *e, dref_nest box, int position)
{
    return dref_cuda_emit_word(
        e, NULL, dref_code_format("extent%d", box.loops[position].index).text,
        offsetof(dref_cuda_geometry, extents) + position * sizeof(int64_t), true);
}

static dref_code bound_divisor(dref_emitter *e, dref_nest nest, int position)
{
    const dref_expr *bound = nest.loops[position].bound;
    return emit_argument(
        e, (dref_cuda_argument){DREF_CUDA_FROM_EXPR, .expr = bound, .divides = true}, NULL, NULL);
}

static void locate(dref_emitter *e, dref_nest nest, const char *step,
                   dref_code (*divisor)(dref_emitter *e, dref_nest nest, int position))
{
    if (nest.count == 0)
        return;

    dref_code rest = dref_emit_variable(e, "i64", "%s", step);
    for (int i = nest.count - 1; i > 0; i--)
        dref_emit_line(e, "i64 k%d = take_digit(%s, %s);", nest.loops[i].index, rest.text,
                       divisor(e, nest, i).text);
    dref_emit_line(e, "i64 k%d = %s;", nest.loops[0].index, rest.text);
    e->scope |= dref_nest_indices(nest);
}

void dref_cuda_locate_item(dref_emitter *e, const char *item)
{
    locate(e, dref_cuda_routine_of(e)->box, item, extent_divisor);
}

void dref_cuda_locate_step(dref_emitter *e, dref_nest nest, const char *step)
{
    locate(e, nest, step, bound_divisor);
}

dref_code dref_cuda_emit_within(dref_emitter *e, dref_nest nest, const char *condition)
{
    dref_code within = dref_emit_variable(e, "bool", "%s", condition);
    for (int i = 0; i < nest.count; i++) {
        const dref_loop *loop = &nest.loops[i];
        if (!dref_expr_is_uniform(loop->bound))
            dref_emit_line(e, "%s &= k%d < %s;", within.text, loop->index,
                           dref_emit_scalar(e, loop->bound).text);
    }
    return within;
}

/* ---- Routines ---- */

static void append_structure(dref_emitter *e, const char *name, dref_bytes *members)
{
    dref_bytes_printf(&e->functions, "\nstruct %s {\n%s};\n", name,
                      members->data ? members->data : "");
    e->functions.failed |= members->failed;
    dref_bytes_truncate(members, 0);
}

void dref_cuda_emit_routine(dref_emitter *e, int threads)
{
    dref_cuda_emitter *own = dref_cuda_emitter_of(e);
    const dref_cuda_routine *routine = own->routine;
    dref_code name = dref_code_format(DREF_CUDA_ROUTINE_NAME, routine->number);

    if (routine->spilled_size > 0) {
        dref_code spilled = dref_code_format("%s_spilled", name.text);
        append_structure(e, spilled.text, &own->members[true]);
        (void)DREF_CUDA_WORD(e, dref_code_format("const %s *", spilled.text).text, spilled);
    }
    append_structure(e, dref_code_format("%s_arguments", name.text).text, &own->members[false]);

    dref_code bounds = routine->resident_blocks
                           ? dref_code_format("%d, %d", threads, routine->resident_blocks)
                           : dref_code_format("%d", threads);
    dref_bytes_printf(
        &e->functions,
        "\nextern \"C\" __global__ void __launch_bounds__(%s) %s(const %s_arguments a)\n{\n",
        bounds.text, name.text, name.text);
    dref_bytes_append(&e->functions, e->body.data, e->body.size);
    dref_bytes_printf(&e->functions, "}\n");

    e->functions.failed |= e->body.failed || routine->arguments.failed || routine->packs.failed;
    dref_bytes_truncate(&e->body, 0);
    e->variable_count = 0;
    e->scope = 0;
    e->hoisted_count = 0;
    own->parameter_size = 0;
    own->checks = false;
    own->held_count = 0;
}
