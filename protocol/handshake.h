/* Runs a proof (proof.h) on a stream that has just connected, against a deadline. It reads no byte
 * beyond the proof's last, and has room for just one small frame. */
#ifndef DREF_PROTOCOL_HANDSHAKE_H
#define DREF_PROTOCOL_HANDSHAKE_H

#include "protocol/link.h"

struct nng_stream;
typedef struct dref_handshake dref_handshake;

/* `ended` is called once for each start, on one of nng's threads and with no lock held. From then
 * on the handshake may be started again. NULL if there is no memory. */
dref_handshake *dref_handshake_create(dref_waker ended);

/* Waits for `ended` to return if it is running, but may not call it. Accepts NULL. */
void dref_handshake_destroy(dref_handshake *handshake);

/* Copies `proof`, and borrows the stream until it has ended. A failure closes the stream. */
void dref_handshake_start(dref_handshake *handshake, struct nng_stream *stream,
                          const dref_proof *proof);

/* Makes it fail soon. False if it is too late for that. */
bool dref_handshake_abort(dref_handshake *handshake, const dref_error *cause);

/* Once it has ended: the role that the caller has proved, or why it has not. */
dref_status dref_handshake_result(const dref_handshake *handshake, dref_caller_role *out_role,
                                  dref_error *err);

#endif
