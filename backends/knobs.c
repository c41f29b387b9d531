#include "backends/knobs.h"

#include <stdio.h>
#include <string.h>

#include "common/text.h"

#define DEFAULT_TEXT "default"

enum {
    LONGEST_QUOTE = 64
};

/* A stretch of a setting's text. */
typedef struct word {
    const char *start;
    int length;
} word;

static word trim(const char *start, size_t length)
{
    for (; length > 0 && *start == ' '; length--)
        start++;
    while (length > 0 && start[length - 1] == ' ')
        length--;
    return (word){start, (int)DREF_MIN_OF(length, LONGEST_QUOTE)};
}

static bool spells(word given, const char *text)
{
    return strlen(text) == (size_t)given.length && memcmp(given.start, text, strlen(text)) == 0;
}

static void add_to_list(dref_setting_text *list, const char *separator, const char *item)
{
    size_t size = strlen(list->text);
    dref_text_format(list->text + size, sizeof list->text - size, "%s%s", size ? separator : "",
                     item);
}

static dref_status find_knob(const dref_knobs *knobs, word name, int *out_index, dref_error *err)
{
    dref_setting_text names = {""};
    for (*out_index = 0; *out_index < knobs->count; ++*out_index) {
        if (spells(name, knobs->items[*out_index].name))
            return DREF_OK;
        add_to_list(&names, ", ", knobs->items[*out_index].name);
    }
    return dref_fail(err, DREF_INVALID_ARGUMENT, "there is no knob '%.*s'; this device has %s",
                     name.length, name.start, names.text[0] ? names.text : "none");
}

static dref_status find_value(const dref_knob *knob, word digits, int32_t *out_value,
                              dref_error *err)
{
    *out_value = 0;
    if (spells(digits, "0"))
        return DREF_OK;

    dref_setting_text values = {""};
    for (int i = 0; i < DREF_MAX_KNOB_VALUES && knob->values[i]; i++) {
        char text[16];
        snprintf(text, sizeof text, "%d", knob->values[i]);
        *out_value = knob->values[i];
        if (spells(digits, text))
            return DREF_OK;
        add_to_list(&values, ", ", text);
    }
    return dref_fail(err, DREF_INVALID_ARGUMENT,
                     "knob '%s' cannot be '%.*s'; it takes %s, or 0 for its default", knob->name,
                     digits.length, digits.start, values.text);
}

/* `given` has a bit for each knob that the text has set so far. */
static dref_status parse_item(const dref_knobs *knobs, const char *item, size_t length,
                              uint32_t *given, dref_setting *setting, dref_error *err)
{
    const char *equals = memchr(item, '=', length);
    if (!equals) {
        word whole = trim(item, length);
        return dref_fail(err, DREF_INVALID_ARGUMENT,
                         "a schedule is 'default' or 'KNOB=VALUE,...', and '%.*s' has no '='",
                         whole.length, whole.start);
    }

    int index;
    size_t name_length = (size_t)(equals - item);
    DREF_TRY(find_knob(knobs, trim(item, name_length), &index, err));
    if (*given >> index & 1)
        return dref_fail(err, DREF_INVALID_ARGUMENT, "knob '%s' is given twice",
                         knobs->items[index].name);

    *given |= 1u << index;
    return find_value(&knobs->items[index], trim(equals + 1, length - name_length - 1),
                      &setting->values[index], err);
}

dref_status dref_setting_parse(const dref_knobs *knobs, const char *text, dref_setting *out_setting,
                               dref_error *err)
{
    *out_setting = (dref_setting){0};
    word whole = trim(text, strlen(text));
    if (whole.length == 0 || spells(whole, DEFAULT_TEXT))
        return DREF_OK;

    for (uint32_t given = 0;; text++) {
        size_t length = strcspn(text, ",");
        DREF_TRY(parse_item(knobs, text, length, &given, out_setting, err));
        text += length;
        if (!*text)
            return DREF_OK;
    }
}

dref_setting_text dref_setting_format(const dref_knobs *knobs, const dref_setting *setting)
{
    dref_setting_text list = {""};
    for (int i = 0; i < knobs->count; i++) {
        char item[LONGEST_QUOTE];
        dref_text_format(item, sizeof item, "%s=%d", knobs->items[i].name, setting->values[i]);
        if (setting->values[i])
            add_to_list(&list, ",", item);
    }
    return list.text[0] ? list : (dref_setting_text){DEFAULT_TEXT};
}

bool dref_setting_equal(const dref_setting *a, const dref_setting *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}
