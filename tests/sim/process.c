#include "tests/sim/process.h"

#include <stdlib.h>
#include <string.h>

#include "common/memory.h"

typedef union header {
    sim_process *owner;
    max_align_t alignment;
} header;

sim_process *sim_self;

sim_process *sim_become(sim_process *process)
{
    sim_process *earlier = sim_self;
    sim_self = process;
    return earlier;
}

bool sim_process_defers(const sim_process *process, sim_handler *handler, void *subject)
{
    if (process->resumes_at <= sim_now())
        return false;

    sim_after(process->resumes_at - sim_now() + sim_span(1, DREF_MILLISECOND), handler, subject);
    return true;
}

void sim_process_check_exit(const sim_process *process)
{
    if (process->blocks != 0)
        sim_fail("leak: %s has left %ld blocks allocated", process->name, process->blocks);
}

/* ---- In place of common/memory.c ---- */

static bool is_doomed(void)
{
    if (!sim_self || sim_self->doomed_in == 0 || --sim_self->doomed_in > 0)
        return false;

    sim_trace("FAULT: an allocation fails in %s", sim_self->name);
    sim_self->starvings++;
    return true;
}

void *dref_realloc(void *memory, size_t size)
{
    if (is_doomed())
        return NULL;

    header *block = realloc(memory ? (header *)memory - 1 : NULL, sizeof *block + size);
    if (!block)
        sim_fail("%zu bytes were asked for", size);

    if (!memory) {
        block->owner = sim_self;
        if (sim_self)
            sim_self->blocks++;
    }
    return block + 1;
}

void *dref_malloc(size_t size)
{
    return dref_realloc(NULL, size);
}

void *dref_calloc(size_t count, size_t size)
{
    void *memory = dref_malloc(count * size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

char *dref_strdup(const char *text)
{
    char *copy = dref_malloc(strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void dref_dealloc(void *memory)
{
    if (!memory)
        return;

    header *block = (header *)memory - 1;
    if (block->owner)
        block->owner->blocks--;
    free(block);
}
