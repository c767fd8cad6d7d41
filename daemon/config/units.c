#include "daemon/config/units.h"

#include <ctype.h>
#include <math.h>
#include <strings.h>
#include <unistd.h>

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t");
}

/* A decimal number that is not negative. Returns what follows it, or NULL. */
static const char *take_number(const char *text, double *number) {
    text = skip_spaces(text);
    text += *text == '+';
    if ((!isdigit((unsigned char)*text) && *text != '.') || !strncasecmp(text, "0x", 2))
        return NULL;
    char *end;
    *number = strtod(text, &end);
    return end == text || *number > 1e18 ? NULL : skip_spaces(end);
}

static bool is_word(const char *text, const char *word) {
    return !strncasecmp(text, word, strlen(word)) && !*skip_spaces(text + strlen(word));
}

const char *parse_amount(const char *text, amount *result) {
    static const char prefixes[] = "kmgt";
    static const char *const wrong = "is not a size such as 512M, 4 GiB or 10%";
    double number;
    const char *unit = take_number(text, &number);
    if (!unit)
        return wrong;
    if (is_word(unit, "%")) {
        *result = (amount){.percent = number};
        return number > 0 && number <= 100 ? NULL : "is not above 0% and at most 100%";
    }
    const char *prefix = *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    if (prefix) {
        number *= (double)(KIB << 10 * (prefix - prefixes));
        unit += 1 + (tolower((unsigned char)unit[1]) == 'i');
    }
    if (!is_word(unit, "") && !is_word(unit, "b") && !is_word(unit, "bytes"))
        return wrong;
    if (number > (double)(1024 * 1024 * GIB))
        return "is above the limit of 1024 TiB";
    *result = (amount){.bytes = (uint64_t)number};
    return NULL;
}

const char *parse_duration(const char *text, double *seconds) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1},        {"ms", 1e-3},   {"s", 1},       {"sec", 1},     {"second", 1},
                 {"seconds", 1}, {"m", 60},      {"min", 60},    {"minute", 60}, {"minutes", 60},
                 {"h", 3600},    {"hour", 3600}, {"hours", 3600}};
    double number;
    const char *unit = take_number(text, &number);
    for (size_t i = 0; unit && i < LENGTH(units); i++) {
        if (is_word(unit, units[i].name)) {
            *seconds = number * units[i].seconds;
            return *seconds <= 1e8 ? NULL : "is longer than three years";
        }
    }
    return "is not a duration such as 500ms, 30s or 5 min";
}

const char *parse_path(const char *text, char **result) {
    enum { MOST_BYTES = 3500 }; /* which leaves room for the names of files in it */
    char working[MAX_VALUE_BYTES];
    const char *start = "";
    if (*text == '~') {
        if (*++text && *text != '/')
            return "names a user; write out the path of that home directory";
        if (!(start = getenv("HOME")) || *start != '/')
            return "begins with ~, but HOME is not set";
    } else if (*text != '/' && !(start = getcwd(working, sizeof working))) {
        return "is relative, and the working directory is gone";
    }
    must(asprintf(result, "%s/%s/", start, text) >= 0);
    /* Spellings of one path have to compare as equal. */
    char *to = *result;
    for (const char *from = *result; *from; from++)
        if (!strncmp(from, "/./", 3))
            from++;
        else if (*from != '/' || (from[1] && from[1] != '/'))
            *to++ = *from;
    to[to == *result] = '\0';
    if (!text_is_utf8(*result, strlen(*result)))
        return "is in a directory whose name is not UTF-8";
    return strlen(*result) > MOST_BYTES ? "is too long for a directory" : NULL;
}

const char *parse_count(const char *text, uint64_t *result) {
    double number = 0;
    const char *rest = take_number(text, &number);
    if (is_word(skip_spaces(text), "auto"))
        rest = "";
    if (!rest || *rest || number != (double)(uint64_t)number)
        return "is not a whole number, or auto";
    *result = (uint64_t)number;
    return NULL;
}

const char *parse_bound(const char *text, bool is_share, double *result) {
    char *rest;
    double number = strtod(text, &rest);
    bool in_percent = is_share && is_word(skip_spaces(rest), "%");
    if (rest == text || (*skip_spaces(rest) && !in_percent) || !isfinite(number))
        return is_share ? "is not a number such as 1e-3, 0.001 or 0.1%"
                        : "is not a number such as 1e-3 or 0.001";
    *result = in_percent ? number / 100 : number;
    if (*result <= 0)
        return "is not above 0; for no error at all, write `compression: lossless`";
    return is_share && *result >= 1 ? "is not below 1, which is the whole range" : NULL;
}

const char *parse_number(const char *text, long double *result) {
    char *rest;
    *result = strtold(text, &rest);
    return rest == text || *skip_spaces(rest) || !isfinite(*result)
               ? "is not a finite number such as -9999 or 1e20; NaN and infinities are always kept"
               : NULL;
}

const char *parse_flag(const char *text, bool *result) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < LENGTH(words); i++) {
        if (is_word(skip_spaces(text), words[i])) {
            *result = i % 2;
            return NULL;
        }
    }
    return "is not true or false";
}

const char *parse_cpus(const char *text, cpu_set_t *result) {
    static const char *const wrong = "is not a list of CPUs such as 0-3,8";
    CPU_ZERO(result);
    do {
        double first = 0;
        text = take_number(text, &first);
        double last = first;
        if (text && *text == '-')
            text = take_number(text + 1, &last);
        if (!text || last < first || last >= CPU_SETSIZE || first != (int)first ||
            last != (int)last)
            return wrong;
        for (int cpu = (int)first; cpu <= (int)last; cpu++)
            CPU_SET(cpu, result);
    } while (*text++ == ',');
    return text[-1] ? wrong : NULL;
}

/* `*text` is at "${". */
static gstage_status expand_one(const char **text, FILE *out, gstage_error *error) {
    const char *name = *text + 2;
    const char *close = strchr(name, '}');
    size_t length = 0;
    while (isalnum((unsigned char)name[length]) || name[length] == '_')
        length++;
    bool has_default = !strncmp(name + length, ":-", 2);
    if (!close || !length || length > GSTAGE_MAX_NAME || (!has_default && name + length != close) ||
        memmem(name, (size_t)(close - name), "${", 2))
        return FAIL(error, GSTAGE_INVALID, "%s is not of the form ${NAME} or ${NAME:-default}",
                    text_quote(*text).text);
    name_buffer variable;
    snprintf(variable, sizeof variable, "%.*s", (int)length, name);
    const char *value = getenv(variable);
    if (has_default && (!value || !*value))
        fwrite(name + length + 2, 1, (size_t)(close - name) - length - 2, out);
    else if (value)
        fputs(value, out);
    else
        return FAIL(error, GSTAGE_INVALID,
                    "the environment variable %s is not set; set it, or write ${%s:-default}",
                    variable, variable);
    *text = close + 1;
    return GSTAGE_OK;
}

gstage_status expand_variables(const char *text, char **result, gstage_error *error) {
    size_t size;
    FILE *out = open_memstream(result, &size);
    must(out);
    gstage_status status = GSTAGE_OK;
    while (*text && !status) {
        if (ftell(out) > MAX_VALUE_BYTES) {
            status =
                FAIL(error, GSTAGE_INVALID, "the value is longer than %d bytes", MAX_VALUE_BYTES);
        } else if (text[0] == '$' && text[1] == '{') {
            status = expand_one(&text, out, error);
        } else if (text[0] == '$' && isupper((unsigned char)text[1])) {
            status = FAIL(error, GSTAGE_INVALID,
                          "%s needs braces, as in ${NAME}; for a dollar sign, write $$",
                          text_quote(text).text);
        } else {
            text += text[0] == '$' && text[1] == '$';
            fputc(*text++, out);
        }
    }
    must(!fclose(out));
    if (!status && !text_is_utf8(*result, size))
        return FAIL(error, GSTAGE_INVALID, "an environment variable in the value is not UTF-8");
    return status;
}
