#include "task/catalogue.h"

#include <string.h>

#include "common/text.h"
#include "task/syntax.h"

dref_status dref_catalogue_tasks(const char *text, dref_bytes *names, size_t *out_count,
                                 dref_error *err)
{
    dref_arena arena = {0};
    dref_compilation compilation = {.text = dref_text_skip_bom(text), .arena = &arena, .err = err};
    const dref_syntax *syntax = dref_syntax_parse(&compilation);

    for (*out_count = 0; syntax && compilation.status == DREF_OK; syntax = syntax->next) {
        dref_bytes_append(names, syntax->name->name, strlen(syntax->name->name) + 1);
        ++*out_count;
    }
    dref_arena_fini(&arena);
    return names->failed ? dref_fail(err, DREF_OUT_OF_MEMORY, "listing a text's tasks")
                         : compilation.status;
}
