/* The parts that make a program's routines. */
#ifndef DREF_BACKENDS_CUDA_BUILDER_H
#define DREF_BACKENDS_CUDA_BUILDER_H

#include "backends/access.h"
#include "backends/cuda/program.h"

typedef struct dref_cuda_builder {
    dref_cuda_program *program;
    const dref_setting *setting;
    bool out_of_memory; /* some nest has been left empty */
} dref_cuda_builder;

static inline dref_nest dref_nest_after(dref_nest nest, int count)
{
    return (dref_nest){nest.count - count, nest.loops + count};
}

/* The indices of the loops that can be in a box. */
uint32_t dref_cuda_free_loops(const dref_statement *statement);
bool dref_cuda_is_all_free(const dref_statement *statement);

/* Its box is the statement's loops that are in each of these sets of indices in turn. */
dref_cuda_routine *dref_cuda_add_routine(dref_cuda_builder *b, dref_cuda_form form,
                                         const dref_stage *stage, const uint32_t *sets,
                                         int set_count);

/* A routine of teams for the first of `stages`, and any that can join it; or NULL, if it has no
 * reduction to share. In program_team.c. */
dref_cuda_routine *dref_cuda_add_teams(dref_cuda_builder *b, const dref_stage *stages,
                                       int available);

/* What would be moved in packs, if a thread did neighbouring steps together. */
typedef struct dref_cuda_survey {
    const dref_schedule *schedule;
    size_t narrowest; /* of the elements that could be packed; 0 if none could */
    size_t widest;
    int nodes;
    bool has_loops; /* that differ from lane to lane */
} dref_cuda_survey;

void dref_cuda_survey_expr(dref_cuda_survey *s, const dref_expr *expr, int index);
void dref_cuda_survey_store(dref_cuda_survey *s, const dref_statement *statement);
int dref_cuda_survey_width(const dref_cuda_survey *s);

#endif
