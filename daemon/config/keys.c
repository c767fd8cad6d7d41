#include "daemon/config/keys.h"

#include "daemon/config/spelling.h"
#include "daemon/config/units.h"

#include <math.h>
#include <strings.h>

const char *const backend_names[] = {"auto", "cuda", "kokkos", "host", NULL};
static const char *const ingest_names[] = {"auto", "ipc", "ucx", NULL};
static const char *const small_steps_names[] = {"cpu", "gpu", NULL};
static const char *const log_names[] = {"error", "warning", "info", "debug", NULL};
static const char *const on_full_names[] = {"block", "drop", NULL};
static const char *const codec_names[] = {"lossless", "none", "auto", NULL};

static const char *const none[] = {"none", NULL};
static const char *const turned_off[] = {"none", "off", "false", "no", NULL};
static const char *const any_cpus[] = {"all", "all allowed", "auto", NULL};

static const key bound_keys[] = {
    {"error_bound", KEY_BOUND, .offset = offsetof(rule, error_bound)},
    {"relative_bound", KEY_SHARE, .offset = offsetof(rule, relative_bound)},
    {0},
};

static const key variable_keys[] = {
    {"compression", KEY_CHOICE, offsetof(rule, compression), .choices = codec_names,
     .children = bound_keys},
    {"fill_value", KEY_NUMBER, offsetof(rule, fill_value), .unset = none},
    {0},
};

static const key stream_keys[] = {
    {"on_full", KEY_CHOICE, offsetof(rule, on_full), .choices = on_full_names},
    {"record", KEY_SWITCH, .offset = offsetof(rule, record)},
    {"readers", KEY_NAMES, offsetof(rule, readers), .unset = none},
    {"compression", KEY_CHOICE, offsetof(rule, compression), .choices = codec_names,
     .children = bound_keys},
    {"fill_value", KEY_NUMBER, offsetof(rule, fill_value), .unset = none},
    {"variables", KEY_RULES, offsetof(rule, variables), .unset = none, .children = variable_keys},
    {0},
};

static const key memory_keys[] = {
    {"device", KEY_AMOUNT, offsetof(config, device_memory), "5%", .limit = 16 * MIB},
    {"host", KEY_AMOUNT, offsetof(config, host_memory), "25%", .limit = 32 * MIB},
    {0},
};

static const key disk_keys[] = {
    {"directory", KEY_PATH, offsetof(config, disk_directory), .unset = turned_off},
    {"limit", KEY_AMOUNT, offsetof(config, disk_limit), "80%", .limit = MIB},
    {0},
};

static const key listen_keys[] = {
    {"interface", KEY_TEXT, offsetof(config, interface), .unset = turned_off},
    {"port", KEY_COUNT, offsetof(config, port), "auto", .limit = 65528},
    {"encrypt", KEY_FLAG, offsetof(config, encrypt), .fallback = "true"},
    {"writers", KEY_FLAG, offsetof(config, remote_writers), .fallback = "false"},
    {0},
};

const key config_keys[] = {
    {"backend", KEY_CHOICE, offsetof(config, backend), "auto", .choices = backend_names},
    {"ingest", KEY_CHOICE, offsetof(config, ingest), "auto", .choices = ingest_names},
    {"small_steps", KEY_CHOICE, offsetof(config, small_steps), "cpu", .choices = small_steps_names},
    {"memory", KEY_SECTION, .children = memory_keys},
    {"disk", KEY_SECTION, .children = disk_keys},
    {"listen", KEY_SECTION, .children = listen_keys},
    {"threads", KEY_COUNT, offsetof(config, threads), "auto", .limit = 256},
    {"cpus", KEY_CPUS, offsetof(config, cpus), .unset = any_cpus},
    {"reader_timeout", KEY_DURATION, offsetof(config, reader_timeout), .fallback = "60s"},
    {"drain_timeout", KEY_DURATION, offsetof(config, drain_timeout), .fallback = "30s"},
    {"log", KEY_CHOICE, offsetof(config, log), "info", .choices = log_names},
    {"streams", KEY_RULES, offsetof(config, streams), .unset = none, .children = stream_keys},
    {0},
};

static void *field_of(const key *which, const void *object) {
    return (char *)object + which->offset;
}

static gstage_status set_choice(const key *which, int *field, const char *text,
                                gstage_error *error) {
    char all[128] = "";
    const char *meant = NULL;
    for (int i = 0; which->choices[i]; i++) {
        const char *choice = which->choices[i];
        if (!strcasecmp(choice, text)) {
            *field = i;
            return GSTAGE_OK;
        }
        if (is_synonym_of(text, choice) || (!meant && is_typo_of(text, choice)))
            meant = choice;
        snprintf(all + strlen(all), sizeof all - strlen(all), "%s%s", i ? ", " : "", choice);
    }
    for (const key *each = which->children; each && each->name; each++)
        snprintf(all + strlen(all), sizeof all - strlen(all), ", {%s: NUMBER}", each->name);
    if (meant)
        snprintf(all + strlen(all), sizeof all - strlen(all), "; did you mean %s?", meant);
    return FAIL(error, GSTAGE_INVALID, "%s is not one of %s", text_quote(text).text, all);
}

static void append_to_list(char **list, const char *text) {
    char *joined;
    must(asprintf(&joined, "%s%s%s", *list ? *list : "", *list ? "," : "", text) >= 0);
    free(*list);
    *list = joined;
}

bool key_means_unset(const key *which, const char *text) {
    for (const char *const *word = which->unset; word && *word; word++)
        if (!strcasecmp(*word, text))
            return true;
    return false;
}

gstage_status key_set(const key *which, void *object, const char *text, gstage_error *error) {
    void *field = field_of(which, object);
    const char *wrong = NULL;
    cpu_set_t unused;
    bool is_on = false;
    switch (which->kind) {
    case KEY_CHOICE:
        return set_choice(which, field, text, error);
    case KEY_AMOUNT:
        wrong = parse_amount(text, field);
        if (!wrong && amount_of(*(amount *)field, UINT64_MAX / 2) < which->limit)
            return FAIL(error, GSTAGE_INVALID, "%s is %s, below the minimum of %s",
                        text_quote(text).text, text_size(((amount *)field)->bytes).text,
                        text_size(which->limit).text);
        break;
    case KEY_DURATION:
        wrong = parse_duration(text, field);
        break;
    case KEY_COUNT:
        wrong = parse_count(text, field);
        if (!wrong && *(uint64_t *)field > which->limit)
            return FAIL(error, GSTAGE_INVALID, "%s is above the limit of %" PRIu64,
                        text_quote(text).text, which->limit);
        break;
    case KEY_BOUND:
    case KEY_SHARE:
        wrong = parse_bound(text, which->kind == KEY_SHARE, field);
        break;
    case KEY_NUMBER:
        *(long double *)field = INFINITY;
        wrong = key_means_unset(which, text) ? NULL : parse_number(text, field);
        break;
    case KEY_FLAG:
        wrong = parse_flag(text, field);
        break;
    case KEY_SWITCH:
        wrong = parse_flag(text, &is_on);
        *(int *)field = is_on;
        break;
    case KEY_PATH:
        free(*(char **)field);
        *(char **)field = NULL;
        wrong = key_means_unset(which, text) ? NULL : parse_path(text, field);
        break;
    case KEY_NAMES:
        TRY(name_check("reader", text, error));
        must(VECTOR_PUSH((name_list *)field, must_copy(text)));
        break;
    case KEY_CPUS:
        if (!key_means_unset(which, text) && !(wrong = parse_cpus(text, &unused)))
            append_to_list(field, text);
        if (*(char **)field && strlen(*(char **)field) > MAX_VALUE_BYTES)
            wrong = "makes the list too long; write ranges such as 0-63";
        break;
    default:
        free(*(char **)field);
        *(char **)field = key_means_unset(which, text) ? NULL : must_copy(text);
    }
    return wrong ? FAIL(error, GSTAGE_INVALID, "%s %s", text_quote(text).text, wrong) : GSTAGE_OK;
}

void keys_set_defaults(const key *keys, void *object) {
    for (const key *each = keys; each->name; each++) {
        if (each->kind == KEY_SECTION)
            keys_set_defaults(each->children, object);
        else if (each->fallback)
            key_set(each, object, each->fallback, NULL);
    }
}

static void keys_free(const key *keys, void *object) {
    for (const key *each = keys; each->name; each++) {
        void *field = field_of(each, object);
        if (each->kind == KEY_SECTION) {
            keys_free(each->children, object);
        } else if (each->kind == KEY_TEXT || each->kind == KEY_PATH || each->kind == KEY_CPUS) {
            free(*(char **)field);
        } else if (each->kind == KEY_NAMES) {
            VECTOR_EACH (name, (name_list *)field)
                free(*name);
            free(((name_list *)field)->items);
        } else if (each->kind == KEY_RULES) {
            VECTOR_EACH (item, (rule_list *)field) {
                free(item->pattern);
                keys_free(each->children, item);
            }
            free(((rule_list *)field)->items);
        }
    }
}

void config_free(config *settings) {
    keys_free(config_keys, settings);
    *settings = (config){0};
}

/* Dollar signs are doubled. YAML has more characters that need an escape than JSON has. */
static void print_text(FILE *file, const char *text) {
    fputc('"', file);
    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        int length = 1 + (*at >= 0xc0) + (*at >= 0xe0) + (*at >= 0xf0);
        uint32_t point = length == 1 ? *at : *at & 0x7fU >> length;
        for (int i = 1; i < length; i++)
            point = point << 6 | (at[i] & 0x3f);
        if (point < ' ' || (point >= 0x7f && point < 0xa0) || point == 0x2028 || point == 0x2029 ||
            point == 0xfeff || point == 0xfffe || point == 0xffff)
            fprintf(file, point < 0x100 ? "\\x%02x" : "\\u%04x", point);
        else if (point == '"' || point == '\\' || point == '$')
            fprintf(file, "%c%c", point == '$' ? '$' : '\\', (char)point);
        else
            fwrite(at, 1, (size_t)length, file);
        at += length;
    }
    fputc('"', file);
}

/* With the fewest digits that load to the same. */
static void print_number(FILE *file, long double value, bool is_double) {
    char text[64];
    for (int digits = 6; digits <= 40; digits++) {
        snprintf(text, sizeof text, "%.*Lg", digits, value);
        if ((is_double ? strtod(text, NULL) : strtold(text, NULL)) == value)
            break;
    }
    fputs(text, file);
}

static void print_amount(FILE *file, amount value) {
    if (value.percent > 0) {
        print_number(file, value.percent, true);
        fputc('%', file);
    } else if (value.bytes % MIB) {
        fprintf(file, "%" PRIu64 " B", value.bytes);
    } else if (value.bytes % GIB) {
        fprintf(file, "%" PRIu64 " MiB", value.bytes / MIB);
    } else {
        fprintf(file, "%" PRIu64 " GiB", value.bytes / GIB);
    }
}

static bool is_given(const key *which, const void *object) {
    const void *field = field_of(which, object);
    if (which->kind == KEY_CHOICE) {
        for (const key *each = which->children; each && each->name; each++)
            if (is_given(each, object))
                return true;
        return *(const int *)field >= 0;
    }
    if (which->kind == KEY_BOUND || which->kind == KEY_SHARE)
        return *(const double *)field > 0;
    if (which->kind == KEY_SWITCH)
        return *(const int *)field >= 0;
    if (which->kind == KEY_NUMBER)
        return !isnan(*(const long double *)field);
    if (which->kind == KEY_NAMES)
        return ((const name_list *)field)->count;
    if (which->kind == KEY_RULES)
        return ((const rule_list *)field)->count;
    return which->kind == KEY_SECTION || which->fallback || *(char *const *)field;
}

static void print_value(FILE *file, const key *which, const void *field) {
    if (which->kind == KEY_CHOICE) {
        fputs(which->choices[*(const int *)field], file);
    } else if (which->kind == KEY_AMOUNT) {
        print_amount(file, *(const amount *)field);
    } else if (which->kind == KEY_DURATION) {
        print_number(file, *(const double *)field, true);
        fputc('s', file);
    } else if (which->kind == KEY_COUNT) {
        fprintf(file, *(const uint64_t *)field ? "%" PRIu64 : "auto", *(const uint64_t *)field);
    } else if (which->kind == KEY_BOUND || which->kind == KEY_SHARE) {
        print_number(file, *(const double *)field, true);
    } else if (which->kind == KEY_NUMBER && isinf(*(const long double *)field)) {
        fputs(which->unset[0], file);
    } else if (which->kind == KEY_NUMBER) {
        print_number(file, *(const long double *)field, false);
    } else if (which->kind == KEY_FLAG) {
        fputs(*(const bool *)field ? "true" : "false", file);
    } else if (which->kind == KEY_SWITCH) {
        fputs(*(const int *)field ? "true" : "false", file);
    } else if (which->kind == KEY_NAMES) {
        const name_list *names = field;
        for (size_t i = 0; i < names->count; i++) {
            fputs(i ? ", " : "[", file);
            print_text(file, names->items[i]);
        }
        fputc(']', file);
    } else {
        print_text(file, *(char *const *)field);
    }
}

static void keys_print(FILE *file, const key *keys, const void *object, int indent) {
    for (const key *each = keys; each && each->name; each++) {
        const void *field = field_of(each, object);
        if (!is_given(each, object))
            continue;
        bool nests = each->kind == KEY_CHOICE ? *(const int *)field < 0 : each->children != NULL;
        fprintf(file, "%*s%s:%c", indent, "", each->name, nests ? '\n' : ' ');
        if (nests && each->kind != KEY_RULES) {
            keys_print(file, each->children, object, indent + 2);
        } else if (each->kind == KEY_RULES) {
            VECTOR_EACH (item, (const rule_list *)field) {
                fprintf(file, "%*s", indent + 2, "");
                print_text(file, item->pattern);
                fputs(":\n", file);
                keys_print(file, each->children, item, indent + 4);
            }
        } else {
            print_value(file, each, field);
            fputc('\n', file);
        }
    }
}

void config_print(const config *settings, FILE *file) {
    keys_print(file, config_keys, settings, 0);
}
