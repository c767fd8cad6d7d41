/* From YAML to settings, with errors that name the file, the line and the key. */
#include "daemon/config/keys.h"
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

static bool is_null(const yaml_node_t *node) {
    const char *text = scalar_of(node);
    return text && node->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
           (!*text || !strcmp(text, "~") || !strcasecmp(text, "null"));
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
        if (!earlier && strcmp(next.name, "<<") != 0)
            must(VECTOR_PUSH(all, next));
    }
    for (yaml_node_pair_t *pair = pairs; pair < end; pair++)
        if (!strcmp(scalar_of(node_at(l, pair->key)), "<<"))
            TRY(merge(l, node_at(l, pair->value), loosely, depth, all));
    return GSTAGE_OK;
}

/* A value that expands to nothing leaves the default. */
static gstage_status load_scalar(loader *l, const key *which, void *object, yaml_node_t *node) {
    TRY(count_value(l, node, 0));
    if (!scalar_of(node))
        return fail_at(l, node->start_mark, "takes exactly one value, not a %s",
                       node->type == YAML_SEQUENCE_NODE ? "list" : "mapping");
    char *text;
    gstage_error cause;
    gstage_status status = expand_variables(scalar_of(node), &text, &cause);
    if (!status && *text)
        status = key_set(which, object, text, &cause);
    free(text);
    return status ? fail_at(l, node->start_mark, "%s", cause.text) : GSTAGE_OK;
}

static gstage_status load_mapping(loader *l, const key *owner, void *object, yaml_node_t *node);

static gstage_status load_value(loader *l, const key *which, void *object, yaml_node_t *node) {
    if (which->children && (which->kind != KEY_CHOICE || node->type == YAML_MAPPING_NODE))
        return load_mapping(l, which, object, node);
    if (is_null(node))
        return GSTAGE_OK;
    if (which->kind != KEY_NAMES || node->type != YAML_SEQUENCE_NODE)
        return load_scalar(l, which, object, node);
    for (yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++)
        TRY(load_scalar(l, which, object, node_at(l, *item)));
    return GSTAGE_OK;
}

static void path_extend(loader *l, const char *name) {
    size_t length = strlen(l->path);
    snprintf(l->path + length, sizeof l->path - length, "%s%s", length ? "." : "", name);
}

static gstage_status load_key(loader *l, const key *keys, void *object, const entry *given) {
    if (keys == config_keys && !strncmp(given->name, "x-", 2))
        return GSTAGE_OK; /* a place for anchors */
    const key *nearest = keys;
    const key *home = NULL;
    for (const key *each = keys; each->name; each++) {
        if (word_distance(given->name, each->name) < word_distance(given->name, nearest->name))
            nearest = each;
        for (const key *inner = each->children; inner && inner->name; inner++)
            home = same_key(inner->name, given->name, true) ? each : home;
    }
    if (home && !same_key(nearest->name, given->name, true))
        return fail_at(l, given->key->start_mark, "unknown key %s; it belongs under %s%s",
                       text_quote(given->name).text, home->name,
                       home->kind == KEY_RULES ? ", and there under a pattern" : "");
    if (!same_key(nearest->name, given->name, true))
        return fail_at(l, given->key->start_mark, "unknown key %s; did you mean %s?",
                       text_quote(given->name).text, nearest->name);
    path_extend(l, nearest->name);
    return load_value(l, nearest, object, given->value);
}

static gstage_status load_rule(loader *l, const key *owner, void *object, const entry *given) {
    rule_list *rules = (rule_list *)((char *)object + owner->offset);
    must(VECTOR_PUSH(rules, (rule){.on_full = -1, .compression = -1, .fill_value = NAN}));
    rule *added = &rules->items[rules->count - 1];
    gstage_error cause;
    if (expand_variables(given->name, &added->pattern, &cause) ||
        name_check("stream or variable", added->pattern, &cause))
        return fail_at(l, given->key->start_mark, "%s", cause.text);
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
    const char *hint = "";
    if (in_bytes)
        hint = " (save the file as UTF-8)";
    else if (memmem(text, l->size, "\xc2\xa0", 2))
        hint = " (the file has no-break spaces; replace them with plain ones)";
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

static gstage_status vet_event(loader *l, const yaml_event_t *event, census *seen) {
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
    if (seen->documents > 1 && (opens || (is_scalar && event->data.scalar.length)))
        return fail_at(l, event->start_mark, "a second document; remove the --- above it");
    return GSTAGE_OK;
}

/* Runs before libyaml builds a tree, which it would do at any cost. */
static gstage_status vet(loader *l, yaml_parser_t *parser, const char *text) {
    census seen = {0};
    gstage_status status = GSTAGE_OK;
    for (bool more = true; more && !status;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return fail_syntax(l, parser, text);
        status = vet_event(l, &event, &seen);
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
        status = pass ? load_document(&l, &parser, text, result) : vet(&l, &parser, text);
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
