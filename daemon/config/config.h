/* The daemon's settings. docs/configuration.md describes each key. */
#ifndef DAEMON_CONFIG_H
#define DAEMON_CONFIG_H

#include "daemon/base.h"

#include <gstage/backend.h>

enum { BACKEND_AUTO, BACKEND_CUDA, BACKEND_KOKKOS, BACKEND_HOST };
enum { SMALL_STEPS_CPU, SMALL_STEPS_GPU };
enum { INGEST_AUTO, INGEST_IPC, INGEST_UCX };
enum { COMPRESSION_LOSSLESS, COMPRESSION_NONE, COMPRESSION_AUTO };
enum { ON_FULL_BLOCK, ON_FULL_DROP };

extern const char *const backend_names[];

/* Bytes, or a share of the memory that there is. */
typedef struct amount {
    uint64_t bytes;
    double percent;
} amount;

typedef VECTOR(char *) name_list;

/* What applies to the streams, or the variables, whose names match a pattern. */
typedef struct rule rule;
typedef VECTOR(rule) rule_list;
struct rule {
    char *pattern;
    int on_full, compression, record;   /* -1 where not given */
    double error_bound, relative_bound; /* 0 where not given */
    long double fill_value;             /* NaN where not given; infinite for none */
    name_list readers;
    rule_list variables;
};

typedef struct config {
    int backend, ingest, small_steps, log;
    amount device_memory, host_memory;
    char *disk_directory; /* an absolute path, or NULL */
    amount disk_limit;
    uint64_t threads; /* 0: from the CPU mask */
    char *cpus;
    char *interface;
    uint64_t port;
    bool encrypt, remote_writers;
    double reader_timeout, drain_timeout;
    rule_list streams;
} config;

/* `path` may be NULL, for the defaults. The result is to be freed whatever the status. */
gstage_status config_load(const char *path, config *result, gstage_error *error);
gstage_status config_parse(const char *path, const char *text, size_t size, config *result,
                           gstage_error *error);
void config_free(config *settings);

/* Every key with its effective value, as YAML that loads to the same. */
void config_print(const config *settings, FILE *file);

/* Of the matching rules that set a key, the one with the most specific pattern wins. */
bool config_drops(const config *settings, const char *stream);
bool config_records(const config *settings, const char *stream);
bool config_records_any(const config *settings);

typedef struct coding {
    gstage_codec codec;
    bool is_auto;                       /* `codec` applies only where it pays */
    double error_bound, relative_bound; /* or 0 */
    long double fill;                   /* or NaN */
} coding;

/* With a `variable` of NULL, it is the coding of those that have no rule of their own. */
coding config_coding(const config *settings, const char *stream, const char *variable);

/* Whether any variable of the stream may have a relative bound. */
bool config_has_relative_bound(const config *settings, const char *stream);

bool pattern_matches(const char *pattern, const char *name); /* a name, or a glob */
bool rule_matches(const rule *candidate, const char *name);

uint64_t amount_of(amount value, uint64_t whole);

#endif
