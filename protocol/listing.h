/* A listing is the text of a program, read and checked: its steps, and the registers they name.
 *
 * A step names *captures*, which are registers of the session, and *locals*, which last for one
 * iteration. The first locals are the parameters, and the rest are temporaries. */
#ifndef DREF_PROTOCOL_LISTING_H
#define DREF_PROTOCOL_LISTING_H

#include "common/map.h"
#include "protocol/codec.h"

typedef struct dref_capture {
    uint64_t reg;
    bool is_stale;        /* the session did not hold it */
    dref_rankset writers; /* the ranks on which some step writes it */
} dref_capture;

/* A zeroed one may be given to `fini`. */
typedef struct dref_listing {
    dref_command *steps; /* each has passed dref_step_check, and gives nothing up */
    size_t step_count;
    dref_capture *captures;
    size_t capture_count;
    size_t parameter_count;
    size_t local_count;

    dref_map by_register; /* the captures */
    dref_decoder decoder;
} dref_listing;

/* Reads what may be anything, for a session of `size` workers. It borrows nothing. */
dref_status dref_listing_init(dref_listing *listing, const dref_op_record *record, int size,
                              dref_error *err);
void dref_listing_fini(dref_listing *listing);

/* The index of a register among the captures, where it must be. */
static inline size_t dref_listing_capture(const dref_listing *listing, uint64_t reg)
{
    return (size_t)((dref_capture *)dref_map_get(&listing->by_register, reg) - listing->captures);
}

/* The places that an iteration takes in the global order: its steps, a fence and a vote. */
static inline uint64_t dref_listing_span(const dref_listing *listing)
{
    return listing->step_count + 2;
}

static inline bool dref_capture_is_written(const dref_capture *capture)
{
    return !capture->is_stale && !dref_rankset_is_empty(&capture->writers);
}

#endif
