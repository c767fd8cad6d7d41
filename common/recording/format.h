/* The bytes of a recording, as docs/recording-format.md specifies them. Every later release has to
 * read what this one writes, so fields and kinds are only ever added.
 *
 * A directory holds logs, each written by one daemon. A log is a journal of small entries, and
 * numbered data files. Those hold blobs: chunks, parts, and lists of parts. */
#ifndef COMMON_RECORDING_FORMAT_H
#define COMMON_RECORDING_FORMAT_H

#include "common/wire/index.h"

#include <limits.h>

#define RECORDING_VERSION 1
#define RECORDING_MAX_ENTRY MIB
#define RECORDING_MAX_BLOB GIB
#define RECORDING_OFFSET_BITS 36 /* so a data file has 64 GiB at most */

/* While a run is open, its daemon adds an entry at least this often. A reader on another host takes
 * the daemon for dead once the journal has been silent for the second time. */
#define RECORDING_ALIVE_SECONDS 5
#define RECORDING_SILENT_SECONDS 60

/* Where a blob is in its log. All zero is none. Tables of these are stored as they are. */
typedef struct blob_ref {
    uint64_t address; /* the data file's number, from 1, above the bits of the offset */
    uint64_t size, checksum;
} blob_ref;

static inline uint64_t blob_file(blob_ref blob) {
    return blob.address >> RECORDING_OFFSET_BITS;
}

static inline uint64_t blob_offset(blob_ref blob) {
    return blob.address & (((uint64_t)1 << RECORDING_OFFSET_BITS) - 1);
}

/* A row of a list. A list is a blob of such rows, sorted by rank and then by key. */
typedef struct listed_part {
    uint64_t rank;
    uint64_t key; /* 0 for a step's own part; else it names an attribute or static variable */
    blob_ref part;
} listed_part;

typedef VECTOR(listed_part) part_rows;

/* The order of a list, for qsort and bsearch. */
int listed_part_compare(const void *left, const void *right);

/* The row with the rank and key of `name`, or NULL. */
const listed_part *part_rows_find(const part_rows *rows, const listed_part *name);

/* The blob of a part. */
typedef struct recorded_part {
    span records; /* as common/wire/index.h has them */
    span tiles;   /* a blob_ref for the chunk of each tile, not aligned */
} recorded_part;

void wire_recorded_part(wire *w, recorded_part *part);

static inline blob_ref recorded_part_tile(const recorded_part *contents, size_t number) {
    blob_ref chunk;
    memcpy(&chunk, contents->tiles.data + number * sizeof chunk, sizeof chunk);
    return chunk;
}

typedef enum journal_kind {
    JOURNAL_LOG = 1, /* begins each file */
    JOURNAL_RUN,     /* replaces the earlier ones of its run */
    JOURNAL_STEP,    /* replaces an earlier one of its run and number */
    JOURNAL_GAP,     /* these steps are not in the log, or no longer */
    JOURNAL_ALIVE,
    JOURNAL_STOP, /* the daemon has closed the log */
    JOURNAL_NOTE, /* for the daemon that takes the log over; readers skip it */
    JOURNAL_KIND_COUNT,
} journal_kind;

typedef struct recorded_log {
    char node[100];
    char boot[40]; /* the id of the kernel under which the daemon ran */
} recorded_log;

typedef enum recorded_state { RECORDED_OPEN, RECORDED_CLOSED, RECORDED_LOST } recorded_state;

/* What one daemon has of a run. */
typedef struct recorded_run {
    name_buffer stream;
    uint64_t key;             /* the same on every daemon that has the run */
    uint64_t nonce, given_id; /* see run_marks */
    bool resumed;
    uint64_t opened_ms; /* like an entry's time */
    uint32_t size;      /* the writer's ranks on all daemons */
    span ranks;         /* those that have come here: rising, each a uint32_t */
    uint32_t state;     /* a recorded_state */
    uint64_t steps;     /* unless it is open: no step from here on can be whole */
    uint32_t lost_rank; /* with RECORDED_LOST */
} recorded_run;

typedef struct recorded_step {
    uint64_t number;
    uint32_t ranks; /* how many have ended it here */
    blob_ref parts; /* a list of its own parts, and of the versions that differ from `base` */
    blob_ref base;  /* a list of attributes and static variables that many steps share; or none */
} recorded_step;

typedef struct recorded_gap {
    uint64_t first, end;
    uint32_t missed_because;
} recorded_gap;

typedef struct journal_entry {
    uint32_t version, kind; /* the appender sets `version` and `time_ms` */
    uint64_t time_ms;       /* since 1970 */
    uint64_t serial;        /* tells the runs of one log apart; 0 in an entry about no run */
    union {
        recorded_log log;
        recorded_run run;
        recorded_step step;
        recorded_gap gap;
        span note;
    };
} journal_entry;

/* Appends the entry in its envelope. False if memory ran out. */
bool journal_entry_write(journal_entry *entry, buffer *out);

/* Finds the first intact envelope, and returns the bytes before it; or all of them if there is
 * none. `*size` becomes the envelope's, or 0. */
size_t journal_entry_find(span bytes, size_t *size);

/* Reads an intact envelope. Of a newer version it reads only the number, and of an unknown kind
 * only the common fields. False if it is malformed. Spans point into the envelope. */
bool journal_entry_read(span envelope, journal_entry *entry);

/* The name of a log's data file, or with 0 of its journal. */
phrase recording_file_name(uint64_t log, uint64_t file);

/* The reverse. False for a name that is not of a recording's file. */
bool recording_file_parse(const char *name, uint64_t *log, uint64_t *file);

typedef struct file_path {
    char text[PATH_MAX + 64];
} file_path;

file_path recording_file_path(const char *directory, uint64_t log, uint64_t file);

uint64_t recording_time_ms(void);

/* Fills in the `boot` of the kernel that is running. */
void recording_find_boot(recorded_log *log);

#endif
