/* dref-worker: its flags, and what it opens once. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/config.h"
#include "common/log.h"
#include "common/service.h"
#include "common/text.h"
#include "protocol/stream.h"
#include "worker/daemon.h"
#include "worker/devices.h"
#include "worker/estate.h"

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
    "  --controller URL     where the controller listens, or will: ipc://PATH\n"
    "  --name NAME          unique in the cluster (default HOST-PID)\n"
    "  --device DEVICE      cpu (the default), cuda:N or cuda:UUID; cuda is cuda:0\n"
    "  --threads N          for kernels on the CPU (default: every usable core)\n"
    "  --memory-limit SIZE  for tensors, as in 512M or 2G (default: what the device holds)\n"
    "  --session-memory-limit SIZE\n"
    "                       for the tensors of any one session (default: no more than the above)\n"
    "  --allow FOLDER       lets clients load files from there; may be repeated (default: none)\n"
    "  --list-devices       shows this host's devices, and what keeps any from use\n"
    "  --help, --version\n"
    "\n"
    "DREF_LOG=error|warning|info|debug sets how much is logged.\n";

typedef struct settings {
    dref_worker_setup setup;
    dref_backend_config backend;
    dref_folders allowed;
    bool lists_devices;
    bool json;
    char default_name[DREF_MAX_WORKER_NAME + 1];
} settings;

static dref_status apply_flag(settings *self, int flag, dref_error *err)
{
    const char *path;
    int64_t threads;

    switch (flag) {
    case 'c':
        self->setup.controller = optarg;
        return dref_url_path(optarg, &path, err);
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
        {"name", required_argument, NULL, 'n'},
        {"device", required_argument, NULL, 'd'},
        {"threads", required_argument, NULL, 't'},
        {"memory-limit", required_argument, NULL, 'm'},
        {"session-memory-limit", required_argument, NULL, 's'},
        {"allow", required_argument, NULL, 'a'},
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
    if (!self->setup.controller && !self->lists_devices)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "--controller is required");
    return DREF_OK;
}

static void name_by_default(settings *self)
{
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    dref_text_format(self->default_name, sizeof self->default_name, "%.48s-%d", host, getpid());
    self->setup.name = self->default_name;
}

static dref_status run(settings *self, dref_error *err)
{
    if (self->lists_devices)
        return dref_devices_print(self->json, err);

    dref_worker_setup *setup = &self->setup;
    DREF_TRY(dref_backend_create(&self->backend, &setup->backend, err));
    if (setup->memory_limit == 0)
        setup->memory_limit = setup->backend->memory_size;

    dref_status status = dref_library_create(setup->backend, &setup->library, err);
    if (status == DREF_OK)
        status = dref_estate_create(setup->backend, setup->memory_limit, &setup->estate, err);
    if (status == DREF_OK)
        status = dref_daemon_run(setup, err);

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
        dref_log(DREF_LOG_ERROR, "%s: %s", dref_status_name(err.code), err.message);
        exit_code = EXIT_FAILURE;
    }

    dref_folders_fini(&self.allowed);
    return exit_code;
}
