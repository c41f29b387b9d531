/* How the two ends of a TCP connection prove a key to each other, without I/O:
 *
 *     caller:    HELLO, CHALLENGE     its role and its nonce
 *     listener:  HELLO, CHALLENGE     its nonce
 *     caller:    PROOF
 *     listener:  PROOF, or at any point REFUSED
 *
 * The listener shows nothing that depends on a key until the caller has proved it. */
#ifndef DREF_PROTOCOL_PROOF_H
#define DREF_PROTOCOL_PROOF_H

#include "common/keyring.h"
#include "protocol/message.h"

/* The keys of one end, and what they are for: the one role that a caller takes, or all that a
 * listener admits. */
typedef struct dref_credentials {
    const dref_keyring *keys;
    unsigned roles;
} dref_credentials;

typedef enum dref_proof_stage {
    DREF_PROOF_AWAITS_HELLO,
    DREF_PROOF_AWAITS_CHALLENGE,
    DREF_PROOF_AWAITS_PROOF,
    DREF_PROOF_DONE,
} dref_proof_stage;

/* It holds copies of the secrets, and may itself be copied before it begins. */
typedef struct dref_proof {
    dref_secret client;
    dref_secret worker;
    unsigned roles; /* once it is done, the caller's */
    bool is_caller;
    bool is_encrypted;
    dref_proof_stage stage;
    uint8_t nonces[2][DREF_PROOF_SIZE]; /* the caller's, and the listener's */
} dref_proof;

void dref_proof_init(dref_proof *proof, const dref_credentials *credentials, bool is_caller,
                     bool is_encrypted);

/* Wipes it. */
void dref_proof_fini(dref_proof *proof);

/* Draws this end's nonce. Both of these append the frames that are to be sent to `reply`. */
dref_status dref_proof_begin(dref_proof *proof, dref_bytes *reply, dref_error *err);

/* A failure ends the proof. */
dref_status dref_proof_hear(dref_proof *proof, const dref_message *message, dref_bytes *reply,
                            dref_error *err);

#endif
