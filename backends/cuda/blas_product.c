/* The statement's value names the tensors. Each loop then has a stride in each of them, and the
 * strides alone decide what the loop is. So a batch that only the left factor has joins the rows,
 * and a result that is stored transposed swaps the factors. */
#include "backends/cuda/blas_product.h"

#include <math.h>

#include "backends/access.h"
#include "backends/extent.h"
#include "task/number.h"

enum {
    LEFT = DREF_PRODUCT_LEFT,
    RIGHT = DREF_PRODUCT_RIGHT,
    RESULT = DREF_PRODUCT_RESULT,
    ADDEND = DREF_PRODUCT_ADDEND,
    BIAS = DREF_PRODUCT_BIAS,
    PARTS = DREF_PRODUCT_PARTS,
};

enum {
    LEAST_WORK = 1 << 20, /* multiplications in a call; below it, a plain launch costs less */
    MAX_BATCH = 65535,    /* a grid's limit, which some of the library's kernels inherit */
};

typedef struct reading {
    const dref_binding *binding;
    const dref_access *accesses[PARTS]; /* NULL for a part that is not there */
    const dref_contraction *sums;       /* or NULL; the result is the bare sum of its `term` */
    int term;
    dref_blas_product *product;
} reading;

/* Loops that have not been given their place yet. None has a single step. */
typedef struct axes {
    int count;
    dref_blas_product_axis items[DREF_MAX_LOOP_DEPTH];
} axes;

/* ---- The form of the value ---- */

/* Passes over casts to `storage` that leave the compute dtype as it is. */
static const dref_expr *uncast(const dref_expr *expr, dref_dtype storage)
{
    while (expr->op == DREF_OP_CAST && expr->storage == storage &&
           expr->operands[0]->dtype == expr->dtype)
        expr = expr->operands[0];
    return expr;
}

static const dref_access *as_load(const dref_expr *expr)
{
    expr = uncast(expr, expr->dtype);
    return expr->op == DREF_OP_LOAD ? expr->load : NULL;
}

static bool read_scaled_sum(reading *r, const dref_expr *expr, const dref_expr *sum)
{
    for (int side = 0; side < 2 && expr->op == DREF_OP_MULTIPLY; side++) {
        if (expr->operands[side] == sum && dref_expr_is_uniform(expr->operands[1 - side])) {
            r->product->scale = dref_binding_evaluate(r->binding, expr->operands[1 - side]).real;
            /* A BLAS reads no factor when the scale is zero, and so would lose their NaNs. */
            return r->product->scale != 0 && isfinite(r->product->scale);
        }
    }
    return expr == sum;
}

/* Of the loads that are added, one of a vector is the bias. */
static bool read_summands(reading *r, const dref_expr *expr, const dref_expr *sum)
{
    if (expr->op == DREF_OP_ADD)
        return read_summands(r, expr->operands[0], sum) && read_summands(r, expr->operands[1], sum);
    if (expr->reduces)
        return read_scaled_sum(r, expr, sum);

    const dref_access *load = as_load(expr);
    int part = load && load->rank == 1 ? BIAS : ADDEND;
    if (!load || r->accesses[part])
        return false;

    r->accesses[part] = load;
    return true;
}

static dref_dtype dtype_of(const reading *r, int part)
{
    return r->binding->types[r->accesses[part]->tensor].dtype;
}

static bool read_statement(reading *r, const dref_statement *statement, const dref_expr *sum)
{
    r->accesses[RESULT] = &statement->target;
    r->accesses[ADDEND] = statement->adds ? &statement->target : NULL;
    dref_dtype result = dtype_of(r, RESULT);
    if (!read_summands(r, statement->adds ? statement->value : uncast(statement->value, result),
                       sum))
        return false;

    for (int part = ADDEND; part <= BIAS; part++) {
        if (r->accesses[part] && dtype_of(r, part) != result)
            return false;
    }
    r->product->result_dtype = result;
    return result == r->product->factor_dtype || result == sum->dtype;
}

/* ---- Strides ---- */

static int64_t steps_of(const reading *r, const dref_loop *loop)
{
    return dref_nest_steps((dref_nest){1, loop}, r->binding, NULL);
}

static bool is_strided(const dref_binding *binding, const dref_access *access)
{
    for (int axis = 0; axis < access->rank; axis++) {
        const dref_expr *subscript = access->subscripts[axis];
        if (binding->checked[access->first_site + axis] || subscript->reads || subscript->reduces ||
            !dref_expr_is_affine(subscript, UINT32_MAX))
            return false;
    }
    return true;
}

static int64_t offset_among_sums(const reading *r, const int64_t *indices)
{
    const dref_nest nests[] = {r->sums->batch, r->sums->rows, r->sums->columns};
    int64_t offset = r->term;
    for (size_t n = 0; n < DREF_COUNT(nests); n++) {
        for (int i = 0; i < nests[n].count; i++)
            offset = offset * steps_of(r, &nests[n].loops[i]) + indices[nests[n].loops[i].index];
    }
    return offset;
}

/* The step at `indices` is one that the statement takes, so every subscript is in range. */
static int64_t offset_at(const reading *r, int part, const int64_t *indices)
{
    if (part == RESULT && r->sums)
        return offset_among_sums(r, indices);

    const dref_access *access = r->accesses[part];
    dref_point point = {.parameters = r->binding->parameters, .indices = indices};
    int64_t offset = 0;
    for (int axis = 0; access && axis < access->rank; axis++) {
        offset = offset * r->binding->types[access->tensor].shape[axis] +
                 dref_expr_evaluate(access->subscripts[axis], &point).integer;
    }
    return offset;
}

static bool read_starts(reading *r)
{
    const int64_t origin[DREF_MAX_LOOP_DEPTH] = {0};
    for (int part = 0; part < PARTS; part++) {
        if (r->accesses[part] && !is_strided(r->binding, r->accesses[part]))
            return false;

        int otherwise = part == RESULT ? DREF_PRODUCT_SUMS : DREF_PRODUCT_NONE;
        r->product->tensors[part] = r->accesses[part] ? r->accesses[part]->tensor : otherwise;
        r->product->starts[part] = offset_at(r, part, origin);
    }
    return true;
}

static bool read_axes(const reading *r, dref_nest nest, axes *out_axes)
{
    out_axes->count = 0;
    for (int i = 0; i < nest.count; i++) {
        int64_t size = steps_of(r, &nest.loops[i]);
        if (size == 1)
            continue;

        int64_t indices[DREF_MAX_LOOP_DEPTH] = {0};
        indices[nest.loops[i].index] = 1;
        dref_blas_product_axis *axis = &out_axes->items[out_axes->count++];
        axis->size = size;
        for (int part = 0; part < PARTS; part++) {
            axis->strides[part] = offset_at(r, part, indices) - r->product->starts[part];
            if (axis->strides[part] < 0)
                return false;
        }
    }
    return true;
}

/* ---- Giving each loop its place ---- */

static dref_blas_product_axis remove_axis(axes *from, int number)
{
    dref_blas_product_axis removed = from->items[number];
    from->items[number] = from->items[--from->count];
    return removed;
}

/* True if a step of `outer` goes on just where all the steps of `inner` end. */
static bool continues(const dref_blas_product_axis *outer, const dref_blas_product_axis *inner)
{
    for (int part = 0; part < PARTS; part++) {
        if (outer->strides[part] != inner->strides[part] * inner->size)
            return false;
    }
    return true;
}

/* Takes the loop that moves least in `moving` among those that leave `fixed` alone, and all that
 * continue it. If there is none, the axis has one step. */
static dref_blas_product_axis take_axis(axes *from, int moving, int fixed)
{
    int least = -1;
    for (int i = 0; i < from->count; i++) {
        const int64_t *strides = from->items[i].strides;
        if ((fixed == PARTS || strides[fixed] == 0) &&
            (least < 0 || strides[moving] < from->items[least].strides[moving]))
            least = i;
    }
    if (least < 0)
        return (dref_blas_product_axis){.size = 1};

    dref_blas_product_axis axis = remove_axis(from, least);
    for (int i = 0; i < from->count; i++) {
        if (continues(&from->items[i], &axis)) {
            axis.size *= remove_axis(from, i).size;
            i = -1;
        }
    }
    return axis;
}

static void swap_axes(dref_blas_product_axis *a, dref_blas_product_axis *b)
{
    dref_blas_product_axis first = *a;
    *a = *b;
    *b = first;
}

static bool place_loops(reading *r, dref_nest outer, dref_nest inner)
{
    dref_blas_product *product = r->product;
    axes depth;
    axes rest;
    if (!read_starts(r) || !read_axes(r, inner, &depth) || !read_axes(r, outer, &rest))
        return false;

    product->depth = take_axis(&depth, LEFT, PARTS);
    product->columns = take_axis(&rest, RESULT, LEFT);
    product->rows = take_axis(&rest, RESULT, RIGHT);
    product->batch = take_axis(&rest, RESULT, BIAS);
    product->calls = take_axis(&rest, RESULT, PARTS);
    if (product->calls.size > product->batch.size && product->calls.strides[BIAS] == 0)
        swap_axes(&product->batch, &product->calls);
    return depth.count == 0 && rest.count == 0;
}

/* ---- What a library accepts ---- */

/* Contiguous along `inner`, with the steps of `outer` clear of one another. */
static bool lies_along(const dref_blas_product_axis *inner, const dref_blas_product_axis *outer,
                       int part)
{
    return inner->strides[part] == 1 && outer->strides[part] >= inner->size &&
           outer->strides[part] <= INT32_MAX && outer->size <= INT32_MAX;
}

static bool is_matrix(const dref_blas_product_axis *a, const dref_blas_product_axis *b, int part)
{
    return lies_along(a, b, part) || lies_along(b, a, part);
}

/* An axis of one step has no strides, so a product with a vector is refused here. */
static bool suits_library(const dref_blas_product *p)
{
    double work = (double)p->rows.size * (double)p->columns.size * (double)p->depth.size;
    bool bias_suits = p->columns.strides[BIAS] == 1 && p->rows.strides[BIAS] == 0;
    return work * (double)p->batch.size >= LEAST_WORK && p->batch.size <= MAX_BATCH &&
           is_matrix(&p->rows, &p->depth, LEFT) && is_matrix(&p->depth, &p->columns, RIGHT) &&
           lies_along(&p->columns, &p->rows, RESULT) &&
           (p->tensors[ADDEND] == DREF_PRODUCT_NONE || lies_along(&p->columns, &p->rows, ADDEND)) &&
           (p->tensors[BIAS] == DREF_PRODUCT_NONE || bias_suits);
}

/* Also keeps every product of sizes far from overflow. */
static bool is_large(dref_nest outer, dref_nest inner, const dref_binding *binding)
{
    double work = (double)dref_nest_steps(outer, binding, NULL) *
                  (double)dref_nest_steps(inner, binding, NULL);
    return work >= LEAST_WORK && work < 0x1p60;
}

static bool read_factors(reading *r, const dref_stage *stage, const dref_dot *term)
{
    *r->product = (dref_blas_product){.scale = 1};
    r->accesses[LEFT] = as_load(term->left);
    r->accesses[RIGHT] = as_load(term->right);
    if (!r->accesses[LEFT] || !r->accesses[RIGHT] || dtype_of(r, LEFT) != dtype_of(r, RIGHT))
        return false;

    r->product->factor_dtype = dtype_of(r, LEFT);
    return dref_nest_is_uniform(dref_statement_nest(stage->statement)) &&
           dref_nest_is_uniform(term->depth) &&
           is_large(dref_statement_nest(stage->statement), term->depth, r->binding);
}

bool dref_blas_product_find(const dref_stage *stage, const dref_binding *binding,
                            dref_blas_product *out_product)
{
    if (!stage->contraction || stage->contraction->term_count != 1)
        return false;

    const dref_dot *term = &stage->contraction->terms[0];
    reading r = {.binding = binding, .product = out_product};
    if (!read_factors(&r, stage, term) || !read_statement(&r, stage->statement, term->sum) ||
        !place_loops(&r, dref_statement_nest(stage->statement), term->depth))
        return false;

    if (out_product->rows.strides[RESULT] == 1) {
        const dref_access *left = r.accesses[LEFT];
        r.accesses[LEFT] = r.accesses[RIGHT];
        r.accesses[RIGHT] = left;
        if (!place_loops(&r, dref_statement_nest(stage->statement), term->depth))
            return false;
    }
    return suits_library(out_product);
}

bool dref_blas_product_find_term(const dref_stage *stage, int term, const dref_binding *binding,
                                 dref_blas_product *out_product)
{
    const dref_dot *dot = &stage->contraction->terms[term];
    reading r = {
        .binding = binding, .sums = stage->contraction, .term = term, .product = out_product};
    if (!read_factors(&r, stage, dot))
        return false;

    out_product->result_dtype = stage->contraction->dtype;
    return place_loops(&r, dref_statement_nest(stage->statement), dot->depth) &&
           suits_library(out_product);
}
