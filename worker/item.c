#include "worker/item.h"

#include <string.h>

#include "common/memory.h"

typedef struct counted_string {
    size_t references;
    char text[];
} counted_string;

static counted_string *string_of(const dref_item *item)
{
    return (counted_string *)(item->scalar.string - offsetof(counted_string, text));
}

dref_status dref_item_init_tensor(dref_item *item, dref_pool *pool, const dref_type *type,
                                  dref_error *err)
{
    dref_status status = dref_pool_alloc(pool, dref_type_bytes(type), &item->buffer, err);
    if (status != DREF_OK) {
        item->kind = DREF_KIND_ABSENT;
        dref_error_prefix(err, "%s", dref_type_format(type).text);
        return status;
    }

    item->kind = DREF_KIND_TENSOR;
    item->type = *type;
    return DREF_OK;
}

dref_status dref_item_init_scalar(dref_item *item, const dref_scalar *scalar, dref_error *err)
{
    *item = (dref_item){.kind = scalar->kind, .scalar = *scalar};
    if (scalar->kind != DREF_KIND_STRING)
        return DREF_OK;

    size_t size = strlen(scalar->string) + 1;
    counted_string *string = dref_malloc(sizeof *string + size);
    if (!string) {
        item->kind = DREF_KIND_ABSENT;
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a string of %zu bytes", size);
    }

    string->references = 1;
    item->scalar.string = memcpy(string->text, scalar->string, size);
    return DREF_OK;
}

dref_item dref_item_share(const dref_item *item)
{
    if (item->kind == DREF_KIND_TENSOR)
        dref_buffer_retain(item->buffer);
    else if (item->kind == DREF_KIND_FUNCTION)
        dref_function_retain(item->function);
    else if (item->kind == DREF_KIND_STRING)
        string_of(item)->references++;
    return *item;
}

void dref_item_fini(dref_item *item)
{
    if (item->kind == DREF_KIND_TENSOR)
        dref_buffer_release(item->buffer);
    else if (item->kind == DREF_KIND_FUNCTION)
        dref_function_release(item->function);
    else if (item->kind == DREF_KIND_STRING && --string_of(item)->references == 0)
        dref_dealloc(string_of(item));
    item->kind = DREF_KIND_ABSENT;
}

/* The item's bit among those that may be wanted; for a tensor, the bits of all classes. */
static unsigned family_of(const dref_item *item)
{
    switch (item->kind) {
    case DREF_KIND_ABSENT:
        return DREF_WANT_ABSENT;
    case DREF_KIND_TENSOR:
        return DREF_WANT_TENSOR;
    case DREF_KIND_FUNCTION:
        return DREF_WANT_FUNCTION;
    default:
        return DREF_WANT_SCALAR;
    }
}

dref_header dref_item_header(const dref_item *item)
{
    dref_header header = {.kind = item->kind};
    if (family_of(item) == DREF_WANT_TENSOR)
        header.type = item->type;
    else if (family_of(item) == DREF_WANT_SCALAR)
        header.scalar = item->scalar;
    return header;
}

static const char *describe_wanted(unsigned wanted)
{
    switch (wanted) {
    case DREF_CLASS_FLOAT:
        return "a float tensor";
    case DREF_CLASS_INT:
        return "an integer tensor";
    case DREF_CLASS_BOOL:
        return "a bool tensor";
    case DREF_CLASS_QUANTISED:
        return "a quantised tensor";
    case DREF_WANT_TENSOR:
        return "a tensor";
    case DREF_WANT_SCALAR:
        return "a scalar";
    case DREF_WANT_TENSOR | DREF_WANT_SCALAR:
        return "a tensor or a scalar";
    case DREF_WANT_FUNCTION:
        return "a function";
    default:
        return "of a kind that is accepted here";
    }
}

dref_status dref_item_expect(const dref_item *item, unsigned wanted, dref_error *err)
{
    if ((family_of(item) & ~wanted) == 0)
        return DREF_OK;
    if (item->kind == DREF_KIND_ABSENT)
        return dref_fail(err, DREF_ABSENT, "is absent on this worker");

    if (item->kind == DREF_KIND_TENSOR) {
        if (dref_dtype_is(item->type.dtype, wanted & DREF_WANT_TENSOR))
            return DREF_OK;
        return dref_fail(err, DREF_INVALID_ARGUMENT, "is a tensor of %s, not %s",
                         dref_type_format(&item->type).text, describe_wanted(wanted));
    }

    return dref_fail(err, DREF_INVALID_ARGUMENT, "is %s %s, not %s",
                     item->kind == DREF_KIND_INT ? "an" : "a", dref_kind_name(item->kind),
                     describe_wanted(wanted));
}
