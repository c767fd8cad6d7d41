/* Which of the rules under `streams` applies. */
#include "daemon/config/config.h"

#include <fnmatch.h>

/* 0 for no match. A name beats a glob, and a glob with more plain characters one with fewer. */
static size_t specificity(const rule *candidate, const char *name) {
    if (!strcmp(candidate->pattern, name))
        return SIZE_MAX;
    if (fnmatch(candidate->pattern, name, 0))
        return 0;
    size_t plain = 1;
    for (const char *c = candidate->pattern; *c; c++)
        plain += *c != '*';
    return plain;
}

bool rule_matches(const rule *candidate, const char *name) {
    return specificity(candidate, name);
}

typedef struct choice {
    int value;
    size_t rank;
} choice;

static void consider(choice *best, int value, size_t rank) {
    if (value >= 0 && rank && rank >= best->rank)
        *best = (choice){value, rank};
}

bool config_drops(const config *settings, const char *stream) {
    choice best = {ON_FULL_BLOCK, 0};
    VECTOR_EACH (each, &settings->streams)
        consider(&best, each->on_full, specificity(each, stream));
    return best.value == ON_FULL_DROP;
}

gstage_codec config_codec(const config *settings, const char *stream, const char *variable) {
    choice by_stream = {GSTAGE_CODEC_LOSSLESS, 0};
    choice by_variable = {-1, 0};
    VECTOR_EACH (each, &settings->streams) {
        size_t rank = specificity(each, stream);
        if (!rank)
            continue;
        consider(&by_stream, each->compression, rank);
        choice inner = {-1, 0};
        VECTOR_EACH (sub, &each->variables)
            consider(&inner, sub->compression, specificity(sub, variable));
        consider(&by_variable, inner.value, rank);
    }
    return by_variable.rank ? by_variable.value : by_stream.value;
}

uint64_t amount_of(amount value, uint64_t whole) {
    return value.percent > 0 ? (uint64_t)((double)whole * value.percent / 100) : value.bytes;
}
