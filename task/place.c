#include "task/place.h"

#include <string.h>

#include "task/port.h"

static const char *const place_names[] = {
    [DREF_LET_AUTO] = "auto",
    [DREF_LET_INLINED] = "inlined",
    [DREF_LET_SCRATCH] = "scratch",
    [DREF_LET_STORED] = "stored",
};

const char *dref_let_place_name(dref_let_place place)
{
    return place_names[place];
}

static dref_clause *find_let(const dref_syntax *syntax, const char *name)
{
    for (dref_clause *clause = syntax->clauses; clause; clause = clause->next) {
        if (clause->kind == DREF_CLAUSE_LET && strcmp(clause->target->name, name) == 0)
            return clause;
    }
    return NULL;
}

dref_status dref_let_pin(const dref_syntax *syntax, const dref_attr *pin, dref_error *err)
{
    const char *name = pin->name + strlen(DREF_LET_PIN);
    dref_clause *let = find_let(syntax, name);
    if (!let)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "%s has no let '%s'", syntax->name->name,
                         name);

    for (size_t i = 0; i < DREF_COUNT(place_names) && pin->value.kind == DREF_KIND_STRING; i++) {
        if (strcmp(pin->value.string, place_names[i]) == 0) {
            let->place = (dref_let_place)i;
            return DREF_OK;
        }
    }
    return dref_fail(err, DREF_INVALID_ARGUMENT,
                     "%s: let '%s' can be inlined, scratch, stored or auto, but not %s",
                     syntax->name->name, name,
                     dref_task_arg_format(&(dref_task_arg){.scalar = pin->value}).text);
}

dref_let_place dref_let_pinned(const dref_syntax *syntax, const char *name)
{
    return find_let(syntax, name)->place;
}

const char *dref_let_name(const dref_task *task, int number)
{
    for (const dref_clause *clause = task->syntax->clauses; clause; clause = clause->next) {
        if (clause->kind == DREF_CLAUSE_LET && number-- == 0)
            return clause->target->name;
    }
    return NULL;
}
