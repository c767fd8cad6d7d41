#include "client/cli/table.h"

#include "common/util.h"

#include <limits.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

static int width_of(const char *text) {
    wchar_t wide[sizeof(phrase)];
    size_t length = mbstowcs(wide, text, LENGTH(wide));
    int width = length == (size_t)-1 ? -1 : wcswidth(wide, length);
    return width < 0 ? (int)strlen(text) : width;
}

static int larger(int a, int b) {
    return a > b ? a : b;
}

void table_measure(table *t, const phrase *cells) {
    for (int i = 0; i < t->count; i++)
        t->needed[i] = larger(t->needed[i], width_of(cells[i].text));
}

static int terminal_width(void) {
    struct winsize size;
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) || !size.ws_col ? INT_MAX : size.ws_col;
}

void table_begin(table *t) {
    int widths[TABLE_COLUMNS] = {0};
    int total = 0;
    int gaps = -1;
    phrase heads[TABLE_COLUMNS];
    for (int i = 0; i < t->count; i++) {
        snprintf(heads[i].text, sizeof heads[i].text, "%s", t->columns[i].head);
        if (t->needed[i] || !t->columns[i].optional) {
            total += widths[i] = larger(t->needed[i], width_of(heads[i].text));
            gaps++;
        }
    }
    int room = terminal_width();
    for (int i = 0; i < t->count && total + gaps > room; i++) {
        if (t->columns[i].is_spare) {
            total -= widths[i];
            widths[i] = 0;
            gaps--;
        }
    }
    int gap = total + 2 * gaps > room ? 1 : 2;
    int excess = larger(total + gap * gaps - room, 0);
    for (int i = 0; i < t->count; i++)
        if (t->columns[i].yields)
            widths[i] = larger(widths[i] - excess, width_of(heads[i].text));
    if (gap == t->gap && !memcmp(widths, t->shown, sizeof widths))
        return;
    t->gap = gap;
    memcpy(t->shown, widths, sizeof widths);
    table_print(t, heads);
}

void table_print(const table *t, const phrase *cells) {
    int edge = 0; /* where the column begins */
    int at = 0;
    for (int i = 0; i < t->count; i++) {
        if (!t->shown[i])
            continue;
        const char *text = *cells[i].text ? cells[i].text : "-";
        int width = width_of(text);
        int from = t->columns[i].to_left ? edge : edge + t->shown[i] - width;
        printf("%*s%s", from - at, "", text);
        at = from + width;
        if (width > t->shown[i]) {
            putchar('\n');
            at = 0;
        }
        edge += t->shown[i] + t->gap;
    }
    putchar('\n');
}
