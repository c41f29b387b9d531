#include "client/columns.h"

#include <string.h>

enum {
    MAX_COLUMNS = 16,
    COLUMN_GAP = 2,
};

/* Counts UTF-8 characters: the bytes that do not continue one. */
static int width_of(const char *cell, size_t length)
{
    int width = 0;
    for (size_t i = 0; i < length; i++)
        width += ((unsigned char)cell[i] & 0xc0) != 0x80;
    return width;
}

/* With no `text`, it only measures. */
static void walk(const char *cell, int widths[MAX_COLUMNS], dref_bytes *text)
{
    for (size_t column = 0; *cell;) {
        size_t length = strcspn(cell, "\t\n");
        int width = width_of(cell, length);
        bool ends_row = cell[length] != '\t';
        widths[column] = DREF_MAX_OF(widths[column], width);

        if (text)
            dref_bytes_printf(text, "%.*s%*s", (int)length, cell,
                              ends_row ? 0 : widths[column] - width + COLUMN_GAP,
                              ends_row ? "\n" : "");
        column = ends_row ? 0 : DREF_MIN_OF(column + 1, MAX_COLUMNS - 1);
        cell += length + (cell[length] != '\0');
    }
}

void dref_columns_align(dref_bytes *rows, dref_bytes *text)
{
    text->failed |= rows->failed;
    if (!rows->failed && rows->data) {
        int widths[MAX_COLUMNS] = {0};
        walk(rows->data, widths, NULL);
        walk(rows->data, widths, text);
    }
    dref_bytes_fini(rows);
}
