/* The analysis side: link with -lgstage_reader.
 *
 * A reader is for one thread at a time; it decodes on threads of its own. Pointers that it hands
 * out stay valid until it leaves the step. A call that waits gives up with GSTAGE_TIMEOUT at the
 * reader's deadline and can then be made again. */
#ifndef GSTAGE_READER_H
#define GSTAGE_READER_H

#include <gstage/types.h>

#define GSTAGE_MAX_BINS 65536 /* of a histogram */

typedef struct gstage_reader gstage_reader;

typedef enum gstage_mode {
    GSTAGE_MODE_ALL = 0, /* every step; the writer slows down if it must */
    GSTAGE_MODE_LATEST,  /* the newest whole step; never holds anyone up */
} gstage_mode;

/* Processes that read a stream together. <gstage/mpi.h> makes one from a communicator. */
typedef struct gstage_group {
    int rank, size;
    void *context;
    /* Gives every member all members' bytes, joined in rank order, in memory from malloc. */
    gstage_status (*gather)(void *context, const void *mine, size_t size, void **all, size_t *total,
                            gstage_error *error);
    void (*release)(void *context); /* called once, when the reader is done; may be NULL */
} gstage_group;

/* Zero is the default of every field. */
typedef struct gstage_reader_options {
    const char *directory; /* the contact directory; default: GSTAGE_DIR, else the user's own */
    double timeout;        /* seconds per call; default GSTAGE_DEFAULT_TIMEOUT */
    gstage_mode mode;
    const char *name; /* a named reader resumes after the last step that it finished */
    uint64_t every;   /* only steps whose number is a multiple of this */
    bool skip_ended;  /* a viewer passes over a run that had ended, and been read, before it came */
    int threads;      /* for decoding; default: this process's CPUs, 16 at most */
    const gstage_group *group; /* makes open, next, seek, finish and close collective */
    gstage_interrupt interrupt;
    /* If no other run is there to be had, the first is the newest that is kept, even if it has
     * ended and been read, was left behind by an interrupted job, or is another job's. */
    bool include_ended;
    /* The reader only looks, as one in GSTAGE_MODE_LATEST always does: what is kept for an analysis
     * stays kept, and nothing is kept for this reader once it is gone. */
    bool viewer;
} gstage_reader_options;

/* Why steps were missed; several can apply to one gap. */
enum {
    GSTAGE_MISSED_SKIPPED = 1,      /* a newer step was there (GSTAGE_MODE_LATEST) */
    GSTAGE_MISSED_EXPIRED = 2,      /* gave way to newer steps while it was owed to no reader */
    GSTAGE_MISSED_DROPPED = 4,      /* by `on_full: drop`, or by a best-effort writer */
    GSTAGE_MISSED_REFUSED = 8,      /* too large for the store, or the backend failed */
    GSTAGE_MISSED_DAEMON_LOST = 16, /* died with an earlier daemon */
    GSTAGE_MISSED_CANCELLED = 32,   /* by the writer */
    GSTAGE_MISSED_DISCARDED = 64,   /* with `gstage discard` */
    GSTAGE_MISSED_DAMAGED = 128,    /* on the disk */
};

typedef struct gstage_step {
    uint64_t run;    /* differs between two runs of a simulation */
    uint64_t number; /* counts from 0 in each run */
    uint64_t missed; /* steps that this reader wanted before this one and did not get */
    unsigned missed_because;
    int writers;
    size_t variable_count, attribute_count;
    bool ended; /* the run had ended before this reader came to it */
} gstage_step;

typedef struct gstage_variable {
    const char *name;
    gstage_type type;
    int ndim;
    uint64_t shape[GSTAGE_MAX_DIMS];
    gstage_range range;
    bool is_static, joined;
    size_t block_count;
    uint64_t bytes, stored_bytes; /* as written, and as compressed */
    double error_bound;           /* no value is further from what was put; 0 when lossless */
    const gstage_value *missing;  /* values that mark places without data; real parts, if complex */
    size_t missing_count;
    const char *dtype;  /* NULL, or the NumPy type that the elements encode; see docs/python.md */
    bool local;         /* joined, but narrower blocks leave holes along the other axes */
    bool overlaps;      /* some elements of its blocks are ghost cells, or lie in several blocks */
    size_t piece_count; /* see gstage_piece_at; 0 if an overlap was not declared */
} gstage_variable;

/* A block (one put) or a tile (the unit of statistics and transfer) of a variable. */
typedef struct gstage_region {
    uint64_t start[GSTAGE_MAX_DIMS], count[GSTAGE_MAX_DIMS];
    gstage_range range;
    int rank;
    bool is_block; /* it is a block, with the elements that the global array does not take */
    size_t block;  /* the index of the block that it is, or lies in */
} gstage_region;

/* Of the values that a range counts, as they were put; of complex ones, of their moduli. */
typedef struct gstage_statistics {
    uint64_t count;   /* if it is 0, the other two are NaN */
    double mean, std; /* the variance is the mean of the squared deviations, as in NumPy */
} gstage_statistics;

typedef struct gstage_attribute {
    const char *variable; /* NULL for an attribute of the stream */
    const char *name;
    gstage_type type;
    size_t count;       /* elements; bytes for GSTAGE_STRING */
    const void *values; /* followed by a NUL byte */
    gstage_form form;
} gstage_attribute;

/* Element i of the destination is element start + i * stride of the variable, on each axis. */
typedef struct gstage_selection {
    uint64_t start[GSTAGE_MAX_DIMS];
    uint64_t stride[GSTAGE_MAX_DIMS]; /* 0 means 1 */
    const void *fill; /* one element for places that no rank wrote; NULL makes them an error */
    bool in_block;    /* reads `block` alone, as it was put; `start` then counts from its corner */
    size_t block;
} gstage_selection;

typedef struct gstage_request {
    const char *name;
    gstage_selection selection;
    gstage_array destination;
} gstage_request;

/* Bytes received since the reader was opened. */
typedef struct gstage_traffic {
    uint64_t index_bytes, data_bytes;
} gstage_traffic;

/* Opens a stream for reading. It waits for a daemon, not for the writer. `options` may be NULL. */
GSTAGE_API gstage_status gstage_reader_open(const char *stream,
                                            const gstage_reader_options *options,
                                            gstage_reader **reader, gstage_error *error);

/* Opens a stream that daemons have recorded in a directory, or are recording. It needs no daemon,
 * and changes no file, so the reader cannot have a name. It begins with the run of that id; or if
 * `run` is 0, with the oldest (a viewer with the newest). Once no daemon is recording there, a
 * stream or run that the directory lacks is GSTAGE_NOT_FOUND. For a step whose index is damaged,
 * gstage_next_step fails once with GSTAGE_CORRUPT, and then counts it as missed. */
GSTAGE_API gstage_status gstage_recording_open(const char *recording, const char *stream,
                                               uint64_t run, const gstage_reader_options *options,
                                               gstage_reader **reader, gstage_error *error);

/* Finishes the open step, if there is one, and waits for the next. With GSTAGE_END_OF_STREAM and
 * GSTAGE_WRITER_LOST, `*step` holds the run, its number of steps and any missed at its end; a
 * further call then waits for the next run. `step` may be NULL. */
GSTAGE_API gstage_status gstage_next_step(gstage_reader *reader, gstage_step *step,
                                          gstage_error *error);

/* Does what gstage_next_step does, with a timeout of its own in seconds. With 0 it polls: it waits
 * for the daemons to answer, but not for the writer. */
GSTAGE_API gstage_status gstage_next_step_within(gstage_reader *reader, double timeout,
                                                 gstage_step *step, gstage_error *error);

/* Opens a step of the current run by number, waiting for it if it is still to come. The open step
 * is left unfinished, and gstage_next_step carries on from where it was. */
GSTAGE_API gstage_status gstage_seek_step(gstage_reader *reader, uint64_t number, gstage_step *step,
                                          gstage_error *error);

/* Tells the daemons that the open step is no longer owed to this reader. For a reader with a name,
 * this and gstage_next_step return only once the daemons have taken note. */
GSTAGE_API gstage_status gstage_finish_step(gstage_reader *reader, gstage_error *error);

/* Describes a variable of the open step. Like the other lookups, it uses the step's index alone. It
 * fetches tiles only where a range may count a missing value, a ghost cell or an overruled element.
 * Each block of a variable of type GSTAGE_STRING is one string. */
GSTAGE_API gstage_status gstage_find_variable(gstage_reader *reader, const char *name,
                                              gstage_variable *variable, gstage_error *error);

/* Does the same, but fetches nothing on account of overlaps. The range is that of all its blocks,
 * with their ghost cells. */
GSTAGE_API gstage_status gstage_peek_variable(gstage_reader *reader, const char *name,
                                              gstage_variable *variable, gstage_error *error);

/* Gives a variable's name by its index; they are sorted by name. */
GSTAGE_API gstage_status gstage_name_at(gstage_reader *reader, size_t index, const char **name,
                                        gstage_error *error);

/* Describes a variable by its index. With GSTAGE_CONFLICT the name is set all the same. */
GSTAGE_API gstage_status gstage_variable_at(gstage_reader *reader, size_t index,
                                            gstage_variable *variable, gstage_error *error);

/* Describes one of a variable's blocks. They are sorted by rank, then in the order of their puts.
 */
GSTAGE_API gstage_status gstage_block_at(gstage_reader *reader, const char *name, size_t index,
                                         gstage_region *block, gstage_error *error);

/* Gives the part of a block that is not its ghost layers. It has the block's range. */
GSTAGE_API gstage_status gstage_interior_at(gstage_reader *reader, const char *name, size_t index,
                                            gstage_region *interior, gstage_error *error);

/* Describes one of the pieces of a variable's global array: boxes that do not overlap, each of
 * which lies in one block and has that block's range. Unless the variable `overlaps`, they are its
 * blocks. */
GSTAGE_API gstage_status gstage_piece_at(gstage_reader *reader, const char *name, size_t index,
                                         gstage_region *piece, gstage_error *error);

/* Sets `*count` to the number of tiles whose range meets [low, high], and fills `tiles` with up to
 * `capacity` of them. NaN for both bounds lists every tile, those without a range too. Where
 * blocks overlap, a tile is cut down to the parts that the global array takes, and keeps its range.
 */
GSTAGE_API gstage_status gstage_find_tiles(gstage_reader *reader, const char *name, double low,
                                           double high, gstage_region *tiles, size_t capacity,
                                           size_t *count, gstage_error *error);

/* Gives the mean and the standard deviation of a region, or with NULL of the whole variable. Those
 * of a variable, block or tile come from the index. Any other box fetches the tiles that it cuts
 * through. So do missing values that the daemon could not leave out, and an older recording. */
GSTAGE_API gstage_status gstage_find_statistics(gstage_reader *reader, const char *name,
                                                const gstage_region *region,
                                                gstage_statistics *statistics, gstage_error *error);

/* Sets the `bins` + 1 edges of bins of equal width. They go from range[0] to range[1]; or, if
 * `range` is NULL, from the least to the greatest value that a read gives. */
GSTAGE_API gstage_status gstage_find_edges(gstage_reader *reader, const char *name,
                                           const double *range, size_t bins, double *edges,
                                           gstage_error *error);

/* Has the daemons count a variable's values into bins, without NaN and missing values. Bin i has
 * those from edges[i] on that are below edges[i + 1], and the last bin also has its upper edge. */
GSTAGE_API gstage_status gstage_histogram(gstage_reader *reader, const char *name, size_t bins,
                                          const double *edges, uint64_t *counts,
                                          gstage_error *error);

/* Looks up an attribute of `variable`, or of the stream if that is NULL. Where ranks differ, the
 * lowest one's wins. A variable with a missing value has a `_FillValue` here, however that was
 * declared. */
GSTAGE_API gstage_status gstage_find_attribute(gstage_reader *reader, const char *variable,
                                               const char *name, gstage_attribute *attribute,
                                               gstage_error *error);

/* Gives an attribute by its index. They are sorted by variable, then by name. */
GSTAGE_API gstage_status gstage_attribute_at(gstage_reader *reader, size_t index,
                                             gstage_attribute *attribute, gstage_error *error);

/* Gives the indices that one variable's attributes have in gstage_attribute_at. */
GSTAGE_API gstage_status gstage_attributes_of(gstage_reader *reader, const char *variable,
                                              size_t *first, size_t *count, gstage_error *error);

/* Fills `destination`, in host or GPU memory, whose type and number of dimensions must be the
 * variable's. With a NULL selection its counts must be the variable's shape. Returns when the data
 * is in place; after a failure the destination's contents are undefined. */
GSTAGE_API gstage_status gstage_read(gstage_reader *reader, const char *name,
                                     const gstage_selection *selection,
                                     const gstage_array *destination, gstage_error *error);

/* Makes several reads in one round trip, which is the fast way to many small variables or tiles. */
GSTAGE_API gstage_status gstage_read_many(gstage_reader *reader, const gstage_request *requests,
                                          size_t count, gstage_error *error);

/* Returns how many bytes the reader has received. */
GSTAGE_API gstage_traffic gstage_reader_traffic(const gstage_reader *reader);

/* Frees the reader. An open step stays unfinished, so that a named reader gets it again. Right
 * after a read or a wait that has failed, it does what gstage_reader_abort does. Safe on NULL. */
GSTAGE_API void gstage_reader_close(gstage_reader *reader);

/* Closes a reader whose program has failed. Its steps are kept for the one that takes its place. */
GSTAGE_API void gstage_reader_abort(gstage_reader *reader);

/* Sets `*listing` to every stream and run that the directory's daemons hold, and who is owed what:
 * as text for people, or as JSON. The caller frees it. `directory` may be NULL. */
GSTAGE_API gstage_status gstage_streams(const char *directory, bool json, char **listing,
                                        gstage_error *error);

/* Does what gstage_streams does, for the streams and runs of a recording. */
GSTAGE_API gstage_status gstage_recording_streams(const char *recording, bool json, char **listing,
                                                  gstage_error *error);

/* Checks every checksum of a recording, and sets `*report` to a text that says which steps are
 * whole and which are not. The caller frees it. With GSTAGE_CORRUPT, which means that something is
 * damaged or missing, the report is set too. */
GSTAGE_API gstage_status gstage_recording_verify(const char *recording, char **report,
                                                 gstage_error *error);

/* Gives up the steps of a stream; or, unless `reader` is NULL, one reader's claim on them. That is
 * its name, or HOST:PID. Unless NULL, `*steps` becomes the number that were owed. */
GSTAGE_API gstage_status gstage_discard(const char *directory, const char *stream,
                                        const char *reader, uint64_t *steps, gstage_error *error);

#endif
