/* A set of ranks. A zeroed one is empty. */
#ifndef DREF_PROTOCOL_RANKSET_H
#define DREF_PROTOCOL_RANKSET_H

#include "common/status.h"

typedef struct dref_rankset {
    uint64_t words[DREF_MAX_WORKERS / 64];
} dref_rankset;

static inline bool dref_rankset_has(const dref_rankset *set, int rank)
{
    return set->words[rank / 64] >> (rank % 64) & 1;
}

static inline void dref_rankset_add(dref_rankset *set, int rank)
{
    set->words[rank / 64] |= UINT64_C(1) << (rank % 64);
}

static inline void dref_rankset_remove(dref_rankset *set, int rank)
{
    set->words[rank / 64] &= ~(UINT64_C(1) << (rank % 64));
}

static inline void dref_rankset_merge(dref_rankset *set, const dref_rankset *other)
{
    for (size_t i = 0; i < DREF_COUNT(set->words); i++)
        set->words[i] |= other->words[i];
}

static inline bool dref_rankset_is_empty(const dref_rankset *set)
{
    uint64_t any = 0;
    for (size_t i = 0; i < DREF_COUNT(set->words); i++)
        any |= set->words[i];
    return any == 0;
}

/* How many members are below `rank`, which may be DREF_MAX_WORKERS. */
static inline int dref_rankset_count_below(const dref_rankset *set, int rank)
{
    int count = 0;
    for (int i = 0; i < rank; i++)
        count += dref_rankset_has(set, i);
    return count;
}

static inline int dref_rankset_count(const dref_rankset *set)
{
    int count = 0;
    for (size_t i = 0; i < DREF_COUNT(set->words); i++)
        count += __builtin_popcountll(set->words[i]);
    return count;
}

/* The lowest member from `rank` up, or -1. */
static inline int dref_rankset_next(const dref_rankset *set, int rank)
{
    for (; rank < DREF_MAX_WORKERS; rank = (rank / 64 + 1) * 64) {
        uint64_t rest = set->words[rank / 64] >> (rank % 64);
        if (rest)
            return rank + __builtin_ctzll(rest);
    }
    return -1;
}

/* Ranks 0 to `count` - 1. */
static inline dref_rankset dref_rankset_all(int count)
{
    dref_rankset set = {0};
    for (int rank = 0; rank < count; rank++)
        dref_rankset_add(&set, rank);
    return set;
}

static inline dref_rankset dref_rankset_of(int rank)
{
    dref_rankset set = {0};
    dref_rankset_add(&set, rank);
    return set;
}

#define DREF_RANKSET_EACH(rank, set)                                                               \
    for (int(rank) = dref_rankset_next(set, 0); (rank) >= 0;                                       \
         (rank) = dref_rankset_next(set, (rank) + 1))

#endif
