/* Lets are taken in order. To inline one, each load of it becomes a copy of its value. A let
 * without a reduction so becomes a prologue of its readers; the reader of a let with one becomes
 * its epilogue.
 *
 * The copy checks neither the let's own subscripts nor those of elements that nobody reads. So the
 * sites of both need a proof, and a launch that lacks one runs the task as it was written. */
#include "task/fuse.h"

#include <string.h>

#include "task/epilogue.h"
#include "task/inline.h"
#include "task/place.h"
#include "task/readers.h"
#include "task/rewrite.h"
#include "task/worth.h"

/* In nodes. These bound the generated code, and the time and memory of fusing. */
enum {
    LARGEST_STATEMENT = 512,
    LARGEST_PINNED_STATEMENT = 8192,
    ALL_COPIES = 1 << 17,
};

typedef struct fusion {
    dref_compilation compilation;
    dref_typed_task *typed;
    bool *needs_proof;
    dref_producer *sources; /* for each statement: in the let whose reduction it took in */
    dref_statement *drafts; /* the statements as they would be without the let at hand */
    int nodes_left;
} fusion;

/* ---- Drafting ---- */

static int statement_size(const dref_statement *statement, int limit)
{
    int size = dref_expr_size(statement->value, limit);
    for (int axis = 0; axis < statement->target.rank; axis++)
        size += dref_expr_size(statement->target.subscripts[axis], limit);
    return size;
}

/* False if the result would be too large. */
static bool draft(fusion *f, dref_inlining *in, int limit, dref_statement *out_draft)
{
    int size = statement_size(in->reader, limit);
    f->nodes_left -= size;
    return size <= limit && f->nodes_left >= 0 && dref_inline(&f->compilation, in, out_draft) &&
           statement_size(out_draft, limit) <= limit;
}

/* Drafts every statement up to the last reader, which `in` is left to describe. */
static bool draft_readers(fusion *f, int number, const dref_readers *readers, int limit,
                          dref_inlining *in)
{
    const dref_statement *statements = f->typed->statements;
    int copies = readers->load_count * dref_expr_size(statements[number].value, limit);
    if (copies > DREF_MIN_OF(f->nodes_left, limit * (readers->last - number)))
        return false;
    f->nodes_left -= copies;

    for (int i = number + 1; i <= readers->last; i++) {
        *in = (dref_inlining){.definition = &statements[number],
                              .definition_source = &f->sources[number],
                              .reader = &statements[i],
                              .loads_are_equal = readers->direct};
        f->drafts[i] = statements[i];
        if (dref_statement_reads(&statements[i], statements[number].target.tensor) &&
            !draft(f, in, limit, &f->drafts[i]))
            return false;
    }
    return true;
}

/* ---- Range checks ---- */

static bool has_site_from_data(const dref_typed_task *typed, const dref_expr *expr)
{
    for (int axis = 0; expr->op == DREF_OP_LOAD && axis < expr->load->rank; axis++) {
        if (typed->sites[expr->load->first_site + axis].from_data)
            return true;
    }
    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++) {
        if (has_site_from_data(typed, dref_expr_part(expr, i)))
            return true;
    }
    return false;
}

static void ask_proof_of_loads(fusion *f, const dref_expr *expr)
{
    for (int axis = 0; expr->op == DREF_OP_LOAD && axis < expr->load->rank; axis++)
        f->needs_proof[expr->load->first_site + axis] = true;
    for (int i = 0; expr->reads && dref_expr_part(expr, i); i++)
        ask_proof_of_loads(f, dref_expr_part(expr, i));
}

static void ask_proofs(fusion *f, const dref_statement *definition, const dref_readers *readers)
{
    for (int site = 0; site < f->typed->site_count; site++) {
        bool is_store = site >= definition->target.first_site &&
                        site < definition->target.first_site + definition->target.rank;
        f->needs_proof[site] |=
            f->typed->sites[site].tensor == definition->target.tensor && !is_store;
    }
    if (!readers->whole)
        ask_proof_of_loads(f, definition->value);
}

/* ---- Choosing ---- */

/* Why the let cannot be inlined, or NULL. */
static const char *find_obstacle(const dref_typed_task *typed, const dref_statement *definition,
                                 const dref_readers *readers)
{
    if (readers->overwritten)
        return "it reads an output that is written again before its own last use";
    if (readers->from_data)
        return "it is read at subscripts that must be checked against its size as they are used";
    if (!readers->whole && has_site_from_data(typed, definition->value))
        return "it has subscripts that come from a tensor, and no statement that reads each of its "
               "elements once would check them all";
    return NULL;
}

/* Of a let with a reduction, once its one reader is drafted. */
static bool keeps_its_schedule(const fusion *f, const dref_readers *readers,
                               const dref_inlining *in)
{
    const dref_statement *fused = &f->drafts[readers->last];
    if (in->needs_condition)
        return false;
    return !readers->direct || (dref_reductions_are_alike(fused->value) &&
                                dref_epilogue_can_reorder(f->typed, fused, &in->source.element));
}

static void commit(fusion *f, int number, const dref_readers *readers, const dref_inlining *in)
{
    dref_typed_task *typed = f->typed;
    const dref_statement *definition = &typed->statements[number];
    if (definition->value->reduces && readers->direct &&
        !typed->statements[readers->last].value->reduces)
        f->sources[readers->last] = in->source;

    ask_proofs(f, definition, readers);
    for (int i = number + 1; i <= readers->last; i++)
        typed->statements[i] = f->drafts[i];
    typed->tensors[definition->target.tensor].place = DREF_LET_INLINED;
    typed->tensors[definition->target.tensor].zeroed = false;
}

/* Returns NULL, or why the let was not inlined. */
static const char *try_inlining(fusion *f, int number, bool is_pinned)
{
    const dref_statement *definition = &f->typed->statements[number];
    dref_readers readers = dref_readers_survey(f->typed, number);
    const char *obstacle = find_obstacle(f->typed, definition, &readers);
    if (obstacle)
        return obstacle;
    if (!is_pinned && !dref_let_is_worth_inlining(f->typed, number, &readers))
        return "that would repeat work";

    dref_inlining in = {0};
    if (!draft_readers(f, number, &readers,
                       is_pinned ? LARGEST_PINNED_STATEMENT : LARGEST_STATEMENT, &in))
        return "its readers would grow too large";

    if (!is_pinned && definition->value->reduces && !keeps_its_schedule(f, &readers, &in))
        return "that would slow its reduction";

    commit(f, number, &readers, &in);
    return NULL;
}

static void refuse_pin(fusion *f, const char *name, dref_span span, const char *reason)
{
    dref_let_place pin = dref_let_pinned(f->typed->task->syntax, name);
    dref_compilation_fail(&f->compilation, span, "'%s' cannot be %s: %s", name,
                          dref_let_place_name(pin), reason);
    dref_compilation_recode(&f->compilation, DREF_UNSUPPORTED);
}

static dref_status place_let(fusion *f, int number)
{
    dref_typed_task *typed = f->typed;
    dref_tensor *let = &typed->tensors[typed->statements[number].target.tensor];
    dref_let_place pin = dref_let_pinned(typed->task->syntax, let->name);
    if (pin == DREF_LET_SCRATCH || pin == DREF_LET_STORED) {
        let->place = pin;
        return DREF_OK;
    }

    const char *obstacle = try_inlining(f, number, pin == DREF_LET_INLINED);
    if (obstacle && pin == DREF_LET_INLINED)
        refuse_pin(f, let->name, let->span, obstacle);
    return f->compilation.status;
}

/* ---- A whole task ---- */

static void refuse_memory_for_values(fusion *f)
{
    const dref_typed_task *typed = f->typed;

    for (const dref_clause *clause = typed->task->syntax->clauses; clause; clause = clause->next) {
        bool is_tensor = false;
        if (clause->place != DREF_LET_SCRATCH && clause->place != DREF_LET_STORED)
            continue;
        for (int i = 0; i < typed->tensor_count; i++)
            is_tensor |= strcmp(typed->tensors[i].name, clause->target->name) == 0;
        if (!is_tensor)
            refuse_pin(f, clause->target->name, clause->target->span,
                       "it is one number, known before the launch");
    }
}

static void *copy_of(fusion *f, const void *items, int count, size_t size)
{
    void *copy = dref_compilation_alloc(&f->compilation, (size_t)count, size);
    return copy ? memcpy(copy, items, (size_t)count * size) : NULL;
}

/* Gives the task tables of its own to change, and returns it as it was. */
static dref_typed_task *begin(fusion *f)
{
    dref_typed_task *typed = f->typed;
    size_t count = (size_t)typed->statement_count;
    dref_typed_task *written = copy_of(f, typed, 1, sizeof *typed);

    typed->tensors = copy_of(f, typed->tensors, typed->tensor_count, sizeof(dref_tensor));
    typed->statements = copy_of(f, typed->statements, (int)count, sizeof(dref_statement));
    f->needs_proof = dref_compilation_alloc(&f->compilation, (size_t)typed->site_count, 1);
    f->sources = dref_compilation_alloc(&f->compilation, count, sizeof(dref_producer));
    f->drafts = dref_compilation_alloc(&f->compilation, count, sizeof(dref_statement));
    return written;
}

static void drop_inlined(fusion *f)
{
    dref_typed_task *typed = f->typed;
    int kept = 0;

    for (int i = 0; i < typed->statement_count; i++) {
        dref_statement statement = typed->statements[i];
        if (typed->tensors[statement.target.tensor].place == DREF_LET_INLINED)
            continue;
        if (f->sources[i].exists)
            dref_epilogue_reorder(&f->compilation, typed, &statement, &f->sources[i].element);
        typed->statements[kept++] = statement;
    }
    typed->statement_count = kept;
}

dref_status dref_typed_task_fuse(dref_typed_task *typed, dref_error *err)
{
    fusion f = {
        .compilation = {.text = typed->task->text, .arena = &typed->arena, .err = err},
        .typed = typed,
        .nodes_left = ALL_COPIES,
    };
    refuse_memory_for_values(&f);
    if (typed->tensors[typed->tensor_count - 1].role != DREF_ROLE_LET)
        return f.compilation.status;

    dref_typed_task *written = begin(&f);
    DREF_TRY(f.compilation.status);
    written->arena = (dref_arena){0};

    for (int i = 0; i < typed->statement_count; i++) {
        if (typed->tensors[typed->statements[i].target.tensor].role == DREF_ROLE_LET)
            DREF_TRY(place_let(&f, i));
    }
    drop_inlined(&f);

    if (typed->statement_count < written->statement_count) {
        typed->written = written;
        written->fused = typed;
        typed->needs_proof = f.needs_proof;
    }
    return f.compilation.status;
}
