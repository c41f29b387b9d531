/* A stripe travels in its packed form, cut into pieces of the size that suits each connection. Each
 * pass moves at most one piece each way for each member, so no member starves another. */
#include "worker/exchange.h"

#include <string.h>

#include "worker/rally.h"

enum {
    /* How far a reduction's sending may lead its receiving. */
    RING_LEAD = 2 * DREF_PIECE,
    LINK_LEAD = 1 << 20,

    SMALLEST_RALLY = 64 << 10, /* bytes; below, its two more trips cost more than it saves */
};

void dref_exchange_init(dref_exchange *exchange, dref_team *team, dref_round round)
{
    exchange->team = team;
    exchange->round = round;
    exchange->source = NULL;
    exchange->target = NULL;
    exchange->reducer = NULL;
    exchange->is_mutual = false;
    memset(exchange->lanes, 0, (size_t)team->count * sizeof *exchange->lanes);
}

static size_t unsent(const dref_member_lane *lane)
{
    return dref_stripe_size(&lane->outgoing) - lane->sent;
}

static size_t unreceived(const dref_member_lane *lane)
{
    return dref_stripe_size(&lane->incoming) - lane->received;
}

/* A large piece spares a link trips through nng's threads, but takes memory for each member. */
static size_t next_size(const dref_exchange *exchange, const dref_member_lane *lane)
{
    if (unsent(lane) <= DREF_PIECE)
        return unsent(lane);

    size_t pieces = DREF_MAX_OF(DREF_MAX_PIECE / DREF_PIECE / exchange->team->count, 1);
    return DREF_MIN_OF(unsent(lane), pieces * DREF_PIECE);
}

/* Both members find the same, once either has posted anything to the other. */
static bool is_rally(const dref_exchange *exchange)
{
    return exchange->is_mutual &&
           dref_stripe_size(&exchange->lanes[exchange->team->self].incoming) >= SMALLEST_RALLY &&
           dref_team_shares_memory(exchange->team);
}

static void note_bulk(const dref_exchange *exchange, const dref_member_lane *lane)
{
    exchange->team->is_bulky |= unsent(lane) > DREF_PIECE || unreceived(lane) > DREF_PIECE;
}

bool dref_exchange_post(dref_exchange *exchange, int index)
{
    dref_member_lane *lane = &exchange->lanes[index];
    note_bulk(exchange, lane);
    if (unsent(lane) == 0 || is_rally(exchange))
        return false;

    dref_message piece;
    piece.kind = DREF_MESSAGE_PIECE;
    piece.parcel.offset = lane->sent;
    piece.parcel.size = next_size(exchange, lane);
    dref_source source = {exchange->source, lane->outgoing};
    if (!dref_team_post(exchange->team, index, exchange->round, &piece, &source))
        return false;

    lane->sent += piece.parcel.size;
    return true;
}

/* What a member has sent of the bytes that `lane` needs next; empty if nothing has come. */
static dref_view peek(dref_exchange *exchange, int index, const dref_member_lane *lane)
{
    const dref_parcel *piece =
        dref_team_peek(exchange->team, index, exchange->round, DREF_MESSAGE_PIECE);
    if (!piece)
        return (dref_view){0};

    size_t taken = lane->received - piece->offset;
    size_t rest = piece->size - taken;
    if (piece->offset > lane->received || taken >= piece->size || rest > unreceived(lane) ||
        (rest < unreceived(lane) && rest % DREF_WIDEST_ELEMENT != 0)) {
        dref_team_refuse(exchange->team, index, "the wrong piece of a tensor");
        return (dref_view){0};
    }
    return (dref_view){piece->data.data + taken, rest};
}

static const char *own_piece(dref_exchange *exchange, size_t offset, size_t size, char *spare)
{
    dref_source source = {exchange->source, exchange->lanes[exchange->team->self].outgoing};
    exchange->team->advanced = true;
    return dref_source_view(&source, offset, size, spare);
}

/* Each of these takes in one piece if it can, and returns whether more are due. */

static bool receive(dref_exchange *exchange, int index)
{
    dref_member_lane *lane = &exchange->lanes[index];
    if (unreceived(lane) == 0)
        return false;

    char spare[DREF_PIECE];
    bool is_own = index == exchange->team->self;
    size_t size = DREF_MIN_OF(unreceived(lane), DREF_PIECE);
    dref_view piece = is_own ? (dref_view){own_piece(exchange, lane->received, size, spare), size}
                             : peek(exchange, index, lane);
    if (piece.size == 0)
        return true;

    dref_stripe_unpack(&lane->incoming, exchange->target, lane->received, piece.size, piece.data);
    if (!is_own)
        dref_team_release(exchange->team, index);
    lane->received += piece.size;
    return unreceived(lane) > 0;
}

static bool reduce(dref_exchange *exchange)
{
    dref_team *team = exchange->team;
    dref_member_lane *lane = &exchange->lanes[team->self];
    if (unreceived(lane) == 0)
        return false;

    int count = team->count;
    int self = team->self;
    const char *pieces[DREF_MAX_WORKERS];
    size_t sizes[DREF_MAX_WORKERS];
    size_t size = DREF_MIN_OF(unreceived(lane), DREF_PIECE);
    for (int i = 0; i < count; i++) {
        if (i != self) {
            dref_view piece = peek(exchange, i, lane);
            pieces[i] = piece.data;
            sizes[i] = piece.size;
            size = DREF_MIN_OF(size, piece.size);
        }
    }
    if (size == 0)
        return true;

    char spare[DREF_PIECE];
    pieces[self] = own_piece(exchange, lane->received, size, spare);
    dref_reducer_run(exchange->reducer, pieces, count, size,
                     exchange->target + lane->incoming.offset + lane->received, NULL);

    for (int i = 0; i < count; i++) {
        if (i != self && sizes[i] == size)
            dref_team_release(team, i);
    }
    lane->received += size;
    return unreceived(lane) > 0;
}

/* A member that does not run ahead still has its own bytes in its cache when the others' come, and
 * a tray to send on (peer_hatch.h). The one that has reduced least is never kept waiting by this.
 */
static bool is_ahead(const dref_exchange *exchange, int index)
{
    const dref_member_lane *own = &exchange->lanes[exchange->team->self];
    size_t sent = exchange->lanes[index].sent;
    if (!exchange->reducer || unreceived(own) == 0 || sent < own->received + RING_LEAD)
        return false;
    return sent >= own->received + LINK_LEAD || dref_team_shares_memory(exchange->team);
}

static bool send_to_others(dref_exchange *exchange)
{
    dref_team *team = exchange->team;
    bool more = false;

    for (int turn = 1; turn < team->count; turn++) {
        int index = (team->self + turn) % team->count;
        if (!is_ahead(exchange, index) && dref_exchange_post(exchange, index))
            dref_team_flush(team, index);
        more |= unsent(&exchange->lanes[index]) > 0;
    }
    return more;
}

static bool receive_from_all(dref_exchange *exchange)
{
    if (exchange->reducer)
        return reduce(exchange);

    bool more = false;
    for (int i = 0; i < exchange->team->count; i++)
        more |= receive(exchange, i);
    return more;
}

bool dref_exchange_run(dref_exchange *exchange)
{
    if (is_rally(exchange))
        return dref_rally_run(exchange);

    note_bulk(exchange, &exchange->lanes[exchange->team->self]);
    do {
        bool more_to_send = send_to_others(exchange);
        if (!receive_from_all(exchange) && !more_to_send)
            return true;
    } while (dref_team_wait(exchange->team, false));
    return false;
}
