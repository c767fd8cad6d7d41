/* Which of the rules under `streams` applies. */
#include "daemon/config/config.h"

#include <fnmatch.h>
#include <math.h>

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

bool pattern_matches(const char *pattern, const char *name) {
    return !strcmp(pattern, name) || !fnmatch(pattern, name, 0);
}

bool rule_matches(const rule *candidate, const char *name) {
    return pattern_matches(candidate->pattern, name);
}

typedef bool (*key_test)(const rule *candidate);

typedef struct choice {
    const rule *winner;
    size_t rank;
} choice;

static void consider(choice *best, const rule *candidate, size_t rank) {
    if (candidate && rank && rank >= best->rank)
        *best = (choice){candidate, rank};
}

static const rule *best_of(const rule_list *rules, const char *name, key_test sets) {
    choice best = {0};
    VECTOR_EACH (each, rules)
        if (sets(each))
            consider(&best, each, specificity(each, name));
    return best.winner;
}

static const rule *rule_for(const config *settings, const char *stream, const char *variable,
                            key_test sets) {
    choice best = {0};
    VECTOR_EACH (each, &settings->streams) {
        size_t rank = variable && each->variables.count ? specificity(each, stream) : 0;
        if (rank)
            consider(&best, best_of(&each->variables, variable, sets), rank);
    }
    return best.winner ? best.winner : best_of(&settings->streams, stream, sets);
}

static bool sets_on_full(const rule *candidate) {
    return candidate->on_full >= 0;
}

static bool sets_bound(const rule *candidate) {
    return candidate->error_bound > 0 || candidate->relative_bound > 0;
}

static bool sets_compression(const rule *candidate) {
    return candidate->compression >= 0 || sets_bound(candidate);
}

static bool sets_fill(const rule *candidate) {
    return !isnan(candidate->fill_value);
}

bool config_drops(const config *settings, const char *stream) {
    const rule *found = best_of(&settings->streams, stream, sets_on_full);
    return found && found->on_full == ON_FULL_DROP;
}

static bool sets_record(const rule *candidate) {
    return candidate->record >= 0;
}

bool config_records(const config *settings, const char *stream) {
    const rule *found = best_of(&settings->streams, stream, sets_record);
    return found && found->record;
}

bool config_records_any(const config *settings) {
    VECTOR_EACH (each, &settings->streams)
        if (each->record > 0)
            return true;
    return false;
}

coding config_coding(const config *settings, const char *stream, const char *variable) {
    const rule *filling = rule_for(settings, stream, variable, sets_fill);
    const rule *found = rule_for(settings, stream, variable, sets_compression);
    long double fill = filling && isfinite(filling->fill_value) ? filling->fill_value : NAN;
    if (found && sets_bound(found))
        return (coding){GSTAGE_CODEC_BOUNDED, false, found->error_bound, found->relative_bound,
                        fill};
    int wanted = found ? found->compression : COMPRESSION_AUTO;
    return (coding){.codec = wanted == COMPRESSION_NONE ? GSTAGE_CODEC_NONE : GSTAGE_CODEC_LOSSLESS,
                    .is_auto = wanted == COMPRESSION_AUTO,
                    .fill = fill};
}

bool config_has_relative_bound(const config *settings, const char *stream) {
    bool any = false;
    VECTOR_EACH (each, &settings->streams) {
        if (!rule_matches(each, stream))
            continue;
        any |= each->relative_bound > 0;
        VECTOR_EACH (inner, &each->variables)
            any |= inner->relative_bound > 0;
    }
    return any;
}

uint64_t amount_of(amount value, uint64_t whole) {
    return value.percent > 0 ? (uint64_t)((double)whole * value.percent / 100) : value.bytes;
}
