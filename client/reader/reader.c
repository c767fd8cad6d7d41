/* Opening and closing a reader. */
#include "client/reader/agreement/group.h"
#include "client/reader/agreement/wait.h"
#include "client/reader/handle.h"
#include "common/os/job.h"
#include "common/os/pool.h"
#include "common/os/process.h"

#include <fcntl.h>
#include <gstage/binding.h>
#include <gstage/reference.h>
#include <unistd.h>

enum { MOST_THREADS = 256, DEFAULT_THREADS = 16 };

/* A timeout below this is a poll. */
#define POLL_SECONDS 0.01

static gstage_status check_options(const char *stream, const gstage_reader_options *options,
                                   gstage_error *error) {
    TRY(name_check("stream", stream, error));
    if (options->name)
        TRY(name_check("reader", options->name, error));
    if ((unsigned)options->mode > GSTAGE_MODE_LATEST)
        return FAIL(error, GSTAGE_INVALID, "%d is not a reader's mode", (int)options->mode);
    if (options->threads < 0 || options->threads > MOST_THREADS || options->every > BOX_LIMIT)
        return FAIL(error, GSTAGE_INVALID, "`threads` is at most %d, and `every` at most 2^58",
                    MOST_THREADS);
    return GSTAGE_OK;
}

static gstage_status check_group(const gstage_group *group, gstage_error *error) {
    if (group->rank < 0 || group->rank >= group->size || (group->size > 1 && !group->gather))
        return FAIL(error, GSTAGE_INVALID, "the group needs a rank below its size, and `gather`");
    return GSTAGE_OK;
}

/* Appends a text with '?' for each byte that is not printable ASCII, since fields must be UTF-8. */
static void append_plain(char *to, size_t size, const char *text) {
    for (size_t at = strlen(to); *text && at + 1 < size; text++)
        to[at++] = (char)(*text >= ' ' && *text <= '~' ? *text : '?');
}

/* The program's name is followed by its first argument, which for an interpreter says more. */
static process_name name_process(const gstage_reader *r) {
    process_name own = {.pid = (uint64_t)r->pid};
    char words[1024] = "";
    int fd = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, words, sizeof words - 2);
    if (fd >= 0)
        close(fd);
    const char *argument = words + strlen(words) + 1;
    append_plain(own.host, sizeof own.host, r->state.directory.host);
    append_plain(own.program, sizeof own.program, program_invocation_short_name);
    if (size > 0 && *argument && *argument != '-') {
        append_plain(own.program, sizeof own.program, " ");
        append_plain(own.program, sizeof own.program, basename(argument));
    }
    return own;
}

/* What readers of daemons and of recordings have in common. */
static gstage_status set_up(gstage_reader *r, const char *stream,
                            const gstage_reader_options *options, int *threads,
                            gstage_error *error) {
    TRY(check_options(stream, options, error));
    TRY(deadline_init(&r->deadline, options->timeout, options->interrupt, error));
    r->step_timeout = r->deadline.seconds;
    if (r->step_timeout < POLL_SECONDS) /* A reader that polls for steps still waits for tiles. */
        r->deadline.seconds = GSTAGE_DEFAULT_TIMEOUT;
    *threads = options->threads ? options->threads
                                : (int)min_u64((uint64_t)pool_cpu_count(), DEFAULT_THREADS);
    tuning_prepare_malloc();
    return decoder_create(*threads, &r->decoder, error);
}

static gstage_status start_session(gstage_reader *r, const char *stream,
                                   const gstage_reader_options *options, gstage_error *error) {
    int threads;
    TRY(set_up(r, stream, options, &threads, error));
    TRY(session_start(r->session, options->directory, tuning_most_lanes(threads), error));
    seek_request *question = &r->state.question;
    *question = (seek_request){.version = PROTOCOL_VERSION,
                               .session = question->session,
                               .latest = options->mode == GSTAGE_MODE_LATEST,
                               .skip_ended = options->skip_ended,
                               .every = max_u64(options->every, 1),
                               .job = job_current(),
                               .viewer = options->viewer || options->mode == GSTAGE_MODE_LATEST,
                               .include_ended = options->include_ended,
                               .process = name_process(r)};
    memcpy(question->stream, stream, strlen(stream));
    if (options->name)
        memcpy(question->name, options->name, strlen(options->name));
    return GSTAGE_OK;
}

static void reader_destroy(gstage_reader *r) {
    playback_destroy(r->playback);
    step_index_destroy(r->index);
    catalog_destroy(r->catalog);
    session_destroy(r->session);
    worker_destroy(r->worker);
    decoder_destroy(r->decoder); /* which the session's transports use until they are detached */
    free(r);
}

static gstage_status reader_create(const gstage_group *group, gstage_reader *const *place,
                                   gstage_reader **result, gstage_error *error) {
    gstage_reader *r = *result = calloc(1, sizeof *r);
    if (!r)
        return FAIL_MEMORY(error);
    r->pid = process_id();
    r->state.group = group ? *group : (gstage_group){.size = 1};
    if (!(r->catalog = catalog_create()))
        return FAIL_MEMORY(error);
    TRY(check_group(&r->state.group, error));
    return place ? GSTAGE_OK : FAIL(error, GSTAGE_INVALID, "the place for the reader is NULL");
}

/* Frees the reader, and lets go of its group. */
static void reader_end(gstage_reader *r, bool failed) {
    gstage_group group = r->state.group;
    if (r->in_step)
        group_barrier(&group, NULL); /* other members may still be reading */
    if (r->worker)
        worker_leave(r->worker, failed);
    if (r->session)
        session_leave(r->session, failed);
    reader_destroy(r);
    if (group.release)
        group.release(group.context);
}

static gstage_status hand_over(gstage_reader *r, gstage_status status, gstage_reader **place) {
    if (status && r)
        reader_end(r, false);
    if (!status)
        *place = r;
    return status;
}

static gstage_status reach_daemons(gstage_reader *r, const char *stream,
                                   const gstage_reader_options *options, gstage_error *error) {
    if (!(r->session = session_create(&r->state)) ||
        !(r->index = step_index_create(r->session, r->catalog)))
        return FAIL_MEMORY(error);
    gstage_error set_up_error = {0};
    start_session(r, stream, options, &set_up_error);
    return wait_for_daemons(r->session, &r->state, reader_deadline(r, r->step_timeout),
                            &set_up_error, error);
}

gstage_status gstage_reader_open(const char *stream, const gstage_reader_options *options,
                                 gstage_reader **reader, gstage_error *error) {
    const gstage_reader_options *given = options ? options : &(gstage_reader_options){0};
    gstage_reader *r;
    gstage_status status = reader_create(given->group, reader, &r, error);
    return hand_over(r, status ? status : reach_daemons(r, stream, given, error), reader);
}

static gstage_status join_group(gstage_reader *r, const char *pattern,
                                const gstage_worker_options *options, gstage_error *error) {
    if (!(r->session = session_create(&r->state)) ||
        !(r->index = step_index_create(r->session, r->catalog)))
        return FAIL_MEMORY(error);
    gstage_reader_options common = {.directory = options->directory,
                                    .timeout = options->timeout,
                                    .threads = options->threads,
                                    .interrupt = options->interrupt};
    TRY(start_session(r, pattern, &common, error));
    TRY(worker_create(r->session, &r->state, r->index, options, &r->worker, error));
    return worker_join(r->worker, reader_deadline(r, r->step_timeout), error);
}

gstage_status gstage_worker_open(const char *pattern, const gstage_worker_options *options,
                                 gstage_worker **place, gstage_error *error) {
    const gstage_worker_options *given = options ? options : &(gstage_worker_options){0};
    gstage_reader *r;
    gstage_status status = reader_create(NULL, place, &r, error);
    return hand_over(r, status ? status : join_group(r, pattern, given, error), place);
}

static gstage_status start_playback(gstage_reader *r, cursor_setup setup,
                                    const gstage_reader_options *options, gstage_error *error) {
    TRY(set_up(r, setup.stream, options, &(int){0}, error));
    if (options->name)
        return FAIL(error, GSTAGE_INVALID,
                    "a reader of a recording cannot have a name, since it changes no file and so "
                    "cannot keep its place; seek the step at which to resume");
    setup.latest = options->mode == GSTAGE_MODE_LATEST;
    setup.every = max_u64(options->every, 1);
    setup.viewer = options->viewer;
    return playback_open(&setup, &r->state.group, r->catalog, &r->playback, error);
}

gstage_status gstage_recording_open(const char *recording, const char *stream, uint64_t run,
                                    const gstage_reader_options *options, gstage_reader **reader,
                                    gstage_error *error) {
    const gstage_reader_options *given = options ? options : &(gstage_reader_options){0};
    gstage_reader *r;
    gstage_status status = reader_create(given->group, reader, &r, error);
    if (status)
        return hand_over(r, status, reader);
    gstage_error own = {0};
    start_playback(r, (cursor_setup){.directory = recording, .stream = stream, .run = run}, given,
                   &own);
    return hand_over(r, group_share_failure(&r->state.group, &own, error), reader);
}

static gstage_status start_without_stream(gstage_reader *r, const gstage_reader_options *options,
                                          gstage_error *error) {
    if (!(r->session = session_create(&r->state)) ||
        !(r->index = step_index_create(r->session, r->catalog)))
        return FAIL_MEMORY(error);
    int threads;
    TRY(set_up(r, "references", options, &threads, error));
    return session_start(r->session, NULL, tuning_most_lanes(threads), error);
}

gstage_status gstage_reference_reader_open(const gstage_reader_options *options,
                                           gstage_reader **reader, gstage_error *error) {
    const gstage_reader_options *given = options ? options : &(gstage_reader_options){0};
    gstage_reader *r;
    gstage_status status = reader_create(NULL, reader, &r, error);
    return hand_over(r, status ? status : start_without_stream(r, given, error), reader);
}

gstage_traffic gstage_reader_traffic(const gstage_reader *r) {
    if (!r)
        return (gstage_traffic){0};
    return (gstage_traffic){r->playback ? playback_index_bytes(r->playback) : r->state.index_bytes,
                            r->data_bytes};
}

void gstage_reader_leave(gstage_reader *r, bool failed) {
    if (!reader_check(r, NULL)) /* a forked process leaves it to its parent */
        reader_end(r, failed);
}

void gstage_reader_close(gstage_reader *r) {
    gstage_reader_leave(r, r && r->has_failed);
}

void gstage_reader_abort(gstage_reader *r) {
    gstage_reader_leave(r, true);
}
