/* Inputs and results are pieces of one round, at their offsets in the whole tensor, which tell them
 * apart. Each kind comes in order. */
#include "worker/rally.h"

#include <string.h>

enum {
    LINE = 64,
    LEAD = 2 * DREF_PIECE, /* of the inputs sent over the results back: this end's share of trays */
};

/* How far each half has got, as offsets in the tensor. */
typedef struct half {
    size_t passed; /* its inputs have been sent, or else its results */
    size_t done;   /* it is in the target */
    size_t end;
} half;

typedef struct rally {
    const dref_exchange *exchange;
    dref_team *team;
    int other;
    half ours;
    half theirs;
} rally;

static size_t size_at(const half *part, size_t offset)
{
    return DREF_MIN_OF(part->end - offset, DREF_PIECE);
}

/* Sends the half's next piece out of `tensor`; or, if that is NULL, as it lies on its tray. */
static bool pass(rally *self, half *part, const char *tensor)
{
    dref_message piece;
    piece.kind = DREF_MESSAGE_PIECE;
    piece.parcel.offset = part->passed;
    piece.parcel.size = size_at(part, part->passed);
    dref_source source = {tensor, dref_stripe_run(0, part->end)};
    if (!dref_team_post(self->team, self->other, self->exchange->round, &piece,
                        tensor ? &source : NULL))
        return false;

    dref_team_flush(self->team, self->other);
    part->passed += piece.parcel.size;
    return true;
}

static void reduce(rally *self, const dref_parcel *piece)
{
    const dref_exchange *exchange = self->exchange;
    bool is_next_to_pass = self->ours.passed == self->ours.done;
    char *tray = is_next_to_pass ? dref_peer_tray(self->team->peers[self->other]) : NULL;

    const char *inputs[2];
    inputs[self->team->self] = exchange->source + piece->offset;
    inputs[self->other] = piece->data.data;
    dref_reducer_run(exchange->reducer, inputs, 2, piece->size, exchange->target + piece->offset,
                     tray);

    self->ours.done += piece->size;
    dref_team_release(self->team, self->other);
    if (tray)
        pass(self, &self->ours, NULL);
}

static void collect(rally *self, const dref_parcel *piece)
{
    memcpy(self->exchange->target + piece->offset, piece->data.data, piece->size);
    self->theirs.done += piece->size;
    dref_team_release(self->team, self->other);
}

static bool is_next_of(const half *part, const dref_parcel *piece)
{
    return part->done < part->end && piece->offset == part->done &&
           piece->size == size_at(part, part->done);
}

static void receive(rally *self)
{
    const dref_parcel *piece =
        dref_team_peek(self->team, self->other, self->exchange->round, DREF_MESSAGE_PIECE);
    if (!piece)
        return;

    if (is_next_of(&self->ours, piece))
        reduce(self, piece);
    else if (is_next_of(&self->theirs, piece) && piece->offset < self->theirs.passed)
        collect(self, piece);
    else
        dref_team_refuse(self->team, self->other, "the wrong piece of a tensor");
}

/* True when all is done. */
static bool make_pass(rally *self)
{
    half *ours = &self->ours;
    half *theirs = &self->theirs;
    while (theirs->passed < DREF_MIN_OF(theirs->done + LEAD, theirs->end)) {
        if (!pass(self, theirs, self->exchange->source))
            break;
    }

    if (ours->done < ours->end || theirs->done < theirs->end)
        receive(self);
    if (ours->passed < ours->done)
        pass(self, ours, self->exchange->target);
    return ours->passed == ours->end && theirs->done == theirs->end;
}

bool dref_rally_run(const dref_exchange *exchange)
{
    dref_team *team = exchange->team;
    size_t size = dref_stripe_size(&exchange->lanes[team->self].incoming);
    size_t middle = size / 2 / LINE * LINE;
    half halves[2] = {{0, 0, middle}, {middle, middle, size}};

    int other = !team->self;
    rally self = {exchange, team, other, halves[team->self], halves[other]};
    while (!make_pass(&self)) {
        if (!dref_team_wait(team, false))
            return false;
    }
    return true;
}
