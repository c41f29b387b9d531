#include "common/service.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "common/log.h"

dref_status dref_service_init(const char *program, dref_error *err)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }

    signal(SIGPIPE, SIG_IGN);
    return dref_log_init(program, err);
}

dref_status dref_service_next_flag(int argc, char **argv, const struct option *flags, int *out_flag,
                                   dref_error *err)
{
    const char *word = argv[optind];
    int index = -1;
    *out_flag = getopt_long(argc, argv, "-:h", flags, &index);

    if (*out_flag == ':')
        return dref_fail(err, DREF_INVALID_ARGUMENT, "'%s' needs a value", word);
    if (*out_flag == '?' ||
        (index >= 0 && strcspn(word, "=") != strlen("--") + strlen(flags[index].name)))
        return dref_fail(err, DREF_INVALID_ARGUMENT, "'%s' is not a flag", word);
    return DREF_OK;
}
