#include "daemon/report_writer.h"

#include "daemon/base.h"

enum { MOST_LEVELS = 8, TEXT_WIDTH = 100 };

typedef struct level {
    const char *what; /* NULL for a list, and at the top */
    bool is_list, has_members;
    char labels[1200];
} level;

struct report_writer {
    gstage_format format;
    FILE *out;
    char *text;
    size_t size;
    level levels[MOST_LEVELS];
    level *top;
    int indent, column;
    VECTOR(char *) metrics; /* each name's lines must stand together, so they are sorted last */
};

report_writer *report_writer_create(gstage_format format) {
    report_writer *w = must_allocate(sizeof *w);
    w->format = format;
    w->top = w->levels;
    must((w->out = open_memstream(&w->text, &w->size)));
    if (format == GSTAGE_FORMAT_JSON)
        fputc('{', w->out);
    return w;
}

static int compare_lines(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

char *report_writer_finish(report_writer *w) {
    assert(w->top == w->levels);
    VECTOR_SORT(&w->metrics, compare_lines);
    VECTOR_EACH (line, &w->metrics) {
        fputs(*line, w->out);
        free(*line);
    }
    if (w->format != GSTAGE_FORMAT_PROMETHEUS)
        fputs(w->format == GSTAGE_FORMAT_JSON ? "}\n" : "\n", w->out);
    must(!fclose(w->out));
    char *text = w->text;
    free(w->metrics.items);
    free(w);
    return text;
}

static void json_member(report_writer *w, const char *key) {
    fputs(w->top->has_members ? ", " : "", w->out);
    if (key)
        fprintf(w->out, "\"%s\": ", key);
    w->top->has_members = true;
}

static void open_level(report_writer *w, const char *json_key, const char *what,
                       const char *title) {
    if (w->format == GSTAGE_FORMAT_JSON) {
        json_member(w, json_key);
        fputc(what ? '{' : '[', w->out);
    } else if (w->format == GSTAGE_FORMAT_TEXT && what) {
        w->column = fprintf(w->out, "\n%*s%s%s%s:", w->indent, "", what, *title ? " " : "", title);
        w->indent += 2;
    }
    assert(w->top + 1 < w->levels + MOST_LEVELS);
    w->top[1] = (level){.what = what, .is_list = !what};
    memcpy(w->top[1].labels, w->top->labels, sizeof w->top->labels);
    w->top++;
}

void report_section(report_writer *w, const char *name) {
    open_level(w, name, name, "");
}

void report_list(report_writer *w, const char *name) {
    open_level(w, name, NULL, "");
}

static void add_label(level *to, const char *name, const char *value) {
    char *at = to->labels + strlen(to->labels);
    at += sprintf(at, "%s%s=\"", at == to->labels ? "" : ",", name);
    for (; *value; value++)
        at += sprintf(at, strchr("\"\\\n", *value) ? "\\%c" : "%c", *value == '\n' ? 'n' : *value);
    sprintf(at, "\"");
}

void report_item(report_writer *w, const char *what, const char *key, const char *value) {
    bool is_number = !strcmp(key, "rank");
    open_level(w, NULL, what, is_number ? value : text_quote(value).text);
    add_label(w->top, what, value);
    if (w->format == GSTAGE_FORMAT_JSON && is_number)
        report_number(w, key, strtoull(value, NULL, 10));
    else if (w->format == GSTAGE_FORMAT_JSON)
        report_text(w, key, value);
}

void report_end(report_writer *w) {
    assert(w->top > w->levels);
    if (w->format == GSTAGE_FORMAT_JSON)
        fputc(w->top->is_list ? ']' : '}', w->out);
    w->indent -= w->top->is_list ? 0 : 2;
    w->top--;
}

static bool ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && !strcmp(text + strlen(text) - strlen(ending), ending);
}

static void text_member(report_writer *w, const char *key, const char *value) {
    char words[64];
    snprintf(words, sizeof words, "%s", key);
    if (ends_with(key, "_bytes") || ends_with(key, "_seconds"))
        *strrchr(words, '_') = '\0';
    for (char *gap; (gap = strchr(words, '_'));)
        *gap = ' ';
    w->column += fprintf(w->out, "%s", w->top->has_members ? "," : "");
    if (w->column + strlen(words) + strlen(value) + 3 > TEXT_WIDTH)
        w->column = fprintf(w->out, "\n%*s", w->indent + 1, "");
    w->column += fprintf(w->out, "%s%s %s", w->column ? " " : "", words, value);
    w->top->has_members = true;
}

void report_text(report_writer *w, const char *key, const char *value) {
    if (w->format == GSTAGE_FORMAT_JSON) {
        json_member(w, key);
        text_print_quoted(w->out, value);
    } else if (w->format == GSTAGE_FORMAT_TEXT) {
        text_member(w, key, value);
    }
}

static void figure(report_writer *w, const char *key, const char *exact, const char *readable) {
    if (w->format == GSTAGE_FORMAT_JSON) {
        json_member(w, key);
        fputs(exact, w->out);
    } else if (w->format == GSTAGE_FORMAT_TEXT) {
        text_member(w, key, readable);
    } else {
        const char *what = w->top->what;
        char *line;
        must(asprintf(&line, w->top->labels[0] ? "gstage_%s%s%s{%s} %s\n" : "gstage_%s%s%s%s %s\n",
                      what ? what : "", what ? "_" : "", key, w->top->labels, exact) > 0);
        must(VECTOR_PUSH(&w->metrics, line));
    }
}

void report_number(report_writer *w, const char *key, uint64_t value) {
    char exact[32];
    snprintf(exact, sizeof exact, "%" PRIu64, value);
    figure(w, key, exact, ends_with(key, "_bytes") ? text_size(value).text : exact);
}

void report_real(report_writer *w, const char *key, double value) {
    char exact[48];
    char readable[48];
    snprintf(exact, sizeof exact, "%.6f", value);
    snprintf(readable, sizeof readable, "%.2f%s", value, ends_with(key, "_seconds") ? " s" : "");
    figure(w, key, exact, readable);
}
