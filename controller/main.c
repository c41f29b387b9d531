/* dref-controller: its flags. */
#include <stdio.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/config.h"
#include "common/log.h"
#include "common/service.h"
#include "controller/server.h"
#include "protocol/message.h"

enum {
    EXIT_USAGE = 2
};

#define DEFAULT_HEARTBEAT_LIMIT (5 * DREF_SECOND)
#define SHORTEST_LIMIT 0.1
#define LONGEST_LIMIT 86400.0

static const char usage[] =
    "Usage: dref-controller --listen URL... [FLAG...]\n"
    "\n"
    "Puts the commands of dref's clients in one order, and sends them to its workers.\n"
    "\n"
    "  --listen URL               where clients and workers connect; may be repeated:\n"
    "                             ipc://PATH, tcp://HOST:PORT or tls+tcp://HOST:PORT\n"
    "  --key-file FILE            the controller.key of 'dref keygen', which TCP needs\n"
    "  --heartbeat-limit SECONDS  how long a worker may be silent before it is lost (default 5)\n"
    "  --max-sessions N           at once (default 4096)\n"
    "  --max-registers N          that one session may hold (default 4194304)\n"
    "  --max-names N              in the cluster (default, and at most, 65536)\n"
    "  --help, --version\n"
    "\n"
    "DREF_LOG=error|warning|info|debug sets how much is logged.\n";

static dref_status add_url(dref_server_config *config, const char *url, dref_error *err)
{
    if (config->url_count == DREF_MAX_LISTENERS)
        return dref_fail(err, DREF_LIMIT_EXCEEDED, "--listen takes at most %d addresses",
                         DREF_MAX_LISTENERS);

    config->urls[config->url_count++] = url;
    return DREF_OK;
}

static dref_status parse_limit(const char *text, int64_t *out_ns, dref_error *err)
{
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds >= SHORTEST_LIMIT && seconds <= LONGEST_LIMIT))
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "--heartbeat-limit takes seconds from %g to %g, not '%s'", SHORTEST_LIMIT,
                         LONGEST_LIMIT, text);

    *out_ns = (int64_t)(seconds * DREF_SECOND);
    return DREF_OK;
}

static dref_status parse_quota(const char *flag, int64_t highest, uint64_t *out_quota,
                               dref_error *err)
{
    int64_t quota;
    DREF_TRY(dref_config_integer(flag, optarg, 1, highest, &quota, err));
    *out_quota = (uint64_t)quota;
    return DREF_OK;
}

static dref_status apply_flag(dref_server_config *config, int flag, dref_error *err)
{
    switch (flag) {
    case DREF_FLAGS_WORD:
        if (config->url_count == 0)
            return dref_fail(err, DREF_INVALID_ARGUMENT, "'%s' is not a flag", optarg);
        return add_url(config, optarg, err);
    case 'l':
        return add_url(config, optarg, err);
    case 'k':
        config->key_file = optarg;
        return DREF_OK;
    case 'b':
        return parse_limit(optarg, &config->heartbeat_limit_ns, err);
    case 's':
        return parse_quota("--max-sessions", INT32_MAX, &config->quotas.sessions, err);
    case 'r':
        return parse_quota("--max-registers", INT32_MAX, &config->quotas.registers, err);
    case 'n':
        return parse_quota("--max-names", DREF_MAX_NAMES, &config->quotas.names, err);
    case 'h':
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    case 'V':
        printf("dref-controller %s (protocol %d)\n", DREF_VERSION, DREF_PROTOCOL_VERSION);
        exit(EXIT_SUCCESS);
    default:
        return DREF_OK;
    }
}

static dref_status parse_flags(int argc, char **argv, dref_server_config *config, dref_error *err)
{
    static const struct option flags[] = {
        {"listen", required_argument, NULL, 'l'},
        {"key-file", required_argument, NULL, 'k'},
        {"heartbeat-limit", required_argument, NULL, 'b'},
        {"max-sessions", required_argument, NULL, 's'},
        {"max-registers", required_argument, NULL, 'r'},
        {"max-names", required_argument, NULL, 'n'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };

    for (int flag = 0; flag != DREF_FLAGS_END;) {
        DREF_TRY(dref_service_next_flag(argc, argv, flags, &flag, err));
        DREF_TRY(apply_flag(config, flag, err));
    }

    if (config->url_count == 0)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "--listen is required");
    return DREF_OK;
}

int main(int argc, char **argv)
{
    dref_server_config config = {.heartbeat_limit_ns = DEFAULT_HEARTBEAT_LIMIT};
    dref_error err;
    if (dref_service_init("dref-controller", &err) != DREF_OK ||
        parse_flags(argc, argv, &config, &err) != DREF_OK) {
        fprintf(stderr, "dref-controller: %s\nTry 'dref-controller --help'.\n", err.message);
        return EXIT_USAGE;
    }

    if (dref_server_run(&config, &err) != DREF_OK) {
        dref_log(DREF_LOG_ERROR, "%s: %s", dref_status_name(err.code), err.message);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
