#include "task/interpreter.h"

#include <math.h>
#include <string.h>

#include "common/map.h"
#include "common/memory.h"
#include "common/type.h"
#include "task/number.h"
#include "task/syntax.h"

typedef struct machine {
    const dref_binding *binding;
    void *memory[DREF_MAX_TENSORS];
    int64_t indices[DREF_MAX_LOOP_DEPTH];
    dref_status status; /* after a fault nothing is touched, and every loop ends */
    dref_error *err;
    int64_t steps_left;      /* running out is a fault */
    struct sampler *sampler; /* or NULL */
} machine;

static dref_number evaluate(machine *m, const dref_expr *expr);
static void demand(machine *m, int tensor, int64_t place);

/* The place of an element in its tensor. False after a fault. */
static bool locate(machine *m, const dref_access *access, int64_t *out_place)
{
    const int64_t *shape = m->binding->types[access->tensor].shape;
    int64_t place = 0;

    for (int axis = 0; axis < access->rank; axis++) {
        int64_t subscript = evaluate(m, access->subscripts[axis]).integer;
        if (m->status != DREF_OK)
            return false;
        if (subscript < 0 || subscript >= shape[axis]) {
            m->status =
                dref_binding_fault(m->binding, access->first_site + axis, subscript, m->err);
            return false;
        }
        place = place * shape[axis] + subscript;
    }
    *out_place = place;
    return true;
}

static dref_number load(machine *m, const dref_access *access)
{
    int64_t place;
    if (!locate(m, access, &place))
        return (dref_number){0};

    if (m->sampler)
        demand(m, access->tensor, place);
    if (m->status != DREF_OK)
        return (dref_number){0};
    return dref_number_load(m->binding->types[access->tensor].dtype, m->memory[access->tensor],
                            place);
}

/* Calls `step` for each step of a nest of loops. */
static void iterate(machine *m, const dref_loop *loops, int count,
                    void (*step)(machine *m, void *context), void *context)
{
    if (count == 0) {
        step(m, context);
        return;
    }

    int64_t bound = evaluate(m, loops->bound).integer;
    for (int64_t index = 0; index < bound && m->status == DREF_OK; index++) {
        m->indices[loops->index] = index;
        iterate(m, loops + 1, count - 1, step, context);
    }
}

/* The other axes of an empty tensor may be vast, so loops around an empty one are never begun. */
static void run_loops(machine *m, const dref_loop *loops, int count,
                      void (*step)(machine *m, void *context), void *context)
{
    for (int i = 1; i < count; i++) {
        if (dref_expr_is_uniform(loops[i].bound) && evaluate(m, loops[i].bound).integer <= 0)
            return;
    }
    iterate(m, loops, count, step, context);
}

/* ---- Reductions ---- */

typedef struct reduction {
    const dref_reduce *reduce;
    dref_dtype dtype; /* f32 is gathered in f64, so that the order of the steps hardly matters */
    dref_number total;
    int64_t steps;
    int64_t winner;
} reduction;

static bool beats(const reduction *r, dref_number value)
{
    if (r->dtype == DREF_F64 && (isnan(value.real) || isnan(r->total.real)))
        return !isnan(r->total.real);
    if (r->reduce->reducer == DREF_REDUCER_ARGMAX)
        return dref_number_apply(DREF_OP_LESS, r->dtype, r->total, value).integer;
    return dref_number_apply(DREF_OP_LESS, r->dtype, value, r->total).integer;
}

static void reduce_step(machine *m, void *context)
{
    static const dref_op ops[] = {
        [DREF_REDUCER_SUM] = DREF_OP_ADD,     [DREF_REDUCER_PROD] = DREF_OP_MULTIPLY,
        [DREF_REDUCER_MAX] = DREF_OP_MAXIMUM, [DREF_REDUCER_MIN] = DREF_OP_MINIMUM,
        [DREF_REDUCER_ANY] = DREF_OP_OR,      [DREF_REDUCER_ALL] = DREF_OP_AND,
    };
    reduction *r = context;
    dref_number value = evaluate(m, r->reduce->body);

    if (!dref_reducer_gives_place(r->reduce->reducer)) {
        r->total = dref_number_apply(ops[r->reduce->reducer], r->dtype, r->total, value);
    } else if (beats(r, value)) {
        r->total = value;
        r->winner = r->steps;
    }
    r->steps++;
}

typedef struct weighing {
    const dref_reduce *reduce;
    double top; /* the highest score so far, which the two sums are relative to */
    double weights;
    double total;
} weighing;

static void weigh_step(machine *m, void *context)
{
    weighing *w = context;
    double score = evaluate(m, dref_reduce_score(w->reduce)).real;
    double value = evaluate(m, dref_reduce_value(w->reduce)).real;

    if (score > w->top) {
        double decay = exp(w->top - score);
        w->weights *= decay;
        w->total *= decay;
        w->top = score;
    }

    double weight = score == -INFINITY ? 0 : exp(score - w->top);
    w->weights += weight;
    w->total += weight * value;
}

static dref_number run_softmax_mean(machine *m, const dref_reduce *reduce)
{
    weighing w = {.reduce = reduce, .top = -INFINITY};
    run_loops(m, reduce->loops, reduce->loop_count, weigh_step, &w);

    dref_number mean = {.real = w.total / fmax(w.weights, 1)};
    return dref_number_cast(mean, DREF_F64, reduce->body->dtype);
}

static dref_number run_reduction(machine *m, const dref_reduce *reduce)
{
    if (reduce->reducer == DREF_REDUCER_SOFTMAX_MEAN)
        return run_softmax_mean(m, reduce);

    dref_dtype dtype = reduce->body->dtype;
    reduction r = {.reduce = reduce, .dtype = dtype == DREF_F32 ? DREF_F64 : dtype};
    r.total = dref_reducer_identity(reduce->reducer, r.dtype);

    run_loops(m, reduce->loops, reduce->loop_count, reduce_step, &r);
    if (dref_reducer_gives_place(reduce->reducer))
        return (dref_number){.integer = r.winner};
    return dtype == DREF_F32 ? dref_number_cast(r.total, DREF_F64, dtype) : r.total;
}

/* ---- Expressions and statements ---- */

static dref_number evaluate(machine *m, const dref_expr *expr)
{
    if (--m->steps_left < 0 && m->status == DREF_OK)
        m->status = DREF_TIMEOUT;

    switch (expr->op) {
    case DREF_OP_CONSTANT:
        return expr->constant;
    case DREF_OP_PARAMETER:
        return m->binding->parameters[expr->parameter];
    case DREF_OP_INDEX:
        return (dref_number){.integer = m->indices[expr->index]};
    case DREF_OP_LOAD:
        return load(m, expr->load);
    case DREF_OP_REDUCE:
        return run_reduction(m, expr->reduce);
    case DREF_OP_SELECT:
        return evaluate(m, expr->operands[evaluate(m, expr->operands[0]).integer ? 1 : 2]);
    case DREF_OP_CAST:
        return dref_number_cast(evaluate(m, expr->operands[0]), expr->operands[0]->dtype,
                                expr->storage);
    default: {
        dref_number a = evaluate(m, expr->operands[0]);
        dref_number b = expr->operand_count == 2 ? evaluate(m, expr->operands[1]) : a;
        return dref_number_apply(expr->op, expr->operands[0]->dtype, a, b);
    }
    }
}

static void store_step(machine *m, void *context)
{
    const dref_statement *statement = context;
    dref_dtype dtype = m->binding->types[statement->target.tensor].dtype;
    void *memory = m->memory[statement->target.tensor];

    int64_t place;
    if (!locate(m, &statement->target, &place))
        return;
    dref_number value = evaluate(m, statement->value);
    if (m->status != DREF_OK)
        return;

    if (statement->adds)
        value = dref_number_apply(DREF_OP_ADD, statement->value->dtype,
                                  dref_number_load(dtype, memory, place), value);
    dref_number_store(dtype, memory, place, value);
}

/* ---- Whole launches ---- */

static void place_tensors(machine *m, void *const *inputs, void *const *outputs, void *scratch)
{
    const dref_binding *binding = m->binding;
    for (int i = 0; i < binding->typed->tensor_count; i++) {
        const dref_tensor *tensor = &binding->typed->tensors[i];
        size_t size = dref_type_bytes(&binding->types[i]);
        if (size == 0 || tensor->place == DREF_LET_INLINED)
            continue;

        if (tensor->role == DREF_ROLE_LET)
            m->memory[i] = (char *)scratch + binding->scratch_offsets[i];
        else
            m->memory[i] = (tensor->role == DREF_ROLE_INPUT ? inputs : outputs)[tensor->position];
        if (tensor->zeroed)
            memset(m->memory[i], 0, size);
    }
}

dref_status dref_interpret_within(const dref_binding *binding, void *const *inputs,
                                  void *const *outputs, void *scratch, int64_t steps,
                                  dref_error *err)
{
    const dref_typed_task *typed = binding->typed;
    machine m = {.binding = binding, .err = err, .steps_left = steps};
    place_tensors(&m, inputs, outputs, scratch);

    for (int i = 0; i < typed->statement_count && m.status == DREF_OK; i++) {
        dref_statement *statement = &typed->statements[i];
        run_loops(&m, statement->loops, statement->loop_count, store_step, statement);
    }
    if (m.status == DREF_TIMEOUT)
        return dref_fail(err, DREF_TIMEOUT, "%s is too large to interpret", typed->name);
    return m.status;
}

dref_status dref_interpret(const dref_binding *binding, void *const *inputs, void *const *outputs,
                           void *scratch, dref_error *err)
{
    return dref_interpret_within(binding, inputs, outputs, scratch, INT64_MAX, err);
}

/* ---- Samples ---- */

enum {
    MAX_DEMAND_DEPTH = 16, /* keeps the stack small */
    MAX_DRAWS = 4096,
};

typedef struct sampler {
    dref_statement *writers[DREF_MAX_TENSORS];
    uint8_t *known[DREF_MAX_TENSORS]; /* of the tensors that have a writer */
    int writing;                      /* the tensor of the step in hand */
    int depth;
    uint64_t random;
} sampler;

/* Runs the step of the tensor's statement that the indices name, which writes `place`. */
static void work_out(machine *m, int tensor, int64_t place)
{
    sampler *s = m->sampler;
    int outer = s->writing;
    s->writing = tensor;
    s->depth++;
    store_step(m, s->writers[tensor]);
    s->depth--;
    s->writing = outer;
    s->known[tensor][place] = m->status == DREF_OK;
}

/* Has an element ready to be loaded. Only a plain statement tells which step writes it. */
static void demand(machine *m, int tensor, int64_t place)
{
    sampler *s = m->sampler;
    const dref_statement *writer = s->writers[tensor];
    if (!writer || tensor == s->writing || s->known[tensor][place])
        return;
    if (!writer->plain || s->depth == MAX_DEMAND_DEPTH) {
        m->status = DREF_TIMEOUT;
        return;
    }

    int64_t outer[DREF_MAX_LOOP_DEPTH];
    memcpy(outer, m->indices, sizeof outer);
    int64_t rest = place;
    for (int axis = writer->loop_count; axis-- > 0;) {
        m->indices[axis] = rest % m->binding->types[tensor].shape[axis];
        rest /= m->binding->types[tensor].shape[axis];
    }

    bool is_written = true;
    for (int axis = 0; axis < writer->loop_count; axis++)
        is_written &= m->indices[axis] < evaluate(m, writer->loops[axis].bound).integer;
    if (is_written)
        work_out(m, tensor, place);
    memcpy(m->indices, outer, sizeof outer);
}

/* The first draw is the last step, where a kernel's ragged edges meet. */
static void draw(machine *m, int tensor, bool is_first)
{
    sampler *s = m->sampler;
    const dref_statement *writer = s->writers[tensor];
    for (int i = 0; i < writer->loop_count; i++) {
        int64_t bound = evaluate(m, writer->loops[i].bound).integer;
        if (bound <= 0)
            return;

        s->random = dref_hash(s->random, &i, sizeof i);
        m->indices[i] = is_first ? bound - 1 : (int64_t)((s->random >> 1) % (uint64_t)bound);
    }

    int64_t place;
    if (locate(m, &writer->target, &place) && !s->known[tensor][place])
        work_out(m, tensor, place);
}

/* False unless each element has one value from its first write on, and none is read before that. */
static bool find_writers(const dref_typed_task *typed, sampler *s)
{
    const int8_t *shares = dref_task_signature(typed->task)->shares;
    for (int i = 0; i < typed->statement_count; i++) {
        dref_statement *statement = &typed->statements[i];
        const dref_tensor *target = &typed->tensors[statement->target.tensor];
        bool is_shared = target->role == DREF_ROLE_OUTPUT && shares[target->position] >= 0;
        if (s->writers[statement->target.tensor] || statement->adds ||
            (is_shared && typed->statement_count > 1))
            return false;

        for (int k = 0; k < statement->loop_count; k++) {
            if (!statement->loops[k].independent)
                return false;
        }
        s->writers[statement->target.tensor] = statement;
    }
    return true;
}

static void draw_all(machine *m)
{
    const dref_typed_task *typed = m->binding->typed;
    for (int round = 0; round < MAX_DRAWS && m->status == DREF_OK; round++) {
        for (int i = typed->first_output; i < typed->tensor_count; i++) {
            if (typed->tensors[i].role == DREF_ROLE_OUTPUT && m->sampler->writers[i])
                draw(m, i, round == 0);
        }
    }
}

dref_status dref_interpret_sample(const dref_binding *binding, void *const *inputs,
                                  void *const *outputs, void *scratch, int64_t steps,
                                  uint8_t *const *known, dref_error *err)
{
    const dref_typed_task *typed = binding->typed;
    sampler s = {.writing = -1};
    if (!find_writers(typed, &s))
        return DREF_OK;

    /* An element of a let takes at least a byte, so its mark fits at the same offset. */
    uint8_t *marks = dref_calloc(binding->scratch_size, 1);
    if (!marks)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "sampling %s", typed->name);
    for (int i = typed->first_output; i < typed->tensor_count; i++) {
        const dref_tensor *tensor = &typed->tensors[i];
        s.known[i] = tensor->role == DREF_ROLE_LET ? marks + binding->scratch_offsets[i]
                                                   : known[tensor->position];
    }

    machine m = {.binding = binding, .err = err, .steps_left = steps, .sampler = &s};
    place_tensors(&m, inputs, outputs, scratch);
    draw_all(&m);
    dref_dealloc(marks);
    return m.status == DREF_TIMEOUT ? DREF_OK : m.status;
}
