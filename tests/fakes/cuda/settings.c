/* The DREF_FAKE_ variables. They are read at each use, so that a test may change them as it goes.
 */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/config.h"
#include "tests/fakes/cuda/state.h"

enum {
    MAX_RULES = 16
};

typedef struct rule {
    char name[64];
    long nth;
    bool and_later;
    int code;
    int device; /* -1 for any */
    long seen;
} rule;

static struct {
    pthread_mutex_t lock;
    char text[512];
    rule rules[MAX_RULES];
    int count;
} injection = {.lock = PTHREAD_MUTEX_INITIALIZER};

int64_t fake_setting(const char *variable, int64_t fallback, int64_t lowest, int64_t highest)
{
    const char *text = dref_config_text(variable);
    int64_t value = fallback;
    dref_error err;
    if (text && dref_config_integer(variable, text, lowest, highest, &value, &err) != DREF_OK)
        fake_misuse("%s", err.message);
    return value;
}

bool fake_is_held(int device)
{
    const char *path = dref_config_text("DREF_FAKE_HOLD");
    if (!path)
        return false;

    char own[PATH_MAX];
    snprintf(own, sizeof own, "%s.%d", path, device);
    return access(path, F_OK) == 0 || access(own, F_OK) == 0;
}

void fake_trace(const char *what, int device, const char *detail)
{
    const char *path = dref_config_text("DREF_FAKE_TRACE");
    if (!path)
        return;

    /* A daemon may outlive the folder of the test that traced it. */
    int file = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0) {
        dprintf(file, "%s %d %d %s\n", what, device, (int)getpid(), detail);
        close(file);
    }
}

/* rule: NAME ":" NTH ["+"] ":" CODE [":" DEVICE] */
static bool parse_rule(char *text, rule *out_rule)
{
    char *cursor = strchr(text, ':');
    if (!cursor)
        return false;

    *out_rule = (rule){.device = -1};
    snprintf(out_rule->name, sizeof out_rule->name, "%.*s", (int)(cursor - text), text);
    out_rule->nth = strtol(cursor + 1, &cursor, 10);
    out_rule->and_later = *cursor == '+';
    cursor += out_rule->and_later;
    if (out_rule->nth < 1 || *cursor != ':')
        return false;

    out_rule->code = (int)strtol(cursor + 1, &cursor, 10);
    if (*cursor == ':')
        out_rule->device = (int)strtol(cursor + 1, &cursor, 10);
    return *cursor == '\0';
}

static void parse_rules(const char *text)
{
    char copy[sizeof injection.text];
    if (strlen(text) >= sizeof copy)
        fake_misuse("DREF_FAKE_FAIL is too long");
    snprintf(injection.text, sizeof injection.text, "%s", text);
    snprintf(copy, sizeof copy, "%s", text);

    injection.count = 0;
    char *rest = NULL;
    for (char *item = strtok_r(copy, ",", &rest); item; item = strtok_r(NULL, ",", &rest)) {
        if (injection.count == MAX_RULES || !parse_rule(item, &injection.rules[injection.count++]))
            fake_misuse("DREF_FAKE_FAIL has '%s', not NAME:NTH[+]:CODE[:DEVICE]", item);
    }
}

bool fake_is_injected(const char *name, int device, int *out_code)
{
    const char *text = dref_config_text("DREF_FAKE_FAIL");
    if (!text)
        return false;
    const char *gate = dref_config_text("DREF_FAKE_FAIL_WHILE");
    if (gate && access(gate, F_OK) != 0)
        return false;

    pthread_mutex_lock(&injection.lock);
    if (strcmp(text, injection.text) != 0)
        parse_rules(text);

    bool injected = false;
    for (rule *each = injection.rules; each < injection.rules + injection.count; each++) {
        if (strcmp(each->name, name) != 0 || (each->device >= 0 && each->device != device))
            continue;
        each->seen++;
        if (each->seen == each->nth || (each->and_later && each->seen > each->nth)) {
            injected = true;
            *out_code = each->code;
        }
    }
    pthread_mutex_unlock(&injection.lock);
    return injected;
}

bool fake_intercept(const char *function, int *out_code)
{
    int device = fake_current_device();
    fake_trace(function, device, "");
    return fake_is_injected(function, device, out_code);
}
