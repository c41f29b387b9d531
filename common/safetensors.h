/* The safetensors format, and the index.json that spreads a checkpoint over several such files. */
#ifndef DREF_COMMON_SAFETENSORS_H
#define DREF_COMMON_SAFETENSORS_H

#include <jansson.h>

#include "common/source.h"

#define DREF_SAFETENSORS_METADATA "__metadata__"

/* A header. A zeroed one is empty. */
typedef struct dref_safetensors {
    json_t *entries; /* by key, without the metadata */
    uint64_t data_offset;
} dref_safetensors;

dref_status dref_safetensors_read_header(const dref_source *source, dref_safetensors *out_header,
                                         dref_error *err);

/* Entries are checked only here, so that one of a dtype that dref lacks spoils no other. */
dref_status dref_safetensors_find(const dref_source *source, const dref_safetensors *header,
                                  const char *key, dref_stored *out_stored, dref_error *err);

/* Reads an index's object of file names by key, which the caller releases. */
dref_status dref_safetensors_read_index(const dref_source *source, json_t **out_files,
                                        dref_error *err);

/* The format's name for a dtype, or NULL if it has none. */
const char *dref_safetensors_dtype(dref_dtype dtype);

#endif
