#include "client/tuning.h"

#include <string.h>

#include "client/follower.h"
#include "client/future.h"
#include "client/reserved.h"
#include "client/submit.h"

/* The caller's code runs without the lock, so more may come meanwhile. */
static void tell_news(dref_future *future, dref_follower *follower)
{
    dref_bytes news = future->news;
    future->news = (dref_bytes){0};

    pthread_mutex_unlock(&future->session->lock);
    for (size_t at = 0, size; at < news.size; at += size + 1) {
        size = strlen(news.data + at);
        dref_follower_hear(follower, (dref_view){news.data + at, size});
    }
    dref_bytes_fini(&news);
    pthread_mutex_lock(&future->session->lock);
}

static dref_status follow(dref_future *future, dref_follower *follower, dref_wait *wait,
                          dref_error *err)
{
    while (!future->done || future->news.size > 0) {
        if (future->news.size > 0)
            tell_news(future, follower);
        else
            DREF_TRY(dref_session_wait(future->session, wait, err));
    }

    dref_value nothing;
    return dref_future_take(future, wait, &nothing, err);
}

static dref_status join_answers(const dref_future *future, dref_findings **out_findings,
                                dref_error *err)
{
    dref_bytes json = {0};
    dref_bytes_printf(&json, "{\"workers\": [");
    for (size_t i = 0; i < future->share_count; i++) {
        const dref_bytes *answer = &future->shares[i].head;
        dref_bytes_printf(&json, "%s%s", i ? ", " : "", answer->data ? answer->data : "");
    }
    dref_bytes_printf(&json, "]}");

    dref_status status =
        json.failed
            ? dref_fail(err, DREF_OUT_OF_MEMORY, "no memory for a search's results")
            : dref_findings_create(dref_bytes_view(&json), dref_write_searches, out_findings, err);
    dref_bytes_fini(&json);
    return status;
}

dref_status dref_search_run(dref_session *session, dref_command command,
                            const dref_tune_options *options, dref_findings **out_findings,
                            dref_error *err)
{
    static const dref_tune_options defaults;
    if (!options)
        options = &defaults;

    dref_options ranks = {.on = options->on, .on_count = options->on_count};
    DREF_TRY(DREF_CHECK_RESERVED(options, dref_tune_options, err));
    DREF_TRY(dref_budget_read(options->budget, &command.function.budget_ns, err));
    DREF_TRY(dref_options_apply(session, &ranks, &command, err));
    command.function.force = options->force;

    dref_wait wait = {.timeout = DREF_FOREVER};
    dref_future *future;
    DREF_TRY(dref_future_order(session, command, &(dref_read_options){0}, &wait, &future, err));

    dref_follower follower = {.progress = options->progress};
    dref_status status = follow(future, &follower, &wait, err);
    if (status == DREF_OK)
        status = join_answers(future, out_findings, err);
    else if (!future->done && dref_session_check(session, NULL) == DREF_OK)
        dref_link_send(session->link, &(dref_message){.kind = DREF_MESSAGE_STOP});

    if (status != DREF_OK)
        *out_findings = dref_follower_sum_up(&follower, false);
    dref_follower_fini(&follower);
    dref_future_discard(future);
    return status;
}
