/* The columns are the statement's innermost loop. A sum is a term if its factors fall into some
 * that use the column and some that do not. The outer loops that no right factor uses are then the
 * rows, and the others are the batch. A factor may be any expression, so a convolution's padded
 * window and a scaled input are found as a plain matrix is.
 *
 * Attention is two such products: one within the score, whose columns are the keys, and the mean.
 */
#include "backends/contraction.h"

#include "backends/access.h"
#include "common/type.h"

typedef struct search {
    dref_schedule *schedule;
    const dref_statement *statement;
    int column;
    dref_contraction found;
    dref_attention *attention;
    const dref_expr *bounds[DREF_MAX_LOOP_DEPTH]; /* of the indices around a score */
    bool out_of_memory;
} search;

static void *allocate(search *s, size_t count, size_t size)
{
    void *memory = dref_arena_alloc(&s->schedule->arena, count, size);
    s->out_of_memory |= !memory;
    return memory;
}

/* ---- Terms ---- */

/* `a` times or over `b`. NULL is an empty product, which only a multiplication takes. */
static const dref_expr *join(search *s, dref_op op, const dref_expr *a, const dref_expr *b)
{
    dref_expr *product = a && b ? allocate(s, 1, sizeof *product) : NULL;
    if (!product)
        return a ? a : b;

    *product = (dref_expr){.op = op,
                           .dtype = b->dtype,
                           .indices = a->indices | b->indices,
                           .reads = a->reads || b->reads,
                           .reduces = a->reduces || b->reduces,
                           .height = DREF_MAX_OF(a->height, b->height) + 1,
                           .operand_count = 2,
                           .operands = {a, b}};
    return product;
}

static const dref_expr *one_of(dref_dtype dtype)
{
    static const dref_expr narrow = {DREF_OP_CONSTANT, DREF_F32, .constant = {.real = 1}};
    static const dref_expr wide = {DREF_OP_CONSTANT, DREF_F64, .constant = {.real = 1}};
    return dtype == DREF_F32 ? &narrow : &wide;
}

/* The products of the factors that do not use the column, and of those that do. */
typedef struct factors {
    const dref_expr *left;
    const dref_expr *right;
} factors;

/* They are grouped as `expr` is, and so no higher. A divisor goes to the left if it can. */
static factors factors_of(search *s, const dref_expr *expr, uint32_t depth)
{
    if (!dref_expr_uses(expr, s->column))
        return (factors){.left = expr};

    if (expr->op == DREF_OP_MULTIPLY) {
        factors a = factors_of(s, expr->operands[0], depth);
        factors b = factors_of(s, expr->operands[1], depth);
        return (factors){join(s, expr->op, a.left, b.left), join(s, expr->op, a.right, b.right)};
    }
    if (expr->op == DREF_OP_DIVIDE && !dref_expr_uses(expr->operands[1], s->column)) {
        factors a = factors_of(s, expr->operands[0], depth);
        if (a.left && (a.left->indices & depth))
            return (factors){join(s, expr->op, a.left, expr->operands[1]), a.right};
    }
    return (factors){.right = expr};
}

/* The host must be able to count the steps, and they must be the same for every column. */
static bool is_countable(const search *s, dref_nest depth)
{
    for (int i = 0; i < depth.count; i++) {
        const dref_expr *bound = depth.loops[i].bound;
        if (bound->reads || bound->reduces || dref_expr_uses(bound, s->column) ||
            (depth.count > 1 && !dref_expr_is_uniform(bound)))
            return false;
    }
    return true;
}

static bool lies_in_place(const search *s, const dref_dot *term)
{
    if (term->right->op != DREF_OP_LOAD || term->depth.count > 1)
        return false;

    const dref_access *load = term->right->load;
    int step = term->depth.loops[0].index;
    uint32_t moving = dref_index_bit(step) | dref_index_bit(s->column);
    for (int axis = 0; axis < load->rank; axis++) {
        const dref_expr *subscript = load->subscripts[axis];
        if ((subscript->indices & moving) && (s->schedule->checked[load->first_site + axis] ||
                                              !dref_expr_is_affine(subscript, moving)))
            return false;
    }

    dref_dtype stored = s->schedule->task->tensors[load->tensor].dtype;
    return dref_access_is_contiguous(load, term->along_depth ? step : s->column) &&
           (!dref_dtype_is(stored, DREF_CLASS_QUANTISED) ||
            load->subscripts[load->rank - 1]->op == DREF_OP_INDEX);
}

/* How many more of the right factor's loads are contiguous in the depth than in the columns.
 * Those that move with both count first: any other is read once for a whole line. */
static int lead_of_depth(const search *s, const dref_dot *term)
{
    int step = term->depth.loops[term->depth.count - 1].index;
    int lead = dref_expr_crossing_loads(term->right, step, s->column) -
               dref_expr_crossing_loads(term->right, s->column, step);
    if (lead != 0)
        return lead;
    return dref_expr_contiguous_loads(term->right, step) -
           dref_expr_contiguous_loads(term->right, s->column);
}

static void consider_sum(search *s, const dref_expr *sum)
{
    dref_contraction *found = &s->found;
    for (int i = 0; i < found->term_count; i++) {
        if (found->terms[i].sum == sum)
            return;
    }

    dref_dot term = {.sum = sum, .depth = dref_reduce_nest(sum->reduce)};
    if (sum->reduce->reducer != DREF_REDUCER_SUM || found->term_count == DREF_MAX_TERMS ||
        (sum->dtype != DREF_F32 && sum->dtype != DREF_F64) ||
        (found->term_count > 0 && sum->dtype != found->dtype) || !is_countable(s, term.depth) ||
        dref_expr_reads(sum, s->statement->target.tensor))
        return;

    uint32_t depth = dref_nest_indices(term.depth);
    factors split = factors_of(s, sum->reduce->body, depth);
    term.left = split.left;
    term.right = split.right;
    if (!term.right || !(term.right->indices & depth))
        return;

    int lead = lead_of_depth(s, &term);
    term.along_depth = lead > 0;

    /* A sum down the columns of a matrix reads memory in order only as a product with ones. */
    if (!term.left && lead < 0)
        term.left = one_of(sum->dtype);
    else if (!term.left || !(term.left->indices & depth))
        return;

    term.in_place = lies_in_place(s, &term);
    found->dtype = sum->dtype;
    found->terms[found->term_count++] = term;
}

/* Only a reduction that every step evaluates can be worked out ahead. */
static void find_reductions(search *s, const dref_expr *expr,
                            void (*consider)(search *s, const dref_expr *reduction))
{
    if (expr->op == DREF_OP_REDUCE) {
        consider(s, expr);
        return;
    }

    int count = expr->op == DREF_OP_SELECT ? 1 : expr->operand_count;
    for (int i = 0; i < count && expr->reduces; i++)
        find_reductions(s, expr->operands[i], consider);
}

/* ---- Rows and batches ---- */

static bool has_matrix_loops(const dref_statement *statement)
{
    for (int i = 0; i < statement->loop_count; i++) {
        const dref_loop *loop = &statement->loops[i];
        if (!loop->independent || loop->bound->reduces ||
            (i < statement->loop_count - 1 && !dref_expr_is_uniform(loop->bound)))
            return false;
    }
    return statement->loop_count > 0;
}

/* The statement's outer loops that are among `indices`. */
static dref_nest gather_loops(search *s, uint32_t indices)
{
    dref_loop *loops = allocate(s, (size_t)s->column + 1, sizeof *loops);
    dref_nest nest = {.loops = loops};
    for (int i = 0; loops && i < s->column; i++) {
        if (indices & dref_index_bit(i))
            loops[nest.count++] = s->statement->loops[i];
    }
    return nest;
}

static void share_out_loops(search *s)
{
    dref_contraction *found = &s->found;
    found->columns = (dref_nest){1, &s->statement->loops[s->column]};

    uint32_t batch = 0;
    uint32_t sets_depth = 0;
    uint32_t sets_columns = found->columns.loops[0].bound->indices;
    for (int i = 0; i < found->term_count; i++) {
        batch |= found->terms[i].right->indices;
        sets_depth |= found->terms[i].depth.loops[0].bound->indices;
    }

    /* If both were ragged, a block's far corner might be in no row, and so never proved. */
    if (sets_columns & ~batch)
        batch |= sets_depth;
    if (sets_columns & ~batch)
        found->ragged = DREF_RAGGED_COLUMNS;
    else if (sets_depth & ~batch)
        found->ragged = DREF_RAGGED_DEPTH;

    found->batch = gather_loops(s, batch);
    found->rows = gather_loops(s, ~batch);
    found->transposes = found->rows.count > 0 && found->ragged != DREF_RAGGED_COLUMNS &&
                        dref_access_is_contiguous(&s->statement->target,
                                                  found->rows.loops[found->rows.count - 1].index) &&
                        !dref_access_is_contiguous(&s->statement->target, s->column);
}

/* ---- Attention ---- */

static bool is_whole_axis(const search *s, const dref_access *access, int axis)
{
    const dref_expr *subscript = access->subscripts[axis];
    const dref_expr *size = s->schedule->task->tensors[access->tensor].sizes[axis];
    return subscript->op == DREF_OP_INDEX && dref_expr_equal(s->bounds[subscript->index], size);
}

/* True if `expr` is in range at every step of its loops, whatever guards it. With `unchecks`, its
 * sites are then marked as needing no check. */
static bool is_plainly_in_range(search *s, const dref_expr *expr, bool unchecks)
{
    for (int i = 0; expr->op == DREF_OP_REDUCE && i < expr->reduce->loop_count; i++)
        s->bounds[expr->reduce->loops[i].index] = expr->reduce->loops[i].bound;

    for (int axis = 0; expr->op == DREF_OP_LOAD && axis < expr->load->rank; axis++) {
        if (!is_whole_axis(s, expr->load, axis))
            return false;
        if (unchecks)
            s->schedule->checked[expr->load->first_site + axis] = false;
    }

    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++) {
        if (!is_plainly_in_range(s, dref_expr_part(expr, i), unchecks))
            return false;
    }
    return true;
}

/* A mask is often a select around the product, which can be worked out ahead if it cannot fault. */
static void find_masked_sums(search *s, const dref_expr *expr)
{
    if (expr->op == DREF_OP_REDUCE && is_plainly_in_range(s, expr, false)) {
        is_plainly_in_range(s, expr, true);
        consider_sum(s, expr);
    }
    for (int i = 0; i < expr->operand_count && expr->reduces; i++)
        find_masked_sums(s, expr->operands[i]);
}

static const dref_expr *widened(search *s, const dref_expr *factor)
{
    dref_expr *cast = allocate(s, 1, sizeof *cast);
    if (!cast)
        return factor;

    *cast = (dref_expr){.op = DREF_OP_CAST,
                        .dtype = DREF_F64,
                        .indices = factor->indices,
                        .reads = factor->reads,
                        .reduces = factor->reduces,
                        .height = factor->height + 1,
                        .operand_count = 1,
                        .operands = {factor},
                        .storage = DREF_F64};
    return cast;
}

/* Gives the first product in the score whose columns are the keys, if its depth is uniform. */
static bool find_scores(search *s, const dref_reduce *mean, dref_dot *out_scores)
{
    const dref_expr *score = dref_reduce_score(mean);
    int key = dref_reduce_index(mean);
    search within = {.schedule = s->schedule, .statement = s->statement, .column = key};
    for (int i = 0; i <= s->column; i++)
        within.bounds[i] = s->statement->loops[i].bound;
    within.bounds[key] = mean->loops[0].bound;

    find_reductions(&within, score, consider_sum);
    if (within.found.term_count == 0)
        find_masked_sums(&within, score);
    s->out_of_memory |= within.out_of_memory;

    *out_scores = within.found.terms[0];
    if (within.found.term_count == 0 || !dref_nest_is_uniform(out_scores->depth))
        return false;

    /* An f64 scale or value makes the score f64, and the tiles with it. */
    if (within.found.dtype == DREF_F32 && score->dtype == DREF_F64) {
        out_scores->left = widened(s, out_scores->left);
        out_scores->right = widened(s, out_scores->right);
        out_scores->in_place = false;
    }
    return out_scores->right->dtype == score->dtype;
}

static void consider_mean(search *s, const dref_expr *mean)
{
    const dref_reduce *reduce = mean->reduce;
    const dref_loop *column = &s->statement->loops[s->column];
    if (s->attention || reduce->reducer != DREF_REDUCER_SOFTMAX_MEAN || reduce->loop_count > 1 ||
        !dref_expr_is_uniform(column->bound) || dref_expr_reads(mean, s->statement->target.tensor))
        return;

    dref_attention found = {
        .dtype = mean->dtype,
        .columns = {1, column},
        .keys = dref_reduce_nest(reduce),
        .score = dref_reduce_score(reduce),
        .mean = {.sum = mean,
                 .right = dref_reduce_value(reduce),
                 .depth = dref_reduce_nest(reduce)},
    };
    if (!is_countable(s, found.keys) || dref_expr_uses(found.score, s->column) ||
        !find_scores(s, reduce, &found.scores))
        return;

    found.mean.along_depth = lead_of_depth(s, &found.mean) > 0;
    found.mean.in_place = lies_in_place(s, &found.mean);

    uint32_t batch = found.scores.right->indices | found.mean.right->indices;
    found.batch = gather_loops(s, batch);
    found.rows = gather_loops(s, ~batch);
    found.ragged = (reduce->loops[0].bound->indices & ~batch) != 0;

    s->attention = allocate(s, 1, sizeof found);
    if (s->attention)
        *s->attention = found;
}

bool dref_contraction_find(dref_schedule *schedule, dref_stage *stage)
{
    const dref_statement *statement = stage->statement;
    if (!has_matrix_loops(statement))
        return true;

    search s = {.schedule = schedule, .statement = statement, .column = statement->loop_count - 1};
    find_reductions(&s, statement->value, consider_mean);
    stage->attention = s.attention;
    if (!s.attention)
        find_reductions(&s, statement->value, consider_sum);
    if (s.found.term_count == 0)
        return !s.out_of_memory;

    share_out_loops(&s);
    dref_contraction *kept = allocate(&s, 1, sizeof *kept);
    if (s.out_of_memory)
        return false;

    *kept = s.found;
    stage->contraction = kept;
    return true;
}
