/* Writes recordings as daemons do, but of any shape that a test wants. Each rank puts its two
 * elements of `u` into every step, and has an attribute `version` and its part of a static `grid`,
 * which it puts again in every third and fifth step. */
#ifndef TESTS_FORGE_H
#define TESTS_FORGE_H

#include "common/codec/chunk_header.h"
#include "common/recording/run_recorder.h"

enum { FORGE_ATTRIBUTE_PERIOD = 3, FORGE_STATIC_PERIOD = 5 };

static inline int64_t forge_value(uint64_t salt, uint64_t step, uint64_t element) {
    return (int64_t)(salt << 40 | step << 16 | element);
}

/* One daemon's share of a run. It has the ranks `node`, `node + nodes` and so on. */
typedef struct forge {
    appender *appender;
    run_recorder *recorder;
    recorded_run run;
    uint32_t ranks[64];
    uint64_t salt;
    bool has_versions;
} forge;

static inline void forge_begin(forge *f, const char *directory, uint64_t salt, uint32_t size,
                               uint32_t node, uint32_t nodes, bool resumed) {
    *f = (forge){.salt = salt};
    uint32_t count = 0;
    uint64_t nonce = 0;
    for (uint32_t rank = node; rank < size; rank += nodes) {
        f->ranks[count++] = rank;
        nonce += salt * 1000 + rank;
    }
    f->run = (recorded_run){.stream = "s",
                            .key = 1,
                            .nonce = nonce,
                            .resumed = resumed,
                            .opened_ms = recording_time_ms(),
                            .size = size,
                            .ranks = {(const char *)f->ranks, count * sizeof count}};
    if (appender_open(&(appender_setup){directory, "node", GIB, 0}, &f->appender, NULL) ||
        !(f->recorder = run_recorder_create(f->appender, 1)))
        abort();
    run_recorder_describe(f->recorder, &f->run);
}

typedef struct forged_chunk {
    chunk_header header;
    int64_t values[2];
} forged_chunk;

/* Appends the record of a rank's slab, and returns its one chunk. */
static inline forged_chunk forge_slab_record(buffer *records, uint64_t size, uint64_t rank,
                                             int64_t first_value, bool is_static) {
    forged_chunk chunk = {chunk_header_stored(sizeof chunk.values, sizeof(int64_t)),
                          {first_value, first_value + 1}};
    tile_row row = {{chunk.values[0]}, {chunk.values[1]}, 0, sizeof chunk};
    slab_record slab = {.info = {.type = GSTAGE_INT64,
                                 .ndim = 1,
                                 .is_static = is_static,
                                 .shape = {2 * size},
                                 .block = {{2 * rank}, {2}},
                                 .slab = {{0}, {2}}},
                        .tile = {2},
                        .rows = {(const char *)&row, sizeof row}};
    stpcpy(slab.info.name, is_static ? "grid" : "u");
    wire out = wire_writer(records);
    wire_kind(&out, RECORD_SLAB);
    wire_slab_record(&out, &slab);
    return chunk;
}

static inline void forge_attribute_record(buffer *records, const char *name, int64_t value) {
    attribute_record attribute = {.type = GSTAGE_INT64, .values = {(char *)&value, sizeof value}};
    stpcpy(attribute.name, name);
    wire out = wire_writer(records);
    wire_kind(&out, RECORD_ATTRIBUTE);
    wire_attribute(&out, &attribute);
}

static inline blob_ref forge_array(const forge *f, uint64_t rank, uint64_t step, bool is_static) {
    buffer records = {0};
    forged_chunk chunk = forge_slab_record(&records, f->run.size, rank,
                                           forge_value(f->salt, step, 2 * rank), is_static);
    blob_ref tile = appender_add_blob(f->appender, &chunk, sizeof chunk, NULL);
    blob_ref part = appender_add_part(f->appender, (span){records.items, records.count}, &tile, 1);
    free(records.items);
    return part;
}

static inline blob_ref forge_attribute(const forge *f, const char *name, int64_t value) {
    buffer records = {0};
    forge_attribute_record(&records, name, value);
    blob_ref part = appender_add_part(f->appender, (span){records.items, records.count}, NULL, 0);
    free(records.items);
    return part;
}

/* From step 4 on there is an attribute `late` too. */
static inline void forge_step(forge *f, uint64_t step) {
    uint32_t ranks = (uint32_t)(f->run.ranks.size / sizeof ranks);
    listed_part parts[4 * LENGTH(f->ranks)];
    size_t count = 0;
    for (const uint32_t *rank = f->ranks; rank < f->ranks + ranks; rank++) {
        uint64_t attribute_age = step % FORGE_ATTRIBUTE_PERIOD;
        uint64_t static_age = step % FORGE_STATIC_PERIOD;
        parts[count++] = (listed_part){*rank, 0, forge_array(f, *rank, step, false)};
        if (!attribute_age || !f->has_versions)
            parts[count++] = (listed_part){
                *rank, 1,
                forge_attribute(f, "version", forge_value(f->salt, step - attribute_age, 0))};
        if (!static_age || !f->has_versions)
            parts[count++] =
                (listed_part){*rank, 3, forge_array(f, *rank, step - static_age, true)};
        if (step == 4 || (step > 4 && !f->has_versions))
            parts[count++] = (listed_part){*rank, 5, forge_attribute(f, "late", 4)};
    }
    f->has_versions = true;
    run_recorder_add_step(f->recorder, step, ranks, parts, count);
}

static inline void forge_gap(forge *f, uint64_t step, uint32_t missed_because) {
    appender_add_entry(f->appender, &(journal_entry){.kind = JOURNAL_GAP,
                                                     .serial = 1,
                                                     .gap = {step, step + 1, missed_because}});
    f->has_versions = false;
}

/* With RECORDED_OPEN, the daemon ends without closing the run. */
static inline void forge_end(forge *f, recorded_state state, uint64_t steps) {
    f->run.state = state;
    f->run.steps = steps;
    if (state != RECORDED_OPEN)
        run_recorder_describe(f->recorder, &f->run);
    if (appender_commit(f->appender, NULL))
        abort();
    run_recorder_destroy(f->recorder);
    appender_close(f->appender, false);
}

#endif
