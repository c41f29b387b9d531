#include "backends/places.h"

/* The statements from the one that writes a let to the last that reads it. */
typedef struct lifetime {
    int first;
    int last;
} lifetime;

static lifetime lifetime_of(const dref_typed_task *task, int tensor)
{
    int first = 0;
    while (task->statements[first].target.tensor != tensor)
        first++;

    int last = task->statement_count - 1;
    while (last > first && !dref_statement_reads(&task->statements[last], tensor))
        last--;
    return (lifetime){first, last};
}

static const dref_tensor *scratch_reaching(const dref_typed_task *task, int number)
{
    for (int tensor = task->first_output; tensor < task->tensor_count; tensor++) {
        if (task->tensors[tensor].place != DREF_LET_SCRATCH)
            continue;

        lifetime life = lifetime_of(task, tensor);
        if (life.first < number && number <= life.last)
            return &task->tensors[tensor];
    }
    return NULL;
}

bool dref_scratch_reaches(const dref_typed_task *task, int number)
{
    return scratch_reaching(task, number) != NULL;
}

dref_status dref_scratch_allow_cut(const dref_typed_task *task, int number, dref_error *err)
{
    const dref_tensor *let = scratch_reaching(task, number);
    if (!let)
        return DREF_OK;
    return dref_fail(err, DREF_UNSUPPORTED,
                     "%s: '%s' cannot be scratch: the statement that writes '%s' cannot go row by "
                     "row in the same kernel",
                     task->name, let->name,
                     task->tensors[task->statements[number].target.tensor].name);
}

dref_let_place dref_let_place_in(const dref_typed_task *task, int tensor,
                                 const dref_kernel_note *notes, size_t note_count)
{
    if (task->tensors[tensor].place == DREF_LET_INLINED)
        return DREF_LET_INLINED;

    lifetime life = lifetime_of(task, tensor);
    for (size_t i = 0; i < note_count && life.first < life.last; i++) {
        int first = notes[i].first_statement;
        if (first <= life.first && life.last < first + notes[i].statement_count)
            return DREF_LET_SCRATCH;
    }
    return DREF_LET_STORED;
}
