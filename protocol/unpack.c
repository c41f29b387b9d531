/* msgpack-c's parser is a template, which is given its callbacks here. The library's own instance
 * allocates for whatever count a container announces, and builds each object in one place to copy
 * it to another, which is most of its time. These bound the counts, and write each object where it
 * belongs. */
#include "protocol/unpack.h"

#include <msgpack/unpack_define.h>

enum {
    GO_ON = 0,
    STOP = -1,
    FINISHED = 1,
};

typedef struct builder {
    msgpack_zone *zone;
    msgpack_object *next; /* the place of the next object */
    uint64_t announced;
    dref_status problem;
} builder;

/* The parser hands these around in place of objects. */
typedef msgpack_object *place;

static inline place build_root(builder *self)
{
    return self->next;
}

static inline place take(builder *self, msgpack_object_type type, place *out_place)
{
    self->next->type = type;
    return *out_place = self->next;
}

/* ---- Values ---- */

static inline int build_nil(builder *self, place *out_place)
{
    take(self, MSGPACK_OBJECT_NIL, out_place);
    return GO_ON;
}

static inline int build_bool(builder *self, bool value, place *out_place)
{
    take(self, MSGPACK_OBJECT_BOOLEAN, out_place)->via.u64 = 0;
    self->next->via.boolean = value;
    return GO_ON;
}

static inline int build_uint64(builder *self, uint64_t value, place *out_place)
{
    take(self, MSGPACK_OBJECT_POSITIVE_INTEGER, out_place)->via.u64 = value;
    return GO_ON;
}

static inline int build_int64(builder *self, int64_t value, place *out_place)
{
    if (value >= 0)
        return build_uint64(self, (uint64_t)value, out_place);

    take(self, MSGPACK_OBJECT_NEGATIVE_INTEGER, out_place)->via.i64 = value;
    return GO_ON;
}

static inline int build_double(builder *self, double value, place *out_place)
{
    take(self, MSGPACK_OBJECT_FLOAT64, out_place)->via.f64 = value;
    return GO_ON;
}

static inline int build_str(builder *self, const char *all, const char *start, uint32_t size,
                            place *out_place)
{
    (void)all;
    take(self, MSGPACK_OBJECT_STR, out_place)->via.str = (msgpack_object_str){size, start};
    return GO_ON;
}

static inline int build_bin(builder *self, const char *all, const char *start, uint32_t size,
                            place *out_place)
{
    (void)all;
    take(self, MSGPACK_OBJECT_BIN, out_place)->via.bin = (msgpack_object_bin){size, start};
    return GO_ON;
}

static inline int build_ext(builder *self, const char *all, const char *start, uint32_t size,
                            place *out_place)
{
    build_bin(self, all, start, size, out_place);
    self->next->type = MSGPACK_OBJECT_EXT;
    return size > 0 ? GO_ON : STOP;
}

#define build_true(self, out_place) build_bool(self, true, out_place)
#define build_false(self, out_place) build_bool(self, false, out_place)
#define build_uint8 build_uint64
#define build_uint16 build_uint64
#define build_uint32 build_uint64
#define build_int8 build_int64
#define build_int16 build_int64
#define build_int32 build_int64
#define build_float build_double

/* ---- Containers ---- */

/* There is one place to spare after the items. If the container is a map's key, the value goes
 * there, since nothing is called in between. */
static inline int open_container(builder *self, uint64_t count, place *out_place)
{
    self->announced += count;
    if (self->announced > DREF_MAX_OBJECTS) {
        self->problem = DREF_LIMIT_EXCEEDED;
        return STOP;
    }

    place items = msgpack_zone_malloc(self->zone, (count + 1) * sizeof *items);
    if (!items) {
        self->problem = DREF_OUT_OF_MEMORY;
        return STOP;
    }

    (*out_place)->via.array = (msgpack_object_array){(uint32_t)count, items};
    self->next = items;
    return GO_ON;
}

static inline int build_array(builder *self, uint32_t count, place *out_place)
{
    take(self, MSGPACK_OBJECT_ARRAY, out_place);
    return open_container(self, count, out_place);
}

static inline int build_array_item(builder *self, const place *array, place item)
{
    (void)array;
    self->next = item + 1;
    return GO_ON;
}

static inline int build_map(builder *self, uint32_t count, place *out_place)
{
    take(self, MSGPACK_OBJECT_MAP, out_place);
    return open_container(self, 2 * (uint64_t)count, out_place);
}

/* Nobody reads a map, so each entry takes the place of the last. */
static inline int build_map_item(builder *self, const place *map, place key, place value)
{
    (void)map;
    (void)value;
    self->next = key;
    return GO_ON;
}

/* ---- The parser ---- */

#define msgpack_unpack_struct(name) struct parser##name
#define msgpack_unpack_func(result, name) static inline result parser##name
#define msgpack_unpack_callback(name) build##name
#define msgpack_unpack_object place
#define msgpack_unpack_user builder
#include <msgpack/unpack_template.h>

dref_status dref_unpack(msgpack_zone *zone, dref_view bytes, msgpack_object *out_object)
{
    struct parser_context parser;
    parser.user = (builder){zone, out_object, 0, DREF_INVALID_ARGUMENT};
    parser_init(&parser);

    size_t end = 0;
    if (parser_execute(&parser, bytes.data, bytes.size, &end) == FINISHED && end == bytes.size)
        return DREF_OK;
    return parser.user.problem;
}
