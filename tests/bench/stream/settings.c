#include "tests/bench/stream/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char **settings;

void settings_use(char **words) {
    settings = words;
}

const char *setting_text(const char *key, const char *fallback) {
    for (char **each = settings; *each; each++)
        if (!strncmp(*each, key, strlen(key)) && (*each)[strlen(key)] == '=')
            return *each + strlen(key) + 1;
    return fallback;
}

size_t setting_number(const char *key, size_t fallback) {
    const char *text = setting_text(key, NULL);
    return text ? strtoull(text, NULL, 10) : fallback;
}

double setting_real(const char *key, double fallback) {
    const char *text = setting_text(key, NULL);
    return text ? strtod(text, NULL) : fallback;
}

bool setting_is(const char *key, const char *value) {
    return !strcmp(setting_text(key, ""), value);
}

void bench_fail(const char *format, ...) {
    char text[1200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "bench: %s\n", text);
    _Exit(EXIT_FAILURE);
}
