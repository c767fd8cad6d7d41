/* Where a daemon's steps are on the disk, and the notes in its journal that tell the next daemon.
 * docs/architecture.md explains pages and segments. */
#ifndef DAEMON_DISK_LAYOUT_H
#define DAEMON_DISK_LAYOUT_H

#include "common/recording/run_recorder.h"
#include "daemon/ledger/saving.h"

/* Where a cohort's parts of one step are. It is stored as it is. */
typedef struct page_row {
    uint64_t log;
    blob_ref parts, base;
} page_row;

/* A blob with a row for each step of a window that has a bit. */
typedef struct page {
    uint64_t window, bits;
    uint64_t kept; /* those of the bits that still counted when this was last looked at */
    uint64_t log;
    blob_ref rows;
} page;

/* Adjacent bytes of a data file. */
typedef struct stretch {
    uint64_t log, address, size;
} stretch;

/* Spilled steps that need no bytes but the segment's own, and whose room is given back together. */
typedef struct segment {
    uint64_t id;
    uint64_t first, last; /* its steps lie in this range */
    VECTOR(stretch) stretches;
} segment;

bool segment_has_address(const segment *g, uint64_t log, uint64_t address);

/* The chunks that are written before their step is whole are a segment of their own. */
static inline uint64_t segment_of_chunks(uint64_t step) {
    return (uint64_t)1 << 63 | step;
}

typedef struct saved_cohort {
    uint64_t id;    /* its serial in every log */
    cohort *cohort; /* held; NULL if the ledger has not taken it up */
    bool is_recorded;
    VECTOR(page) pages;       /* by window */
    VECTOR(segment) segments; /* by id */
    buffer state;             /* from an earlier daemon, until the ledger takes it up */
    uint64_t state_time_ms;
    bool is_in_journal;
    uint64_t noted_changes;
    /* The rest is about the steps that this daemon adds. */
    run_recorder *recorder; /* or NULL */
    blob_ref base;          /* of the recorder's last step */
    recorded_run description;
    buffer ranks; /* of the description */
    bool is_described;
    bool continues; /* the next step may refer to the versions of the last */
    uint64_t planned_below, written_below;
    uint64_t first_planned; /* 1 + its first whole step in the current batch; or 0 */
    uint64_t segment, segment_bytes, version_bytes;
} saved_cohort;

typedef VECTOR(saved_cohort *) saved_cohorts;

/* A data file of spilled steps. */
typedef struct spill_file {
    uint64_t log, number;
    uint64_t size, punched; /* bytes */
    size_t stretches;
} spill_file;

typedef struct disk_layout {
    saved_cohorts cohorts;
    VECTOR(spill_file) files;
} disk_layout;

void layout_clear(disk_layout *layout);
saved_cohort *layout_find(const disk_layout *layout, uint64_t id); /* or NULL */
saved_cohort *layout_add(disk_layout *layout, uint64_t id);
void saved_cohort_destroy(saved_cohort *s);

spill_file *layout_find_file(const disk_layout *layout, uint64_t log,
                             uint64_t number); /* or NULL */
uint64_t layout_spilled_bytes(const disk_layout *layout);

const page *saved_cohort_find_page(const saved_cohort *s, uint64_t window); /* or NULL */

typedef enum note_kind {
    NOTE_STATE = 1, /* from cohort_write_state; empty if the cohort has no steps left */
    NOTE_PAGE,      /* replaces the one of its window */
    NOTE_STRETCH,
} note_kind;

typedef struct note {
    uint64_t cohort; /* its id */
    uint32_t kind;
    bool is_recorded;
    union {
        span state;
        page page;
        struct {
            uint64_t segment, first, last;
            stretch bytes;
        } stretch;
    };
} note;

void note_append(appender *a, note *n);

/* GSTAGE_REFUSED for a note of a newer daemon, and GSTAGE_CORRUPT for a malformed one. */
gstage_status note_read(const journal_entry *entry, note *n);

/* Adds a page or a stretch. Returns true if that has added a stretch, rather than extended one. */
bool saved_cohort_apply(saved_cohort *s, const note *n);

/* Appends the notes of all its stretches and pages. */
void saved_cohort_append_notes(const saved_cohort *s, appender *a);

#endif
