/* Frames from anyone: each is decoded, must survive a round trip, and goes on to the controller's
 * core, all of whose own messages must be well-formed in turn. It also goes to both ends of a
 * proof of keys, which it must never convince. */
#include <string.h>

#include "common/clock.h"
#include "common/map.h"
#include "controller/core.h"
#include "protocol/codec.h"
#include "protocol/proof.h"
#include "protocol/unpack.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/wire.h"

typedef struct stage {
    dref_core *core;
    uint64_t connections[WIRE_ENDS]; /* or 0, once the core has closed one */
    uint64_t last_connection;
    bool refused;
    bool has_repeated;
    dref_map known;       /* pairs of a connection and a session that it has been told of */
    dref_proof proofs[2]; /* the listener's and the caller's */
    dref_decoder heard;
    dref_decoder spare;
    dref_bytes frame;
    dref_bytes first;
    dref_bytes second;
} stage;

static void require_round_trip(stage *s, const dref_message *message)
{
    dref_message again;
    dref_bytes_truncate(&s->first, 0);
    dref_bytes_truncate(&s->second, 0);

    REQUIRE(dref_encode(&s->first, message, NULL) == DREF_OK);
    REQUIRE(dref_decode(&s->spare, dref_bytes_view(&s->first), &again, NULL) == DREF_OK);
    REQUIRE(dref_encode(&s->second, &again, NULL) == DREF_OK);
    REQUIRE(s->first.size == s->second.size);
    REQUIRE(memcmp(s->first.data, s->second.data, s->first.size) == 0);
}

static bool is_same_object(const msgpack_object *ours, const msgpack_object *theirs)
{
    if (theirs->type == MSGPACK_OBJECT_FLOAT32 || theirs->type == MSGPACK_OBJECT_FLOAT64)
        return ours->type == MSGPACK_OBJECT_FLOAT64 && ours->via.u64 == theirs->via.u64;
    if (theirs->type == MSGPACK_OBJECT_MAP || theirs->type == MSGPACK_OBJECT_EXT)
        return ours->type == theirs->type;
    if (theirs->type != MSGPACK_OBJECT_ARRAY)
        return msgpack_object_equal(*ours, *theirs);

    bool is_same = ours->type == theirs->type && ours->via.array.size == theirs->via.array.size;
    for (size_t i = 0; is_same && i < theirs->via.array.size; i++)
        is_same = is_same_object(&ours->via.array.ptr[i], &theirs->via.array.ptr[i]);
    return is_same;
}

/* With the smallest chunks, the zone gives most containers memory of their own. */
static void require_objects_of_library(dref_view body)
{
    msgpack_zone zone;
    msgpack_object ours;
    msgpack_object theirs;
    REQUIRE(msgpack_zone_init(&zone, 1));

    dref_status status = dref_unpack(&zone, body, &ours);
    if (status != DREF_LIMIT_EXCEEDED) {
        bool is_read =
            msgpack_unpack(body.data, body.size, NULL, &zone, &theirs) == MSGPACK_UNPACK_SUCCESS;
        REQUIRE(is_read == (status == DREF_OK));
        REQUIRE(!is_read || is_same_object(&ours, &theirs));
    }
    msgpack_zone_destroy(&zone);
}

static void require_commands(stage *s, dref_view frames)
{
    for (dref_view frame; dref_frame_take(&frames, &frame);) {
        dref_message message;
        REQUIRE(dref_decode(&s->spare, frame, &message, NULL) == DREF_OK);
        REQUIRE(message.kind == DREF_MESSAGE_COMMAND);
    }
    REQUIRE(frames.size == 0);
}

static uint64_t pair(uint64_t connection, uint64_t session)
{
    return connection << 48 | session;
}

static void require_known_session(stage *s, uint64_t connection, const dref_message *message)
{
    if (message->kind == DREF_MESSAGE_SESSION)
        REQUIRE(dref_map_insert(&s->known, pair(connection, message->session.id)));
    else if (message->kind == DREF_MESSAGE_END)
        dref_map_remove(&s->known, pair(connection, message->session.id));
    else if (message->kind == DREF_MESSAGE_BATCH && message->batch.session)
        REQUIRE(dref_map_find(&s->known, pair(connection, message->batch.session)));
}

static void perform(void *context, const dref_action *action)
{
    stage *s = context;
    const dref_message *message = action->message;
    REQUIRE(action->connection != 0 && action->connection <= s->last_connection);

    if (!message) {
        for (int end = 0; end < WIRE_ENDS; end++) {
            if (s->connections[end] == action->connection)
                s->connections[end] = 0;
        }
        return;
    }

    dref_bytes_truncate(&s->first, 0);
    REQUIRE(dref_encode(&s->first, message, NULL) == DREF_OK);
    if (message->kind == DREF_MESSAGE_BATCH)
        require_commands(s, message->batch.commands);
    require_known_session(s, action->connection, message);
    s->refused |= message->kind == DREF_MESSAGE_REFUSED;
}

static void begin_proof(stage *s, bool is_caller)
{
    static const dref_keyring keys = {.client = {{1}}, .worker = {{2}}};
    unsigned roles = is_caller ? DREF_ROLE_CLIENT : DREF_ROLE_CLIENT | DREF_ROLE_WORKER;
    dref_proof_init(&s->proofs[is_caller], &(dref_credentials){&keys, roles}, is_caller, false);
    REQUIRE(dref_proof_begin(&s->proofs[is_caller], &s->second, NULL) == DREF_OK);
}

static void require_doubt(stage *s, const dref_message *message)
{
    for (int is_caller = 0; is_caller <= 1; is_caller++) {
        dref_error err;
        if (dref_proof_hear(&s->proofs[is_caller], message, &s->second, &err) != DREF_OK)
            begin_proof(s, is_caller);
        REQUIRE(s->proofs[is_caller].stage != DREF_PROOF_DONE);
    }
}

/* ---- What the ends do ---- */

static void happen(stage *s, dref_event_kind kind, uint64_t connection)
{
    dref_core_step(s->core, &(dref_event){kind, connection, .reason = "it hung up"});
}

static void reconnect(stage *s, int end)
{
    if (s->connections[end])
        happen(s, DREF_EVENT_CLOSED, s->connections[end]);
    s->connections[end] = ++s->last_connection;
    happen(s, DREF_EVENT_OPENED, s->connections[end]);
}

/* The core may change a message, so each delivery decodes it anew. */
static void deliver_frame(stage *s, int end, int times)
{
    dref_view frame = dref_bytes_view(&s->frame);

    for (int i = 0; i < times; i++) {
        dref_message message;
        dref_error err;
        if (dref_core_queue(s->core, s->connections[end], frame) > 0)
            continue;
        if (dref_decode(&s->heard, frame, &message, &err) != DREF_OK) {
            s->refused = true;
            return;
        }

        if (i == 0) {
            require_round_trip(s, &message);
            require_doubt(s, &message);
        }
        if (s->connections[end])
            dref_core_step(s->core, &(dref_event){DREF_EVENT_MESSAGE, s->connections[end], &message,
                                                  .frame = frame});
    }
}

/* The frame gets memory of its own size, so that ASan sees a read beyond it. */
static void say(stage *s, int end, dref_view body, int times)
{
    uint32_t length = (uint32_t)body.size;
    dref_bytes_fini(&s->frame);
    s->frame.size = sizeof length + body.size;
    s->frame.data = malloc(s->frame.size);
    REQUIRE(s->frame.data);

    memcpy(s->frame.data, &length, sizeof length);
    memcpy(s->frame.data + sizeof length, body.data, body.size);
    require_objects_of_library((dref_view){s->frame.data + sizeof length, body.size});
    deliver_frame(s, end, times);
}

static void introduce(stage *s, int end, dref_message second)
{
    const dref_message messages[] = {dref_hello_message(), second};
    for (size_t i = 0; i < DREF_COUNT(messages); i++) {
        dref_bytes_truncate(&s->frame, 0);
        REQUIRE(dref_encode(&s->frame, &messages[i], NULL) == DREF_OK);
        deliver_frame(s, end, 1);
    }
}

static void set_up(stage *s)
{
    dref_core_config config = {.epoch = WIRE_EPOCH,
                               .heartbeat_limit_ns = DREF_SECOND,
                               .perform = perform,
                               .context = s,
                               .started = WIRE_STARTED,
                               .quotas = {.sessions = 4, .registers = 6, .names = 3}};
    REQUIRE(dref_core_create(&config, &s->core, NULL) == DREF_OK);
    begin_proof(s, false);
    begin_proof(s, true);
    for (int end = 0; end < WIRE_ENDS; end++)
        reconnect(s, end);

    static const dref_join cpu = {.name = "a", .revision = DREF_PROTOCOL_REVISION};
    static const dref_join gpu = {
        .name = "b", .revision = DREF_PROTOCOL_REVISION, .gpu.uuid = "GPU-1"};
    introduce(s, WIRE_CPU_WORKER, (dref_message){DREF_MESSAGE_JOIN, .join = &cpu});
    introduce(s, WIRE_ALICE, (dref_message){.kind = DREF_MESSAGE_CONNECT});
    introduce(s, WIRE_GPU_WORKER, (dref_message){DREF_MESSAGE_JOIN, .join = &gpu});
    introduce(s, WIRE_BOB, (dref_message){.kind = DREF_MESSAGE_CONNECT});
    REQUIRE(!s->refused);
}

static void play(stage *s, dref_view record)
{
    int end = (uint8_t)record.data[0] % WIRE_ENDS;
    wire_act act = (uint8_t)record.data[0] / WIRE_ENDS % WIRE_ACTS;
    dref_view body = {record.data + 1, record.size - 1};

    if (act == WIRE_RECONNECT)
        reconnect(s, end);
    else if (act == WIRE_TICK)
        happen(s, DREF_EVENT_TICK, 0);
    else
        say(s, end, body, act == WIRE_REPEAT && !s->has_repeated ? WIRE_REPEATS : 1);

    s->has_repeated |= act == WIRE_REPEAT;
    if (act != WIRE_SAY_IN_BURST)
        happen(s, DREF_EVENT_QUIET, 0);
}

bool fuzz_run(dref_view input)
{
    stage s = {0};
    set_up(&s);

    const char *end = input.data + input.size;
    for (const char *start = input.data; start < end;) {
        const char *mark = memmem(start, (size_t)(end - start), WIRE_MARK, strlen(WIRE_MARK));
        if (mark != start)
            play(&s, (dref_view){start, (size_t)((mark ? mark : end) - start)});
        start = mark ? mark + strlen(WIRE_MARK) : end;
    }

    dref_core_destroy(s.core);
    dref_map_fini(&s.known);
    dref_decoder_fini(&s.heard);
    dref_decoder_fini(&s.spare);
    dref_bytes_fini(&s.frame);
    dref_bytes_fini(&s.first);
    dref_bytes_fini(&s.second);
    return !s.refused;
}
