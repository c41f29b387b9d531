/* What links and listeners share about nng's streams. */
#ifndef DREF_PROTOCOL_STREAM_H
#define DREF_PROTOCOL_STREAM_H

#include "protocol/link.h"

struct nng_stream;

/* Checks that `url` is one that dref can use, and gives its socket's path. */
dref_status dref_url_path(const char *url, const char **out_path, dref_error *err);

/* Call before using nng. Fails in the child of a process that has used it, where nng would abort.
 */
dref_status dref_stream_enter(dref_error *err);

/* True in such a child. Inherited links must not be touched there, not even to destroy them. */
bool dref_stream_forked(void);

/* Fails with nng's words for `result`, and the code that suits it. */
dref_status dref_stream_fail(dref_error *err, int result);

/* Makes a link of a connected stream, which it owns from then on, even if it returns NULL. */
dref_link *dref_link_adopt(struct nng_stream *stream, dref_waker waker);

#endif
