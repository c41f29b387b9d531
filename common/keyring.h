/* A cluster's keys, as `dref keygen` writes them: one file of PEM blocks for each kind of holder.
 * No message quotes what is in one. */
#ifndef DREF_COMMON_KEYRING_H
#define DREF_COMMON_KEYRING_H

#include "common/status.h"

enum {
    DREF_SECRET_SIZE = 32,
    DREF_MAX_PEM = 2048,
};

/* The labels of a key file's blocks. Its first certificate is the authority's. */
#define DREF_PEM_CLIENT_KEY "DREF CLIENT KEY"
#define DREF_PEM_WORKER_KEY "DREF WORKER KEY"
#define DREF_PEM_CERTIFICATE "CERTIFICATE"
#define DREF_PEM_PRIVATE_KEY "EC PRIVATE KEY"
#define DREF_PEM_BEGIN(label) "-----BEGIN " label "-----"
#define DREF_PEM_END(label) "-----END " label "-----"

/* Certificates name what their holder is, not where, so they serve at any address. */
#define DREF_CONTROLLER_SUBJECT "dref-controller"
#define DREF_WORKER_SUBJECT "dref-worker"

typedef enum dref_holder {
    DREF_HOLDER_CLIENT,
    DREF_HOLDER_WORKER,
    DREF_HOLDER_CONTROLLER,
    DREF_HOLDER_COUNT,
} dref_holder;

typedef struct dref_secret {
    uint8_t bytes[DREF_SECRET_SIZE];
} dref_secret;

/* What the file lacks, and its holder does not need, is zero. */
typedef struct dref_keyring {
    dref_secret client;
    dref_secret worker;
    char authority[DREF_MAX_PEM];
    char certificate[DREF_MAX_PEM];
    char private_key[DREF_MAX_PEM];
} dref_keyring;

/* "client.key", for one: the file's name in keygen's folder, and among systemd's credentials. */
const char *dref_keyring_file_name(dref_holder holder);

/* Reads `path` or, if that is NULL, the holder's systemd credential. With neither it fails with
 * `permission_denied`, and says how to make keys for `url`. So it does if the file lacks a key that
 * the holder needs, or is open to other users. */
dref_status dref_keyring_load(dref_keyring *keys, dref_holder holder, const char *path,
                              const char *url, dref_error *err);

/* Wipes them. */
void dref_keyring_fini(dref_keyring *keys);

#endif
