/* The table of keys, which drives defaults, parsing, printing and freeing. */
#ifndef DAEMON_KEYS_H
#define DAEMON_KEYS_H

#include "daemon/config/config.h"

typedef enum key_kind {
    KEY_CHOICE,   /* int: an index into `choices`, or -1. Or else `children`, as in a section */
    KEY_AMOUNT,   /* amount, of `limit` bytes at least */
    KEY_DURATION, /* double */
    KEY_COUNT,    /* uint64_t, of `limit` at most */
    KEY_BOUND,    /* double, above 0; or 0 */
    KEY_SHARE,    /* the same, and below 1 */
    KEY_NUMBER,   /* long double; NaN if not given, and infinite if given as none */
    KEY_FLAG,     /* bool */
    KEY_SWITCH,   /* int: 0 or 1, or -1 if not given */
    KEY_TEXT,     /* char *, or NULL */
    KEY_PATH,     /* the same, made absolute */
    KEY_CPUS,     /* the same; each value that is set adds to it */
    KEY_NAMES,    /* name_list */
    KEY_SECTION,  /* `children`, which lie in the same object */
    KEY_RULES,    /* rule_list, each rule with `children` */
} key_kind;

/* A list of these ends with one that has no name. */
typedef struct key {
    const char *name;
    key_kind kind;
    size_t offset;
    const char *fallback; /* the default, as it would be typed */
    const char *const *choices;
    const char *const *unset; /* words that stand for no value, such as "none" */
    uint64_t limit;
    const struct key *children;
} key;

extern const key config_keys[];

/* Whether the text is one of the key's words for no value. */
bool key_means_unset(const key *which, const char *text);

/* Sets a scalar key of `object`, or adds to a list. The error names only the cause. */
gstage_status key_set(const key *which, void *object, const char *text, gstage_error *error);

void keys_set_defaults(const key *keys, void *object);

#endif
