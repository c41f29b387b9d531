#include "worker/trace.h"

#include "common/memory.h"

dref_trace *dref_trace_create(const dref_listing *listing)
{
    size_t outputs = 0;
    for (size_t i = 0; i < listing->step_count; i++)
        outputs += listing->steps[i].output_count;

    dref_trace *trace =
        dref_calloc(1, sizeof *trace + (outputs + listing->capture_count) * sizeof(dref_form));
    if (trace)
        trace->captures = &trace->outputs[outputs];
    return trace;
}

void dref_trace_destroy(dref_trace *trace)
{
    dref_dealloc(trace);
}

/* NULL if the register has no value to show. */
static const dref_item *observe(const dref_table *table, uint64_t reg, dref_form *out_form)
{
    const dref_slot *slot = dref_table_slot(table, reg);
    *out_form = (dref_form){0};
    if (!slot || slot->claim.cause)
        return NULL;

    out_form->kind = slot->item.kind;
    if (slot->item.kind == DREF_KIND_TENSOR)
        out_form->type = slot->item.type;
    return &slot->item;
}

void dref_trace_begin(dref_trace *trace, const dref_listing *listing, const dref_table *table)
{
    trace->is_steady = true;
    trace->output_count = 0;
    for (size_t i = 0; i < listing->capture_count; i++)
        observe(table, listing->captures[i].reg, &trace->captures[i]);
}

void dref_trace_add(dref_trace *trace, const dref_listing *listing, const dref_command *step,
                    const dref_table *table)
{
    for (size_t i = 0; i < step->output_count && trace->is_steady; i++) {
        const dref_operand *output = &step->outputs[i];
        const dref_item *item = observe(table, output->reg, &trace->outputs[trace->output_count++]);
        trace->is_steady = item && output->use != DREF_USE_STALE;

        if (item && trace->is_steady && !dref_is_local(output->reg)) {
            const dref_form *before = &trace->captures[dref_listing_capture(listing, output->reg)];
            trace->is_steady = dref_item_has_form(item, before->kind, &before->type);
        }
    }
}
