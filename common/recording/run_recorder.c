#include "common/recording/run_recorder.h"

#include "common/error.h"

#include <assert.h>

/* A step's list may repeat this many versions of earlier steps before a new base is considered. */
enum { FEW_VERSIONS = 8 };

struct run_recorder {
    appender *appender;
    journal_entry description; /* its ranks are in `ranks` */
    buffer ranks;
    uint64_t steps;
    blob_ref base;
    part_rows in_base, changed; /* both sorted; a changed version hides that of the base */
    size_t repeated;            /* rows that lists have repeated since the base was written */
    part_rows list, merged;     /* scratch */
};

run_recorder *run_recorder_create(appender *a, uint64_t serial) {
    assert(serial);
    run_recorder *r = calloc(1, sizeof *r);
    if (r)
        *r = (run_recorder){.appender = a, .description = {.kind = JOURNAL_RUN, .serial = serial}};
    return r;
}

void run_recorder_destroy(run_recorder *r) {
    if (!r)
        return;
    free(r->ranks.items);
    free(r->in_base.items);
    free(r->changed.items);
    free(r->list.items);
    free(r->merged.items);
    free(r);
}

static bool has_memory(const run_recorder *r, bool has_succeeded) {
    if (!has_succeeded)
        appender_fail(r->appender, &(gstage_error){GSTAGE_SYSTEM_ERROR, "out of memory"});
    return has_succeeded;
}

void run_recorder_describe(run_recorder *r, const recorded_run *run) {
    r->ranks.count = 0;
    has_memory(r, buffer_append(&r->ranks, run->ranks.data, run->ranks.size));
    r->description.run = *run;
    r->description.run.ranks = (span){r->ranks.items, r->ranks.count};
    for (int copies = run->state == RECORDED_OPEN ? 1 : 2; copies; copies--)
        appender_add_entry(r->appender, &r->description);
}

void run_recorder_forget_versions(run_recorder *r) {
    r->base = (blob_ref){0};
    r->in_base.count = r->changed.count = r->repeated = 0;
}

/* Merges sorted rows into `older`, where each replaces the row of its rank and key. */
static void merge_into(run_recorder *r, part_rows *older, const part_rows *newer,
                       bool versions_only) {
    part_rows *out = &r->merged;
    out->count = 0;
    if (!has_memory(r, VECTOR_RESERVE(out, older->count + newer->count)))
        return;
    for (size_t i = 0, j = 0; i < older->count || j < newer->count;) {
        int order = i == older->count   ? 1
                    : j == newer->count ? -1
                                        : listed_part_compare(&older->items[i], &newer->items[j]);
        listed_part row = order < 0 ? older->items[i] : newer->items[j];
        if (row.key || !versions_only)
            out->items[out->count++] = row;
        i += order <= 0;
        j += order >= 0;
    }
    part_rows spare = *older;
    *older = *out;
    *out = spare;
}

static blob_ref add_list(const run_recorder *r, const part_rows *rows) {
    return appender_add_blob(r->appender, rows->items, rows->count * sizeof(listed_part), NULL);
}

/* A new base is written once the lists have repeated as many rows as it takes. So an attribute that
 * changes in every step is in each step's list, and those that never change are in no list. */
recorded_step run_recorder_add_step(run_recorder *r, uint64_t number, uint32_t ranks,
                                    const listed_part *parts, size_t count) {
    assert(r->description.run.size);
    r->list.count = 0;
    size_t fresh = 0;
    for (size_t i = 0; i < count; i++)
        if (parts[i].part.size && has_memory(r, VECTOR_PUSH(&r->list, parts[i])))
            fresh += parts[i].key != 0;
    VECTOR_SORT(&r->list, listed_part_compare);
    merge_into(r, &r->changed, &r->list, true);
    size_t stale = r->changed.count > fresh ? r->changed.count - fresh : 0;
    r->repeated += stale;
    if (stale > FEW_VERSIONS && r->repeated > r->in_base.count) {
        merge_into(r, &r->in_base, &r->changed, true);
        r->base = add_list(r, &r->in_base);
        r->changed.count = r->repeated = 0;
    }
    merge_into(r, &r->list, &r->changed, false);
    if (!(r->steps & (r->steps - 1))) /* before the steps 0, 1, 2, 4, 8 and so on */
        appender_add_entry(r->appender, &r->description);
    r->steps++;
    journal_entry entry = {.kind = JOURNAL_STEP,
                           .serial = r->description.serial,
                           .step = {number, ranks, add_list(r, &r->list), r->base}};
    appender_add_entry(r->appender, &entry);
    return entry.step;
}
