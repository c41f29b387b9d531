/* dref-worker: its flags, and what it opens once. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/config.h"
#include "common/log.h"
#include "common/service.h"
#include "common/text.h"
#include "worker/daemon.h"
#include "worker/devices.h"
#include "worker/estate.h"
#include "worker/tool.h"

enum {
    EXIT_USAGE = 2,
    MAX_THREADS = 1024,
};

static const char usage[] =
    "Usage: dref-worker --controller URL [FLAG...]\n"
    "       dref-worker --list-devices [--json]\n"
    "\n"
    "Holds tensors on one device, and runs a controller's commands on them.\n"
    "\n"
    "  --controller URL     where the controller listens, or will:\n"
    "                       ipc://PATH, tcp://HOST:PORT or tls+tcp://HOST:PORT\n"
    "  --key-file FILE      the worker.key of 'dref keygen', which TCP needs\n"
    "  --bind [SCHEME://]HOST[:PORT]\n"
    "                       where to listen for other workers (default: the controller's scheme,\n"
    "                       the address from which the controller is reached, and any free port)\n"
    "  --advertise HOST[:PORT]\n"
    "                       what they are to dial, if that differs\n"
    "  --name NAME          unique in the cluster (default HOST-PID)\n"
    "  --device DEVICE      cpu (the default), cuda:N or cuda:UUID; cuda is cuda:0\n"
    "  --threads N          for kernels on the CPU (default: every usable core)\n"
    "  --memory-limit SIZE  for tensors, as in 512M or 2G (default: what the device holds)\n"
    "  --session-memory-limit SIZE\n"
    "                       for the tensors of any one session (default: no more than the above)\n"
    "  --tune WHEN          off (the default), or first-use: search for a call's fastest schedule\n"
    "                       when the cache has none\n"
    "  --allow FOLDER       lets clients load files from there; may be repeated (default: none)\n"
    "  --list-devices       shows this host's devices, and what keeps any from use\n"
    "  --help, --version\n"
    "\n"
    "DREF_LOG=error|warning|info|debug sets how much is logged.\n";

typedef struct settings {
    dref_worker_setup setup;
    dref_backend_config backend;
    dref_folders allowed;
    const char *key_file;
    const char *bind;
    dref_keyring keys;
    dref_tune_mode tune;
    bool is_tool;
    bool lists_devices;
    bool json;
    char default_name[DREF_MAX_WORKER_NAME + 1];
} settings;

static dref_status parse_host(const char *flag, const char *text, dref_address *address,
                              dref_error *err)
{
    dref_status status = dref_address_parse_host(text, address, err);
    if (status != DREF_OK)
        dref_error_prefix(err, "%s cannot use '%s'", flag, text);
    return status;
}

static dref_status choose_site(dref_peer_site *site, const char *bind, dref_error *err)
{
    dref_scheme own = bind ? dref_scheme_of(bind) : DREF_SCHEME_IPC;
    dref_scheme controllers = dref_scheme_of(site->controller_url);
    site->bound.scheme = own == DREF_SCHEME_IPC ? controllers : own;
    if (site->bound.scheme == DREF_SCHEME_IPC && (bind || site->advertised.host[0]))
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "with a controller on ipc://, --bind must start with tcp:// or "
                         "tls+tcp://, and --advertise needs it");

    size_t prefix = own == DREF_SCHEME_IPC ? 0 : strlen(dref_scheme_prefix(own));
    if (bind)
        DREF_TRY(parse_host("--bind", bind + prefix, &site->bound, err));

    bool can_tell_address = site->advertised.host[0] || controllers != DREF_SCHEME_IPC;
    if (dref_address_is_wildcard(&site->advertised) ||
        (dref_address_is_wildcard(&site->bound) && !can_tell_address))
        return dref_fail(
            err, DREF_INVALID_ARGUMENT,
            "other workers cannot dial a wildcard; --advertise an address of this host");
    return DREF_OK;
}

static dref_status apply_flag(settings *self, int flag, dref_error *err)
{
    dref_address address;
    int64_t threads;

    switch (flag) {
    case 'c':
        self->setup.site.controller_url = optarg;
        return dref_address_parse(optarg, &address, err);
    case 'k':
        self->key_file = optarg;
        return DREF_OK;
    case 'b':
        self->bind = optarg;
        return DREF_OK;
    case 'A':
        return parse_host("--advertise", optarg, &self->setup.site.advertised, err);
    case 'n':
        self->setup.name = optarg;
        return dref_text_check_name("--name", optarg, DREF_MAX_WORKER_NAME, err);
    case 'd':
        self->backend.device = optarg;
        return DREF_OK;
    case 't':
        DREF_TRY(dref_config_integer("--threads", optarg, 1, MAX_THREADS, &threads, err));
        self->backend.threads = (int)threads;
        return DREF_OK;
    case 'm':
        return dref_config_size("--memory-limit", optarg, &self->setup.memory_limit, err);
    case 's':
        return dref_config_size("--session-memory-limit", optarg, &self->setup.session_memory_limit,
                                err);
    case 'a':
        return dref_folders_add(&self->allowed, optarg, err);
    case 'u':
        return dref_config_tune_mode("--tune", optarg, &self->tune, err);
    case 'o':
        self->is_tool = true;
        return DREF_OK;
    case 'l':
        self->lists_devices = true;
        return DREF_OK;
    case 'j':
        self->json = true;
        return DREF_OK;
    case 'h':
        fputs(usage, stdout);
        exit(EXIT_SUCCESS);
    case 'V':
        printf("dref-worker %s (protocol %d)\n", DREF_VERSION, DREF_PROTOCOL_VERSION);
        exit(EXIT_SUCCESS);
    case DREF_FLAGS_WORD:
        return dref_fail(err, DREF_INVALID_ARGUMENT, "'%s' is not a flag", optarg);
    default:
        return DREF_OK;
    }
}

static dref_status parse_flags(int argc, char **argv, settings *self, dref_error *err)
{
    static const struct option flags[] = {
        {"controller", required_argument, NULL, 'c'},
        {"key-file", required_argument, NULL, 'k'},
        {"bind", required_argument, NULL, 'b'},
        {"advertise", required_argument, NULL, 'A'},
        {"name", required_argument, NULL, 'n'},
        {"device", required_argument, NULL, 'd'},
        {"threads", required_argument, NULL, 't'},
        {"memory-limit", required_argument, NULL, 'm'},
        {"session-memory-limit", required_argument, NULL, 's'},
        {"allow", required_argument, NULL, 'a'},
        {"tune", required_argument, NULL, 'u'},
        {"tool", no_argument, NULL, 'o'},
        {"list-devices", no_argument, NULL, 'l'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {"version", no_argument, NULL, 'V'},
        {0},
    };

    for (int flag = 0; flag != DREF_FLAGS_END;) {
        DREF_TRY(dref_service_next_flag(argc, argv, flags, &flag, err));
        DREF_TRY(apply_flag(self, flag, err));
    }

    if (self->json && !self->lists_devices)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "--json goes with --list-devices");
    if (self->lists_devices || self->is_tool)
        return DREF_OK;
    if (!self->setup.site.controller_url)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "--controller is required");
    return choose_site(&self->setup.site, self->bind, err);
}

static void name_by_default(settings *self)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    dref_text_format(self->default_name, sizeof self->default_name, "%.48s-%d", host, getpid());
    self->setup.name = self->default_name;
}

static void log_failure(const dref_error *failure)
{
    dref_log(DREF_LOG_ERROR, "%s: %s", dref_status_name(failure->code), failure->message);
}

static dref_status run(settings *self, dref_error *err)
{
    if (self->lists_devices)
        return dref_devices_print(self->json, err);
    if (self->is_tool)
        return dref_tool_serve(err);

    dref_worker_setup *setup = &self->setup;
    if (setup->site.bound.scheme != DREF_SCHEME_IPC) {
        const char *url = self->bind ? self->bind : setup->site.controller_url;
        DREF_TRY(dref_keyring_load(&self->keys, DREF_HOLDER_WORKER, self->key_file, url, err));
        setup->site.keys = &self->keys;
    }

    DREF_TRY(dref_backend_create(&self->backend, &setup->backend, err));
    if (setup->memory_limit == 0)
        setup->memory_limit = setup->backend->memory_size;

    dref_status status = dref_library_create(setup->backend, &setup->library, err);
    if (status == DREF_OK && self->tune == DREF_TUNE_FIRST_USE)
        dref_library_tune_first_use(setup->library);
    if (status == DREF_OK)
        status = dref_estate_create(setup->backend, setup->memory_limit, &setup->estate, err);
    if (status == DREF_OK)
        status = dref_daemon_run(setup, err);

    /* The exit handlers of a device's libraries may wait for it, and so for ever. */
    if (setup->backend->poisoned) {
        log_failure(status == DREF_OK ? &setup->backend->poison : err);
        _exit(EXIT_FAILURE);
    }

    dref_estate_destroy(setup->estate);
    dref_library_destroy(setup->library);
    dref_backend_destroy(setup->backend);
    return status;
}

int main(int argc, char **argv)
{
    settings self = {.setup.allowed = &self.allowed, .backend.device = "cpu"};
    name_by_default(&self);

    dref_error err;
    int exit_code = EXIT_SUCCESS;
    if (dref_service_init("dref-worker", &err) != DREF_OK ||
        parse_flags(argc, argv, &self, &err) != DREF_OK) {
        fprintf(stderr, "dref-worker: %s\nTry 'dref-worker --help'.\n", err.message);
        exit_code = EXIT_USAGE;
    } else if (run(&self, &err) != DREF_OK) {
        log_failure(&err);
        exit_code = EXIT_FAILURE;
    }

    dref_folders_fini(&self.allowed);
    dref_keyring_fini(&self.keys);
    return exit_code;
}
