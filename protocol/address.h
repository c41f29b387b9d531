/* Addresses: ipc://PATH, tcp://HOST:PORT and tls+tcp://HOST:PORT. A host is a name, an IPv4
 * address, or an IPv6 address in brackets. */
#ifndef DREF_PROTOCOL_ADDRESS_H
#define DREF_PROTOCOL_ADDRESS_H

#include "protocol/message.h"

typedef enum dref_scheme {
    DREF_SCHEME_IPC,
    DREF_SCHEME_TCP,
    DREF_SCHEME_TLS,
} dref_scheme;

enum {
    DREF_MAX_HOST = DREF_MAX_URL + 1 - sizeof "tls+tcp://:65535"
};

typedef struct dref_address {
    dref_scheme scheme;
    const char *path;             /* on ipc: part of the URL that was parsed */
    char host[DREF_MAX_HOST + 1]; /* otherwise, as in a URL */
    int port;                     /* 0 lets a listener take any that is free */
} dref_address;

typedef struct dref_url_text {
    char text[DREF_MAX_URL + 1];
} dref_url_text;

dref_status dref_address_parse(const char *url, dref_address *out_address, dref_error *err);

/* Sets the host and the port from "HOST" or "HOST:PORT". A missing port is 0. */
dref_status dref_address_parse_host(const char *text, dref_address *address, dref_error *err);

dref_url_text dref_address_format(const dref_address *address);

/* True if the host stands for all of this host's addresses. */
bool dref_address_is_wildcard(const dref_address *address);

bool dref_address_is_loopback(const dref_address *address);

/* "tcp://", for one. */
const char *dref_scheme_prefix(dref_scheme scheme);
const char *dref_scheme_name(dref_scheme scheme);

/* The scheme that a URL starts with; ipc if it starts with none. */
dref_scheme dref_scheme_of(const char *url);

#endif
