#include "tests/sim/cell.h"

#include <stdio.h>

void sim_causes_add(sim_causes *causes, int cause)
{
    causes->words[cause / 64] |= UINT64_C(1) << cause % 64;
}

void sim_causes_merge(sim_causes *causes, const sim_causes *other)
{
    for (size_t i = 0; i < DREF_COUNT(causes->words); i++)
        causes->words[i] |= other->words[i];
}

bool sim_causes_have(const sim_causes *causes, int cause)
{
    return causes->words[cause / 64] >> cause % 64 & 1;
}

bool sim_causes_any(const sim_causes *causes)
{
    uint64_t any = 0;
    for (size_t i = 0; i < DREF_COUNT(causes->words); i++)
        any |= causes->words[i];
    return any != 0;
}

static bool has(const sim_values *values, sim_content content)
{
    for (const sim_content *item = values->items; item < values->items + values->count; item++) {
        if (item->length == content.length && item->base == content.base &&
            item->slope == content.slope && item->is_garbage == content.is_garbage)
            return true;
    }
    return false;
}

void sim_values_add(sim_values *values, sim_content content)
{
    if (has(values, content))
        return;

    if (values->count == (int)DREF_COUNT(values->items))
        values->is_open = true;
    else
        values->items[values->count++] = content;
}

void sim_values_merge(sim_values *values, const sim_values *other)
{
    values->is_open |= other->is_open;
    for (int i = 0; i < other->count; i++)
        sim_values_add(values, other->items[i]);
}

bool sim_values_allow(const sim_values *values, sim_content content)
{
    return !content.is_garbage && (values->is_open || has(values, content));
}

const char *sim_cell_text(const sim_cell *cell)
{
    static const char *const names[] = {
        "loss of w0", "loss of w1", "loss of w2", "loss of w3",   "poison",
        "memory",     "cancel",     "link",       "half-written", "none to be seen"};
    static char text[8 * SIM_CAUSE_COUNT];
    char *end = text + sprintf(text, "values {%s", cell->values.is_open ? " any" : "");

    for (int i = 0; i < cell->values.count; i++) {
        const sim_content *item = &cell->values.items[i];
        if (!item->is_garbage)
            end += sprintf(end, " %u+%ui [%d]", item->base, item->slope, item->length);
    }

    end += sprintf(end, " } or causes {");
    for (int cause = 0; cause < SIM_CAUSE_COUNT; cause++) {
        if (sim_causes_have(&cell->causes, cause) && cause < SIM_CAUSE_LOSS)
            end += sprintf(end, " #%d", cause);
        else if (sim_causes_have(&cell->causes, cause))
            end += sprintf(end, " %s;", names[cause - SIM_CAUSE_LOSS]);
    }
    sprintf(end, " }");
    return text;
}
