#include "backends/choice.h"

const char *dref_chooser_name(dref_chooser chooser)
{
    static const char *const names[] = {
        [DREF_CHOOSER_DEFAULT] = "default",
        [DREF_CHOOSER_FALLBACK] = "fallback",
        [DREF_CHOOSER_CACHE] = "tuned",
        [DREF_CHOOSER_USER] = "pinned",
    };
    return names[chooser];
}
