/* Each builder gives NULL if memory has run out, and takes over the values that it is given. */
#include "client/task_json.h"

#include <jansson.h>
#include <math.h>

static json_t *appended(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *with_member(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *strings(const char *const *items, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count; i++)
        array = appended(array, json_string(items[i]));
    return array;
}

static json_t *ports(const dref_task_port *items, size_t count)
{
    json_t *array = json_array();
    for (const dref_task_port *port = items; port < items + count; port++) {
        json_t *object = with_member(json_object(), "name", json_string(port->name));
        object = with_member(object, "dtype", json_string(port->dtype));
        object =
            with_member(object, "shape",
                        port->is_scalar ? json_null() : strings(port->shape, (size_t)port->rank));
        array = appended(array, object);
    }
    return array;
}

/* JSON has no number for a float that is not finite. */
static json_t *scalar(dref_scalar value)
{
    if (value.kind == DREF_KIND_INT)
        return json_integer(value.integer);
    if (value.kind == DREF_KIND_BOOL)
        return json_boolean(value.boolean);
    if (value.kind == DREF_KIND_STRING)
        return json_string(value.string);
    if (isfinite(value.real))
        return json_real(value.real);
    if (isnan(value.real))
        return json_string("nan");
    return json_string(value.real > 0 ? "inf" : "-inf");
}

static json_t *attrs(const dref_task_info *info)
{
    json_t *object = json_object();
    for (size_t i = 0; i < info->attr_count; i++)
        object = with_member(object, info->attrs[i].name, scalar(info->attrs[i].value));
    return object;
}

static json_t *assertions(const dref_task_info *info)
{
    json_t *array = json_array();
    for (size_t i = 0; i < info->assertion_count; i++) {
        const dref_task_assertion *item = &info->assertions[i];
        json_t *object = with_member(json_object(), "condition", json_string(item->condition));
        object = with_member(object, "message",
                             item->message ? json_string(item->message) : json_null());
        array = appended(array, object);
    }
    return array;
}

static json_t *share_map(const dref_task_info *info)
{
    json_t *object = json_object();
    for (size_t i = 0; i < info->output_count; i++) {
        const dref_task_port *output = &info->outputs[i];
        if (output->shares >= 0)
            object =
                with_member(object, output->name, json_string(info->inputs[output->shares].name));
    }
    return object;
}

static json_t *inverse_maps(const dref_task_info *info)
{
    json_t *array = json_array();
    for (size_t i = 0; i < info->inverse_map_count; i++) {
        const dref_inverse_map *map = &info->inverse_maps[i];
        const dref_task_port *input = &info->inputs[map->input];
        const dref_task_port *output = &info->outputs[map->output];

        json_t *object = with_member(json_object(), "input", json_string(input->name));
        object = with_member(object, "output", json_string(output->name));
        object = with_member(object, "indices", strings(map->indices, (size_t)input->rank));
        object = with_member(object, "lands_at", strings(map->lands_at, (size_t)output->rank));
        array = appended(array, object);
    }
    return array;
}

static int append_text(const char *piece, size_t size, void *text)
{
    dref_bytes_append(text, piece, size);
    return 0;
}

void dref_task_info_write_json(const dref_task_info *info, dref_bytes *text)
{
    json_t *task = with_member(json_object(), "name", json_string(info->name));
    task = with_member(task, "inputs", ports(info->inputs, info->input_count));
    task = with_member(task, "outputs", ports(info->outputs, info->output_count));
    task = with_member(task, "attrs", attrs(info));
    task = with_member(task, "symbols", strings(info->symbols, info->symbol_count));
    task = with_member(task, "assertions", assertions(info));
    task = with_member(task, "lets", strings(info->lets, info->let_count));
    task = with_member(task, "share_map", share_map(info));
    task = with_member(task, "inverse_maps", inverse_maps(info));
    task = with_member(task, "arguments", strings(info->arguments, info->argument_count));

    if (!task || json_dump_callback(task, append_text, text, JSON_INDENT(2)) != 0)
        text->failed = true;
    json_decref(task);
}
