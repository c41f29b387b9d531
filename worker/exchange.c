/* A stripe travels in its packed form, cut into pieces of DREF_PIECE bytes and a last shorter one.
 * Each pass moves at most one piece each way for each member, so no member starves another. */
#include "worker/exchange.h"

#include <string.h>

void dref_exchange_init(dref_exchange *exchange, dref_team *team, dref_round round)
{
    exchange->team = team;
    exchange->round = round;
    exchange->source = NULL;
    exchange->target = NULL;
    exchange->reducer = NULL;
    memset(exchange->lanes, 0, (size_t)team->count * sizeof *exchange->lanes);
}

static size_t next_size(const dref_stripe *stripe, size_t done)
{
    return DREF_MIN_OF(dref_stripe_size(stripe) - done, DREF_PIECE);
}

bool dref_exchange_post(dref_exchange *exchange, int index)
{
    dref_lane *lane = &exchange->lanes[index];
    size_t size = next_size(&lane->outgoing, lane->sent);
    if (size == 0)
        return false;

    dref_message piece = {
        .kind = DREF_MESSAGE_PIECE,
        .parcel = {.offset = lane->sent, .size = size},
    };
    dref_source source = {exchange->source, lane->outgoing};
    if (!dref_team_post(exchange->team, index, exchange->round, &piece, &source))
        return false;

    lane->sent += size;
    return true;
}

/* These bytes from a member, or NULL if they have not come. */
static const char *peek(dref_exchange *exchange, int index, size_t offset, size_t size)
{
    const dref_parcel *piece =
        dref_team_peek(exchange->team, index, exchange->round, DREF_MESSAGE_PIECE);
    if (!piece)
        return NULL;

    if (piece->offset != offset || piece->size != size) {
        dref_team_refuse(exchange->team, index, "the wrong piece of a tensor");
        return NULL;
    }
    return piece->data.data;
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
    dref_lane *lane = &exchange->lanes[index];
    size_t size = next_size(&lane->incoming, lane->received);
    if (size == 0)
        return false;

    char spare[DREF_PIECE];
    bool is_own = index == exchange->team->self;
    const char *data = is_own ? own_piece(exchange, lane->received, size, spare)
                              : peek(exchange, index, lane->received, size);
    if (!data)
        return true;

    dref_stripe_unpack(&lane->incoming, exchange->target, lane->received, size, data);
    if (!is_own)
        dref_team_release(exchange->team, index);
    lane->received += size;
    return lane->received < dref_stripe_size(&lane->incoming);
}

static bool reduce(dref_exchange *exchange)
{
    dref_team *team = exchange->team;
    dref_lane *lane = &exchange->lanes[team->self];
    size_t size = next_size(&lane->incoming, lane->received);
    if (size == 0)
        return false;

    const char *pieces[DREF_MAX_WORKERS];
    bool all_here = true;
    for (int i = 0; i < team->count; i++) {
        if (i != team->self) {
            pieces[i] = peek(exchange, i, lane->received, size);
            all_here &= pieces[i] != NULL;
        }
    }
    if (!all_here)
        return true;

    char spare[DREF_PIECE];
    pieces[team->self] = own_piece(exchange, lane->received, size, spare);
    dref_reducer_run(exchange->reducer, pieces, team->count, size,
                     exchange->target + lane->incoming.offset + lane->received);

    for (int i = 0; i < team->count; i++) {
        if (i != team->self)
            dref_team_release(team, i);
    }
    lane->received += size;
    return lane->received < dref_stripe_size(&lane->incoming);
}

static bool send_to_others(dref_exchange *exchange)
{
    dref_team *team = exchange->team;
    bool more = false;

    for (int turn = 1; turn < team->count; turn++) {
        int index = (team->self + turn) % team->count;
        if (dref_exchange_post(exchange, index))
            dref_team_flush(team, index);

        const dref_lane *lane = &exchange->lanes[index];
        more |= lane->sent < dref_stripe_size(&lane->outgoing);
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
    do {
        bool more_to_send = send_to_others(exchange);
        if (!receive_from_all(exchange) && !more_to_send)
            return true;
    } while (dref_team_wait(exchange->team, false));
    return false;
}
