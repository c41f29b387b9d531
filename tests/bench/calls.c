/* calls COUNT: pipelines tiny calls to every worker, and prints the seconds taken and the results.
 *
 * Each call adds 1 to the last one's output, into a fresh register, so a worker ends with COUNT. */
#include <dref.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static dref_status count_up(dref_session *session, long count, dref_reg *total, dref_error *err)
{
    for (long i = 0; i < count; i++) {
        dref_arg args[] = {DREF_LAST(*total), DREF_FLOAT(1)};
        dref_status status =
            dref_call(session, "add", args, 2, NULL, 0, &(dref_options){DREF_HERE}, total, err);
        if (status != DREF_OK)
            return status;
    }
    return dref_sync(session, DREF_FOREVER, err);
}

static dref_status print_totals(dref_session *session, dref_reg total, dref_error *err)
{
    for (int rank = 0; rank < dref_num_workers(session); rank++) {
        dref_value value;
        dref_read_options options = {.worker = rank};
        dref_status status = dref_get(session, total, &options, DREF_FOREVER, &value, err);
        if (status != DREF_OK)
            return status;

        printf("%.0f\n", *(const float *)value.data);
        dref_value_fini(&value);
    }
    return DREF_OK;
}

static dref_status measure(dref_session *session, long count, dref_error *err)
{
    dref_type type = {.dtype = DREF_F32, .rank = 1, .shape = {1}};
    dref_reg total;
    dref_status status = dref_zeros(session, &type, NULL, NULL, &total, err);
    if (status != DREF_OK)
        return status;

    double start = now();
    status = count_up(session, count, &total, err);
    if (status != DREF_OK)
        return status;

    printf("%.9f\n", now() - start);
    return print_totals(session, total, err);
}

int main(int argc, char **argv)
{
    long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (count <= 0) {
        fputs("usage: calls COUNT\n", stderr);
        return 2;
    }

    dref_session *session = NULL;
    dref_error err;
    dref_status status = dref_connect(NULL, &session, &err);
    if (status == DREF_OK)
        status = measure(session, count, &err);
    dref_close(session);

    if (status != DREF_OK)
        fprintf(stderr, "calls: %s: %s\n", dref_status_name(status), err.message);
    return status == DREF_OK ? 0 : 1;
}
