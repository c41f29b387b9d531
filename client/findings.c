#include "client/findings.h"

#include <math.h>
#include <string.h>

#include "common/clock.h"
#include "common/memory.h"

static dref_findings *pack(dref_view json, dref_view text)
{
    dref_findings *findings = dref_calloc(1, sizeof *findings + json.size + text.size + 2);
    if (!findings)
        return NULL;

    char *room = (char *)(findings + 1);
    findings->json = memcpy(room, json.data, json.size);
    findings->text = memcpy(room + json.size + 1, text.data ? text.data : "", text.size);
    return findings;
}

dref_status dref_findings_create(dref_view json, dref_writer *write, dref_findings **out_findings,
                                 dref_error *err)
{
    json_t *parsed;
    DREF_TRY(dref_json_parse(json, 0, "a worker's findings", &parsed, err));

    dref_bytes text = {0};
    write(parsed, &text);
    *out_findings = text.failed ? NULL : pack(json, dref_bytes_view(&text));
    dref_bytes_fini(&text);
    json_decref(parsed);
    return *out_findings ? DREF_OK : dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for findings");
}

dref_status dref_budget_read(double seconds, uint64_t *out_ns, dref_error *err)
{
    if (!(seconds >= 0 && seconds <= DREF_LONGEST_BUDGET))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "a budget is 0 to %d seconds, not %g",
                         DREF_LONGEST_BUDGET, seconds);

    *out_ns = (uint64_t)ceil(seconds * DREF_SECOND);
    return DREF_OK;
}
