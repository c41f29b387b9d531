#include "common/memory.h"

#include <stdlib.h>
#include <string.h>

void *dref_malloc(size_t size)
{
    return malloc(size ? size : 1);
}

void *dref_calloc(size_t count, size_t size)
{
    return calloc(count ? count : 1, size ? size : 1);
}

void *dref_realloc(void *memory, size_t size)
{
    return realloc(memory, size ? size : 1);
}

char *dref_strdup(const char *text)
{
    return strdup(text);
}

void dref_dealloc(void *memory)
{
    free(memory);
}
