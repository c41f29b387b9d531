/* The first half of decoding: bytes to msgpack's objects. */
#ifndef DREF_PROTOCOL_UNPACK_H
#define DREF_PROTOCOL_UNPACK_H

#include <msgpack.h>

#include "common/bytes.h"

enum {
    DREF_MAX_OBJECTS = 1 << 14
};

/* Reads one object that fills `bytes`, which may hold anything. It borrows from them and from
 * `zone`. A map or an extension has only its type. Fails with `limit_exceeded` if its containers
 * announce over DREF_MAX_OBJECTS in all, with `out_of_memory`, or with `invalid_argument`. */
dref_status dref_unpack(msgpack_zone *zone, dref_view bytes, msgpack_object *out_object);

#endif
