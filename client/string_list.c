#include "client/string_list.h"

#include <string.h>

#include "client/dref.h"
#include "common/memory.h"

dref_status dref_string_list_make(dref_view strings, char ***out_list, dref_error *err)
{
    size_t count = 0;
    for (size_t i = 0; i < strings.size; i++)
        count += strings.data[i] == '\0';

    char **list = dref_malloc((count + 1) * sizeof *list + strings.size);
    if (!list)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a list of %zu names", count);

    char *text = (char *)&list[count + 1];
    if (strings.size > 0)
        memcpy(text, strings.data, strings.size);
    for (size_t i = 0; i < count; i++, text += strlen(text) + 1)
        list[i] = text;

    list[count] = NULL;
    *out_list = list;
    return DREF_OK;
}

void dref_free_result(void *memory)
{
    dref_dealloc(memory);
}
