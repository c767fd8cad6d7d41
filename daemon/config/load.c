/* From YAML to settings, with errors that name the file, the line and the key. */
#include "daemon/config/keys.h"
#include "daemon/config/spelling.h"
#include "daemon/config/units.h"

#include <math.h>
#include <strings.h>
#include <yaml.h>

enum { MAX_FILE_SIZE = 1 << 20, MAX_DEPTH = 32, MAX_ANCHORS = 1000, MAX_VALUES = 100000 };
enum { MAX_ENTRIES = 4096 }; /* of one mapping */

typedef struct loader {
    const char *file;
    size_t size;
    yaml_document_t document;
    size_t values; /* visited so far: aliases can multiply them */
    char path[600];
    gstage_error *error;
} loader;

typedef struct entry {
    const char *name;
    yaml_node_t *key, *value;
} entry;

typedef VECTOR(entry) entry_list;

__attribute__((format(printf, 3, 4))) static gstage_status fail_at(loader *l, yaml_mark_t mark,
                                                                   const char *format, ...) {
    char cause[600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    return FAIL(l->error, GSTAGE_INVALID, "%s:%zu: %s%s%s", l->file, mark.line + 1, l->path,
                l->path[0] ? ": " : "", cause);
}

static yaml_node_t *node_at(loader *l, int index) {
    return yaml_document_get_node(&l->document, index);
}

static const char *scalar_of(const yaml_node_t *node) {
    return node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

/* A scalar without quotes. */
static bool is_plain(const yaml_node_t *node) {
    return scalar_of(node) && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
}

static bool is_null(const yaml_node_t *node) {
    const char *text = scalar_of(node);
    return is_plain(node) && (!*text || !strcmp(text, "~") || !strcasecmp(text, "null"));
}

static bool is_merge_key(const yaml_node_t *node) {
    return is_plain(node) && !strcmp(scalar_of(node), "<<");
}

/* Keys of the table may be typed in any case. */
static bool same_key(const char *a, const char *b, bool loosely) {
    return !(loosely ? strcasecmp(a, b) : strcmp(a, b));
}

static const entry *entry_find(const entry_list *list, const char *name, bool loosely) {
    for (size_t i = 0; i < list->count; i++)
        if (same_key(list->items[i].name, name, loosely))
            return &list->items[i];
    return NULL;
}

static gstage_status count_value(loader *l, const yaml_node_t *node, int depth) {
    if (depth > MAX_DEPTH)
        return fail_at(l, node->start_mark, "merge keys refer to themselves, or nest too deeply");
    if (++l->values > MAX_VALUES)
        return fail_at(l, node->start_mark, "aliases expand to more than %d values", MAX_VALUES);
    return GSTAGE_OK;
}

static gstage_status collect(loader *l, yaml_node_t *node, bool loosely, int depth,
                             entry_list *all);

static gstage_status merge(loader *l, yaml_node_t *node, bool loosely, int depth, entry_list *all) {
    if (node->type != YAML_SEQUENCE_NODE)
        return collect(l, node, loosely, depth + 1, all);
    for (yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++)
        TRY(collect(l, node_at(l, *item), loosely, depth + 1, all));
    return GSTAGE_OK;
}

/* Adds a mapping's entries, then those that it merges in. The first of a name stands. */
static gstage_status collect(loader *l, yaml_node_t *node, bool loosely, int depth,
                             entry_list *all) {
    TRY(count_value(l, node, depth));
    if (is_null(node))
        return GSTAGE_OK;
    if (node->type != YAML_MAPPING_NODE)
        return fail_at(l, node->start_mark,
                       "expected `key: value` pairs, with a space after each colon");
    size_t own = all->count;
    yaml_node_pair_t *pairs = node->data.mapping.pairs.start;
    yaml_node_pair_t *end = node->data.mapping.pairs.top;
    for (yaml_node_pair_t *pair = pairs; pair < end; pair++) {
        entry next = {.key = node_at(l, pair->key), .value = node_at(l, pair->value)};
        TRY(count_value(l, next.key, depth));
        if (!(next.name = scalar_of(next.key)))
            return fail_at(l, next.key->start_mark, "a key must be text; put it in quotes");
        const entry *earlier = entry_find(all, next.name, loosely);
        if (earlier && earlier >= all->items + own)
            return fail_at(l, next.key->start_mark, "duplicate key %s; the first is on line %zu",
                           text_quote(next.name).text, earlier->key->start_mark.line + 1);
        if (all->count == MAX_ENTRIES)
            return fail_at(l, next.key->start_mark, "more than %d keys", MAX_ENTRIES);
        if (!earlier && !is_merge_key(next.key))
            must(VECTOR_PUSH(all, next));
    }
    for (yaml_node_pair_t *pair = pairs; pair < end; pair++)
        if (is_merge_key(node_at(l, pair->key)))
            TRY(merge(l, node_at(l, pair->value), loosely, depth, all));
    return GSTAGE_OK;
}

/* A text that looks like several names is refused: taken as one, it would name a reader that never
 * comes, and block the writer. */
static gstage_status set_names(const key *which, void *object, char *text, gstage_error *error) {
    for (char *name; (name = strsep(&text, ",\n"));) {
        name += strspn(name, " \t");
        for (char *end = strchr(name, '\0'); end > name && strchr(" \t", end[-1]);)
            *--end = '\0';
        if (strpbrk(name, " \t;[]"))
            return FAIL(error, GSTAGE_INVALID,
                        "put commas between the names in %s; or, if it is one name, write [%s]",
                        text_quote(name).text, text_quote(name).text);
        if (*name && !key_means_unset(which, name))
            TRY(key_set(which, object, name, error));
    }
    return GSTAGE_OK;
}

/* A value that expands to nothing leaves the default. */
static gstage_status load_scalar(loader *l, const key *which, void *object, yaml_node_t *node,
                                 bool is_item) {
    TRY(count_value(l, node, 0));
    if (!scalar_of(node))
        return fail_at(l, node->start_mark, "takes exactly one value, not a %s",
                       node->type == YAML_SEQUENCE_NODE ? "list" : "mapping");
    char *text;
    gstage_error cause;
    gstage_status status = expand_variables(scalar_of(node), &text, &cause);
    bool may_be_several = which->kind == KEY_NAMES && (!is_item || is_plain(node));
    if (!status && *text)
        status = may_be_several ? set_names(which, object, text, &cause)
                                : key_set(which, object, text, &cause);
    free(text);
    return status ? fail_at(l, node->start_mark, "%s", cause.text) : GSTAGE_OK;
}

static gstage_status load_mapping(loader *l, const key *owner, void *object, yaml_node_t *node);

static gstage_status load_value(loader *l, const key *which, void *object, yaml_node_t *node) {
    if (which->kind == KEY_RULES && scalar_of(node) && key_means_unset(which, scalar_of(node)))
        return GSTAGE_OK;
    if (which->kind == KEY_SECTION && which->children->kind == KEY_PATH && !is_null(node) &&
        scalar_of(node)) /* `disk: /scratch` can mean only one thing. */
        return load_scalar(l, which->children, object, node, false);
    if (which->children && (which->kind != KEY_CHOICE || node->type == YAML_MAPPING_NODE))
        return load_mapping(l, which, object, node);
    if (is_null(node))
        return GSTAGE_OK;
    bool takes_list = which->kind == KEY_NAMES || which->kind == KEY_CPUS;
    if (!takes_list || node->type != YAML_SEQUENCE_NODE)
        return load_scalar(l, which, object, node, false);
    for (yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++)
        if (!is_null(node_at(l, *item)))
            TRY(load_scalar(l, which, object, node_at(l, *item), true));
    return GSTAGE_OK;
}

static void path_extend(loader *l, const char *name) {
    size_t length = strlen(l->path);
    snprintf(l->path + length, sizeof l->path - length, "%s%s", length ? "." : "", name);
}

static gstage_status fail_unknown_key(loader *l, const key *keys, const entry *given) {
    char advice[300] = "the keys here are";
    for (const key *each = keys; each->name; each++)
        snprintf(advice + strlen(advice), sizeof advice - strlen(advice), "%s %s",
                 each == keys ? "" : ",", each->name);
    /* Each of these is a better guess than those before it. */
    if (is_null(given->value) && given->key->start_mark.column &&
        given->value->start_mark.index == given->key->end_mark.index)
        snprintf(advice, sizeof advice, "inside {}, a list needs brackets, as in [a, b]");
    for (const key *each = keys; each->name; each++)
        if (is_typo_of(given->name, each->name) || is_synonym_of(given->name, each->name))
            snprintf(advice, sizeof advice, "did you mean %s?", each->name);
    for (const key *each = keys; each->name; each++)
        for (const key *inner = each->children; inner && inner->name; inner++)
            if (same_key(inner->name, given->name, true))
                snprintf(advice, sizeof advice, "it belongs under %s%s", each->name,
                         each->kind == KEY_RULES ? ", and there under a pattern" : "");
    return fail_at(l, given->key->start_mark, "unknown key %s; %s", text_quote(given->name).text,
                   advice);
}

static gstage_status load_key(loader *l, const key *keys, void *object, const entry *given) {
    if (keys == config_keys && !strncmp(given->name, "x-", 2))
        return GSTAGE_OK; /* a place for anchors */
    for (const key *each = keys; each->name; each++) {
        if (same_key(each->name, given->name, true)) {
            path_extend(l, each->name);
            return load_value(l, each, object, given->value);
        }
    }
    return fail_unknown_key(l, keys, given);
}

static gstage_status load_rule(loader *l, const key *owner, void *object, const entry *given) {
    if (is_plain(given->key) && strchr(given->name, ','))
        return fail_at(l, given->key->start_mark,
                       "%s would be one name; give each name a key of its own, or put this one in "
                       "quotes",
                       text_quote(given->name).text);
    rule_list *rules = (rule_list *)((char *)object + owner->offset);
    must(VECTOR_PUSH(rules,
                     (rule){.on_full = -1, .compression = -1, .record = -1, .fill_value = NAN}));
    rule *added = &rules->items[rules->count - 1];
    gstage_error cause;
    if (expand_variables(given->name, &added->pattern, &cause) ||
        name_check("stream or variable", added->pattern, &cause))
        return fail_at(l, given->key->start_mark, "%s", cause.text);
    for (const rule *earlier = rules->items; earlier < added; earlier++)
        if (!strcmp(earlier->pattern, added->pattern))
            return fail_at(l, given->key->start_mark, "duplicate key %s, once it is expanded",
                           text_quote(added->pattern).text);
    path_extend(l, text_quote(added->pattern).text);
    return load_mapping(l, &(key){.kind = KEY_SECTION, .children = owner->children}, added,
                        given->value);
}

static gstage_status load_mapping(loader *l, const key *owner, void *object, yaml_node_t *node) {
    entry_list entries = {0};
    bool has_rules = owner->kind == KEY_RULES;
    gstage_status status = collect(l, node, !has_rules, 0, &entries);
    size_t length = strlen(l->path);
    for (size_t i = 0; i < entries.count && !status; i++) {
        status = has_rules ? load_rule(l, owner, object, &entries.items[i])
                           : load_key(l, owner->children, object, &entries.items[i]);
        l->path[length] = '\0';
    }
    free(entries.items);
    return status;
}

static gstage_status fail_syntax(loader *l, const yaml_parser_t *parser, const char *text) {
    yaml_mark_t mark = parser->problem_mark;
    bool in_bytes = parser->error == YAML_READER_ERROR;
    for (size_t at = 0; in_bytes && at < parser->problem_offset; at++)
        mark.line += text[at] == '\n';
    const char *problem = parser->problem ? parser->problem : "out of memory";
    const char *typography = typography_advice(text, l->size);
    if (typography && !in_bytes)
        return fail_at(l, mark, "%s (the file has %s)", problem, typography);
    const char *hint = "";
    if (in_bytes)
        hint = " (save the file as UTF-8)";
    else if (memmem(text, l->size, "```", 3))
        hint = " (remove the ``` lines)";
    else if (strstr(problem, "cannot start any token") || strstr(problem, "tab char"))
        hint = " (indent with spaces, not tabs, and put unusual values in quotes)";
    else if (parser->context &&
             (strstr(parser->context, "alias") || strstr(parser->context, "flow")))
        hint = " (a pattern that starts with *, and ${...} inside brackets or braces, need quotes)";
    return fail_at(l, mark, "%s%s%s%s", problem, parser->context ? " " : "",
                   parser->context ? parser->context : "", hint);
}

typedef struct census {
    int depth, anchors, documents;
} census;

static gstage_status check_event(loader *l, const yaml_event_t *event, census *seen) {
    bool is_scalar = event->type == YAML_SCALAR_EVENT;
    bool opens =
        event->type == YAML_MAPPING_START_EVENT || event->type == YAML_SEQUENCE_START_EVENT;
    seen->depth +=
        opens - (event->type == YAML_MAPPING_END_EVENT) - (event->type == YAML_SEQUENCE_END_EVENT);
    seen->anchors += (opens || is_scalar) && event->data.scalar.anchor;
    seen->documents += event->type == YAML_DOCUMENT_START_EVENT;
    if (seen->depth > MAX_DEPTH || seen->anchors > MAX_ANCHORS)
        return fail_at(l, event->start_mark, "past the limits of %d levels and %d anchors",
                       MAX_DEPTH, MAX_ANCHORS);
    if (is_scalar && memchr(event->data.scalar.value, 0, event->data.scalar.length))
        return fail_at(l, event->start_mark, "a value contains a NUL character");
    const char *typography = NULL;
    if (is_scalar && event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
        typography =
            typography_advice((const char *)event->data.scalar.value, event->data.scalar.length);
    if (typography)
        return fail_at(l, event->start_mark, "%s has %s, or put all of it in straight quotes",
                       text_quote((const char *)event->data.scalar.value).text, typography);
    if (seen->documents > 1 && (opens || (is_scalar && event->data.scalar.length)))
        return fail_at(l, event->start_mark, "a second document; remove the --- above it");
    return GSTAGE_OK;
}

/* Checks the limits on the text first, since libyaml would build a tree of any size. */
static gstage_status check_limits(loader *l, yaml_parser_t *parser, const char *text) {
    census seen = {0};
    gstage_status status = GSTAGE_OK;
    for (bool more = true; more && !status;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return fail_syntax(l, parser, text);
        status = check_event(l, &event, &seen);
        more = event.type != YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
    }
    return status;
}

static gstage_status load_document(loader *l, yaml_parser_t *parser, const char *text,
                                   config *result) {
    if (!yaml_parser_load(parser, &l->document))
        return fail_syntax(l, parser, text);
    yaml_node_t *root = yaml_document_get_root_node(&l->document);
    gstage_status status = GSTAGE_OK;
    if (root)
        status =
            load_mapping(l, &(key){.kind = KEY_SECTION, .children = config_keys}, result, root);
    if (!status && result->remote_writers && (!result->interface || result->ingest == INGEST_IPC))
        status =
            FAIL(l->error, GSTAGE_INVALID,
                 "%s: listen.writers needs listen.interface, and ingest: auto or ucx", l->file);
    if (!status && config_records_any(result) && !result->disk_directory)
        status = FAIL(l->error, GSTAGE_INVALID,
                      "%s: `record: true` needs a place, as in `disk: {directory: /scratch/run7}`",
                      l->file);
    yaml_document_delete(&l->document);
    return status;
}

gstage_status config_parse(const char *path, const char *text, size_t size, config *result,
                           gstage_error *error) {
    *result = (config){0};
    keys_set_defaults(config_keys, result);
    if (size > MAX_FILE_SIZE)
        return FAIL(error, GSTAGE_TOO_LARGE, "%s: larger than the limit of 1 MiB", path);
    loader l = {.file = path, .size = size, .error = error};
    gstage_status status = GSTAGE_OK;
    for (int pass = 0; pass < 2 && !status; pass++) {
        yaml_parser_t parser;
        must(yaml_parser_initialize(&parser));
        yaml_parser_set_input_string(&parser, (const unsigned char *)text, size);
        status = pass ? load_document(&l, &parser, text, result) : check_limits(&l, &parser, text);
        yaml_parser_delete(&parser);
    }
    return status;
}

gstage_status config_load(const char *path, config *result, gstage_error *error) {
    if (!path)
        return config_parse("", "", 0, result, error);
    *result = (config){0};
    FILE *file = fopen(path, "rbe");
    if (!file)
        return FAIL_ERRNO(error, "cannot open the configuration %s", text_quote(path).text);
    char *text = must_allocate(MAX_FILE_SIZE + 1);
    size_t size = fread(text, 1, MAX_FILE_SIZE + 1, file);
    gstage_status status =
        ferror(file) ? FAIL_ERRNO(error, "cannot read the configuration %s", text_quote(path).text)
                     : config_parse(path, text, size, result, error);
    free(text);
    fclose(file);
    return status;
}
