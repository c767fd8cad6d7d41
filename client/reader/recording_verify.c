/* gstage_recording_verify: reads every blob that a whole step needs, and checks it. */
#include "client/reader/recording/report.h"
#include "common/codec/chunk.h"
#include "common/error.h"
#include "common/recording/blobs.h"

#include <gstage/reader.h>
#include <inttypes.h>

enum { CHUNKS_AHEAD = 16 };

/* What is known of a share from the steps that have been checked. */
typedef struct share_check {
    blob_ref base;
    part_rows damaged_in_base;
} share_check;

typedef struct verifier {
    blob_reader *files;
    buffer part, chunk;
    part_rows rows;
    map sound_versions; /* of one run, by checksum, so that each is read once */
    uint64_t bytes;
    size_t faults;
} verifier;

static gstage_status check_part(verifier *v, uint64_t log, const listed_part *row,
                                gstage_error *error) {
    uint64_t name = row->key
                        ? chunk_checksum((uint64_t[]){log, row->part.address, row->part.checksum},
                                         3 * sizeof log)
                        : 0;
    if (name && map_get(&v->sound_versions, name))
        return GSTAGE_OK;
    recorded_part part;
    TRY(blob_read_part(v->files, log, row->part, &v->part, &part, error));
    size_t count = part.tiles.size / sizeof(blob_ref);
    v->bytes += row->part.size;
    for (size_t i = 0, asked = 1; i < count; i++) {
        for (; asked < min_u64(count, i + CHUNKS_AHEAD); asked++)
            blob_prefetch(v->files, log, recorded_part_tile(&part, asked));
        blob_ref chunk = recorded_part_tile(&part, i);
        if (chunk.size)
            TRY(blob_read(v->files, log, chunk, &v->chunk, error));
        v->bytes += chunk.size;
    }
    return !name || map_put(&v->sound_versions, name, v) ? GSTAGE_OK : FAIL_MEMORY(error);
}

/* A base is gone through once, however many steps share it. */
static gstage_status check_base(verifier *v, uint64_t log, blob_ref base, share_check *known,
                                gstage_error *error) {
    if (!memcmp(&known->base, &base, sizeof base))
        return GSTAGE_OK;
    TRY(blob_read_list(v->files, log, base, &v->rows, error));
    known->damaged_in_base.count = 0;
    VECTOR_EACH (row, &v->rows)
        if (check_part(v, log, row, NULL) && !VECTOR_PUSH(&known->damaged_in_base, *row))
            return FAIL_MEMORY(error);
    known->base = base;
    return GSTAGE_OK;
}

static gstage_status check_step(verifier *v, const matched_run *run, share_check *known,
                                uint64_t number, gstage_error *error) {
    for (size_t i = 0; i < run->shares.count; i++) {
        if (!run_takes_share(run, i, number))
            continue;
        const recorded_step *step = share_find_step(run->shares.items[i], number);
        uint64_t log = run->shares.items[i]->log->cursor.log;
        TRY(check_base(v, log, step->base, &known[i], error));
        TRY(blob_read_list(v->files, log, step->parts, &v->rows, error));
        VECTOR_EACH (row, &v->rows)
            TRY(check_part(v, log, row, error));
        VECTOR_EACH (row, &known[i].damaged_in_base)
            if (!part_rows_find(&v->rows, row))
                TRY(check_part(v, log, row, error));
    }
    return GSTAGE_OK;
}

static void print_steps(FILE *out, step_range steps, const char *state, const char *cause) {
    if (steps.end - steps.first == 1)
        fprintf(out, "    step %" PRIu64 " is %s: %s\n", steps.first, state, cause);
    else if (steps.first < steps.end)
        fprintf(out, "    steps %" PRIu64 " to %" PRIu64 " are %s: %s\n", steps.first,
                steps.end - 1, state, cause);
}

/* Steps that the daemons have given up, and said so, are no fault of the recording. */
static void check_gap(verifier *v, FILE *out, const matched_run *run, step_range gap) {
    if (gap.first >= gap.end)
        return;
    unsigned because = run_gap_causes(run, gap.first, gap.end);
    bool is_damaged = because & GSTAGE_MISSED_DAMAGED;
    bool is_fault = is_damaged || because & GSTAGE_MISSED_DAEMON_LOST;
    print_steps(out, gap, "missing",
                is_damaged ? "a journal is damaged"
                : is_fault ? "some node has no record"
                           : "dropped, refused or cancelled during the run");
    v->faults += is_fault;
}

/* Damaged steps in a row get one line, with the failure of the first. */
static gstage_status check_range(verifier *v, FILE *out, const matched_run *run, share_check *known,
                                 step_range steps, uint64_t *whole, gstage_error *error) {
    gstage_error first = {0};
    step_range damaged = {steps.first, steps.first};
    for (uint64_t number = steps.first; number < steps.end; number++) {
        gstage_error cause;
        gstage_status status = check_step(v, run, known, number, &cause);
        if (status && status != GSTAGE_CORRUPT)
            return FAIL(error, status, "%s", cause.text);
        if (status && damaged.first == number)
            first = cause;
        if (!status)
            print_steps(out, damaged, "damaged", first.text);
        damaged = (step_range){status ? damaged.first : number + 1, number + 1};
        *whole += !status;
        v->faults += status != GSTAGE_OK;
    }
    print_steps(out, damaged, "damaged", first.text);
    return GSTAGE_OK;
}

static gstage_status check_run(verifier *v, FILE *out, const matched_run *run,
                               gstage_error *error) {
    share_check *known = calloc(run->shares.count, sizeof *known);
    if (!known)
        return FAIL_MEMORY(error);
    run_end end = run_find_end(run);
    report_run(out, run, &end);
    gstage_status status = GSTAGE_OK;
    uint64_t whole = 0;
    uint64_t next = 0;
    for (step_range r; !status && (r = run_next_range(run, next)).first != NO_STEP; next = r.end) {
        check_gap(v, out, run, (step_range){next, r.first});
        status = check_range(v, out, run, known, r, &whole, error);
    }
    if (end.outcome != RUN_GOES_ON)
        check_gap(v, out, run, (step_range){next, end.steps});
    if (end.outcome > RUN_CLOSED)
        fprintf(out, "    %s\n", run_explain_end(run, &end).text);
    v->faults += end.outcome > RUN_RANK_LOST;
    fprintf(out, "    %" PRIu64 " of %" PRIu64 " steps are whole\n", whole, end.steps);
    for (size_t i = 0; i < run->shares.count; i++)
        free(known[i].damaged_in_base.items);
    free(known);
    map_clear(&v->sound_versions);
    return status;
}

static gstage_status write_report(FILE *out, const survey *s, const matched_runs *runs,
                                  gstage_error *error) {
    verifier v = {.files = blob_reader_create(s->directory, true)};
    gstage_status status = v.files ? GSTAGE_OK : FAIL_MEMORY(error);
    for (size_t i = 0; i < runs->count && !status; i++) {
        report_stream(out, runs, &runs->items[i]);
        status = check_run(&v, out, &runs->items[i], error);
    }
    v.faults += report_journals(out, s);
    fprintf(out, "%s checked%s\n", text_size(v.bytes).text, v.faults ? "" : "; nothing is damaged");
    blob_reader_destroy(v.files);
    free(v.part.items);
    free(v.chunk.items);
    free(v.rows.items);
    if (status || !v.faults)
        return status;
    return FAIL(error, GSTAGE_CORRUPT, "the recording in %s is damaged or incomplete",
                text_quote(s->directory).text);
}

gstage_status gstage_recording_verify(const char *recording, char **report, gstage_error *error) {
    return report_make(recording, write_report, report, error);
}
