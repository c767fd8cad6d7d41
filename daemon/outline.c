#include "daemon/outline.h"

#include "daemon/base.h"

enum { MOST_LEVELS = 8, TEXT_WIDTH = 100 };

typedef struct level {
    const char *what; /* NULL for a list, and at the top */
    bool is_list, has_members;
    char labels[1200];
} level;

struct outline {
    gstage_format format;
    FILE *out;
    char *text;
    size_t size;
    level levels[MOST_LEVELS];
    level *top;
    int indent, column;
    VECTOR(char *) metrics; /* each name's lines must stand together, so they are sorted last */
};

outline *outline_create(gstage_format format) {
    outline *o = must_allocate(sizeof *o);
    o->format = format;
    o->top = o->levels;
    must((o->out = open_memstream(&o->text, &o->size)));
    if (format == GSTAGE_FORMAT_JSON)
        fputc('{', o->out);
    return o;
}

static int compare_lines(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

char *outline_finish(outline *o) {
    VECTOR_SORT(&o->metrics, compare_lines);
    VECTOR_EACH (line, &o->metrics) {
        fputs(*line, o->out);
        free(*line);
    }
    if (o->format != GSTAGE_FORMAT_PROMETHEUS)
        fputs(o->format == GSTAGE_FORMAT_JSON ? "}\n" : "\n", o->out);
    must(!fclose(o->out));
    char *text = o->text;
    free(o->metrics.items);
    free(o);
    return text;
}

static void json_member(outline *o, const char *key) {
    fputs(o->top->has_members ? ", " : "", o->out);
    if (key)
        fprintf(o->out, "\"%s\": ", key);
    o->top->has_members = true;
}

static void open_level(outline *o, const char *json_key, const char *what, const char *title) {
    if (o->format == GSTAGE_FORMAT_JSON) {
        json_member(o, json_key);
        fputc(what ? '{' : '[', o->out);
    } else if (o->format == GSTAGE_FORMAT_TEXT && what) {
        o->column = fprintf(o->out, "\n%*s%s%s%s:", o->indent, "", what, *title ? " " : "", title);
        o->indent += 2;
    }
    o->top[1] = (level){.what = what, .is_list = !what};
    memcpy(o->top[1].labels, o->top->labels, sizeof o->top->labels);
    o->top++;
}

void outline_section(outline *o, const char *name) {
    open_level(o, name, name, "");
}

void outline_list(outline *o, const char *name) {
    open_level(o, name, NULL, "");
}

static void add_label(level *to, const char *name, const char *value) {
    char *at = to->labels + strlen(to->labels);
    at += sprintf(at, "%s%s=\"", at == to->labels ? "" : ",", name);
    for (; *value; value++)
        at += sprintf(at, strchr("\"\\\n", *value) ? "\\%c" : "%c", *value == '\n' ? 'n' : *value);
    sprintf(at, "\"");
}

void outline_item(outline *o, const char *what, const char *key, const char *value) {
    bool is_number = !strcmp(key, "rank");
    open_level(o, NULL, what, is_number ? value : text_quote(value).text);
    add_label(o->top, what, value);
    if (o->format == GSTAGE_FORMAT_JSON && is_number)
        outline_number(o, key, strtoull(value, NULL, 10));
    else if (o->format == GSTAGE_FORMAT_JSON)
        outline_text(o, key, value);
}

void outline_end(outline *o) {
    if (o->format == GSTAGE_FORMAT_JSON)
        fputc(o->top->is_list ? ']' : '}', o->out);
    o->indent -= o->top->is_list ? 0 : 2;
    o->top--;
}

static bool ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && !strcmp(text + strlen(text) - strlen(ending), ending);
}

static void text_member(outline *o, const char *key, const char *value) {
    char words[64];
    snprintf(words, sizeof words, "%s", key);
    if (ends_with(key, "_bytes") || ends_with(key, "_seconds"))
        *strrchr(words, '_') = '\0';
    for (char *gap; (gap = strchr(words, '_'));)
        *gap = ' ';
    o->column += fprintf(o->out, "%s", o->top->has_members ? "," : "");
    if (o->column + strlen(words) + strlen(value) + 3 > TEXT_WIDTH)
        o->column = fprintf(o->out, "\n%*s", o->indent + 1, "");
    o->column += fprintf(o->out, "%s%s %s", o->column ? " " : "", words, value);
    o->top->has_members = true;
}

void outline_text(outline *o, const char *key, const char *value) {
    if (o->format == GSTAGE_FORMAT_JSON) {
        json_member(o, key);
        text_print_quoted(o->out, value);
    } else if (o->format == GSTAGE_FORMAT_TEXT) {
        text_member(o, key, value);
    }
}

static void figure(outline *o, const char *key, const char *exact, const char *readable) {
    if (o->format == GSTAGE_FORMAT_JSON) {
        json_member(o, key);
        fputs(exact, o->out);
    } else if (o->format == GSTAGE_FORMAT_TEXT) {
        text_member(o, key, readable);
    } else {
        const char *what = o->top->what;
        char *line;
        must(asprintf(&line, o->top->labels[0] ? "gstage_%s%s%s{%s} %s\n" : "gstage_%s%s%s%s %s\n",
                      what ? what : "", what ? "_" : "", key, o->top->labels, exact) > 0);
        must(VECTOR_PUSH(&o->metrics, line));
    }
}

void outline_number(outline *o, const char *key, uint64_t value) {
    char exact[32];
    snprintf(exact, sizeof exact, "%" PRIu64, value);
    figure(o, key, exact, ends_with(key, "_bytes") ? text_size(value).text : exact);
}

void outline_real(outline *o, const char *key, double value) {
    char exact[48];
    char readable[48];
    snprintf(exact, sizeof exact, "%.6f", value);
    snprintf(readable, sizeof readable, "%.2f%s", value, ends_with(key, "_seconds") ? " s" : "");
    figure(o, key, exact, readable);
}
