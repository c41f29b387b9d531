#include "protocol/proof.h"

#include <errno.h>
#include <mbedtls/constant_time.h>
#include <mbedtls/md.h>
#include <string.h>
#include <unistd.h>

#include "protocol/codec.h"

#define CONTEXT "dref key proof 1"

enum {
    CALLER,
    LISTENER,
};

void dref_proof_init(dref_proof *proof, const dref_credentials *credentials, bool is_caller,
                     bool is_encrypted)
{
    *proof = (dref_proof){
        .client = credentials->keys->client,
        .worker = credentials->keys->worker,
        .roles = credentials->roles,
        .is_caller = is_caller,
        .is_encrypted = is_encrypted,
    };
}

void dref_proof_fini(dref_proof *proof)
{
    explicit_bzero(proof, sizeof *proof);
}

static int own_end(const dref_proof *proof)
{
    return proof->is_caller ? CALLER : LISTENER;
}

static int other_end(const dref_proof *proof)
{
    return proof->is_caller ? LISTENER : CALLER;
}

/* The role, the scheme and the signer are all signed, so a proof is good for nothing else: not the
 * other way, not at another kind of listener, and not on TLS if it was seen in the clear. */
static dref_status sign(const dref_proof *proof, int signer, uint8_t out_mac[DREF_PROOF_SIZE],
                        dref_error *err)
{
    uint8_t purpose[] = {(uint8_t)proof->roles, proof->is_encrypted, (uint8_t)signer};
    uint8_t text[sizeof CONTEXT - 1 + sizeof purpose + sizeof proof->nonces];
    uint8_t *next = mempcpy(text, CONTEXT, sizeof CONTEXT - 1);
    next = mempcpy(next, purpose, sizeof purpose);
    memcpy(next, proof->nonces, sizeof proof->nonces);

    const dref_secret *secret = proof->roles == DREF_ROLE_CLIENT ? &proof->client : &proof->worker;
    if (mbedtls_md_hmac(mbedtls_md_info_from_type(MBEDTLS_MD_SHA256), secret->bytes,
                        sizeof secret->bytes, text, sizeof text, out_mac) != 0)
        return dref_fail(err, DREF_OUT_OF_MEMORY, "no memory to prove a key");
    return DREF_OK;
}

/* ---- Saying ---- */

static dref_status say_hello(dref_bytes *reply, dref_error *err)
{
    dref_message hello = dref_hello_message();
    return dref_encode(reply, &hello, err);
}

static dref_status say(dref_bytes *reply, dref_message_kind kind, unsigned role,
                       const uint8_t bytes[DREF_PROOF_SIZE], dref_error *err)
{
    dref_view view = {(const char *)bytes, DREF_PROOF_SIZE};
    return dref_encode(reply, &(dref_message){.kind = kind, .evidence = {view, role}}, err);
}

static dref_status say_challenge(const dref_proof *proof, dref_bytes *reply, dref_error *err)
{
    return say(reply, DREF_MESSAGE_CHALLENGE, proof->roles, proof->nonces[own_end(proof)], err);
}

static dref_status say_proof(const dref_proof *proof, dref_bytes *reply, dref_error *err)
{
    uint8_t mac[DREF_PROOF_SIZE];
    DREF_TRY(sign(proof, own_end(proof), mac, err));
    return say(reply, DREF_MESSAGE_PROOF, 0, mac, err);
}

dref_status dref_proof_begin(dref_proof *proof, dref_bytes *reply, dref_error *err)
{
    if (getentropy(proof->nonces[own_end(proof)], DREF_PROOF_SIZE) != 0)
        return dref_fail_errno(err, errno, "cannot get random bytes");
    if (!proof->is_caller)
        return DREF_OK;

    DREF_TRY(say_hello(reply, err));
    return say_challenge(proof, reply, err);
}

/* ---- Hearing ---- */

static dref_status expect(const dref_message *message, dref_message_kind kind, dref_error *err)
{
    if (message->kind != kind || message->evidence.bytes.size != DREF_PROOF_SIZE)
        return dref_fail(err, DREF_PERMISSION_DENIED,
                         "on TCP a key must be proved first, but a message of kind %d came that is "
                         "no part of a proof",
                         (int)message->kind);
    return DREF_OK;
}

static dref_status hear_hello(const dref_proof *proof, const dref_message *message,
                              dref_bytes *reply, dref_error *err)
{
    if (proof->is_caller)
        return dref_hello_check(message, "the listener", "the caller", err);

    DREF_TRY(dref_hello_check(message, "the caller", "the listener", err));
    return say_hello(reply, err);
}

static dref_status hear_challenge(dref_proof *proof, const dref_message *message, dref_bytes *reply,
                                  dref_error *err)
{
    DREF_TRY(expect(message, DREF_MESSAGE_CHALLENGE, err));
    memcpy(proof->nonces[other_end(proof)], message->evidence.bytes.data, DREF_PROOF_SIZE);

    /* TCP can connect a caller to itself, while nothing listens on a port that callers draw from.
     */
    if (memcmp(proof->nonces[CALLER], proof->nonces[LISTENER], DREF_PROOF_SIZE) == 0)
        return dref_fail(err, DREF_UNAVAILABLE, "the other end only echoes this one");
    if (proof->is_caller)
        return say_proof(proof, reply, err);

    unsigned role = message->evidence.role;
    bool is_one_role = (role & (role - 1)) == 0;
    if (!is_one_role || !(role & proof->roles))
        return dref_fail(err, DREF_PERMISSION_DENIED, "%s",
                         proof->roles == DREF_ROLE_PEER
                             ? "this is a worker's address, which only other workers may call"
                             : "this is a controller's address, for its clients and workers");

    proof->roles = role;
    return say_challenge(proof, reply, err);
}

static dref_status hear_proof(const dref_proof *proof, const dref_message *message,
                              dref_bytes *reply, dref_error *err)
{
    uint8_t expected[DREF_PROOF_SIZE];
    DREF_TRY(expect(message, DREF_MESSAGE_PROOF, err));
    DREF_TRY(sign(proof, other_end(proof), expected, err));

    if (mbedtls_ct_memcmp(expected, message->evidence.bytes.data, DREF_PROOF_SIZE) != 0)
        return dref_fail(err, DREF_PERMISSION_DENIED, "the %s's %s key is not this cluster's",
                         proof->is_caller ? "listener" : "caller",
                         proof->roles == DREF_ROLE_CLIENT ? "client" : "worker");
    return proof->is_caller ? DREF_OK : say_proof(proof, reply, err);
}

/* It comes from a stranger, so it must not pass for a claim, or for success. */
static dref_status hear_refusal(const dref_error *refusal, dref_error *err)
{
    bool is_final =
        refusal->code == DREF_PERMISSION_DENIED || refusal->code == DREF_VERSION_MISMATCH;
    dref_status code = is_final ? refusal->code : DREF_UNAVAILABLE;
    return dref_fail(err, code, "refused: %s", refusal->message);
}

static dref_status hear(dref_proof *proof, const dref_message *message, dref_bytes *reply,
                        dref_error *err)
{
    if (message->kind == DREF_MESSAGE_REFUSED)
        return hear_refusal(message->notice.error, err);
    if (proof->stage == DREF_PROOF_AWAITS_HELLO)
        return hear_hello(proof, message, reply, err);
    if (proof->stage == DREF_PROOF_AWAITS_CHALLENGE)
        return hear_challenge(proof, message, reply, err);
    return hear_proof(proof, message, reply, err);
}

dref_status dref_proof_hear(dref_proof *proof, const dref_message *message, dref_bytes *reply,
                            dref_error *err)
{
    DREF_TRY(hear(proof, message, reply, err));
    proof->stage++;
    return DREF_OK;
}
