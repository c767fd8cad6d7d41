/* Opening and closing a reader. */
#include "client/reader/internal.h"

#include "common/os/job.h"

#include <fcntl.h>
#include <gstage/binding.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

enum { MOST_THREADS = 256, DEFAULT_THREADS = 16, MOST_SOCKETS = 60000 };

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

/* ZeroMQ allocates each tile with malloc. glibc would give that memory back to the system after
 * every few tiles and fault it in again, at several times the cost of decoding, until it has seen a
 * large block freed: from then on it keeps up to twice that much. */
static void let_malloc_keep_memory(void) {
    void *volatile block = malloc(16 * MIB);
    free(block);
}

/* Takes what is plain ASCII of a text, as a message's fields have to be UTF-8. */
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
    append_plain(own.host, sizeof own.host, r->directory.host);
    append_plain(own.program, sizeof own.program, program_invocation_short_name);
    if (size > 0 && *argument && *argument != '-') {
        append_plain(own.program, sizeof own.program, " ");
        append_plain(own.program, sizeof own.program, basename(argument));
    }
    return own;
}

static gstage_status start_transport(gstage_reader *r, const char *directory, gstage_error *error) {
    TRY(contact_locate(directory, &r->directory, error));
    TRY(descriptors_ensure(4 + 2 * (size_t)reader_lanes(r), error));
    if ((r->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 || !(r->context = zmq_ctx_new()))
        return FAIL_ERRNO(error, "cannot start ZeroMQ");
    zmq_ctx_set(r->context, ZMQ_IO_THREADS, reader_lanes(r));
    zmq_ctx_set(r->context, ZMQ_MAX_SOCKETS, MOST_SOCKETS);
    return GSTAGE_OK;
}

static gstage_status set_up(gstage_reader *r, const char *stream,
                            const gstage_reader_options *options, gstage_error *error) {
    TRY(check_options(stream, options, error));
    TRY(deadline_init(&r->deadline, options->timeout, options->interrupt, error));
    r->step_timeout = r->deadline.seconds;
    if (r->step_timeout < POLL_SECONDS) /* A reader that polls for steps still waits for tiles. */
        r->deadline.seconds = GSTAGE_DEFAULT_TIMEOUT;
    r->threads = options->threads ? options->threads
                                  : (int)min_u64((uint64_t)pool_cpu_count(), DEFAULT_THREADS);
    TRY(start_transport(r, options->directory, error));
    seek_request *question = &r->question;
    *question = (seek_request){.version = PROTOCOL_VERSION,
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
    if (getrandom(&question->session, sizeof question->session, 0) < 0)
        return FAIL_ERRNO(error, "cannot get random bytes");
    question->session |= 1;
    let_malloc_keep_memory();
    return GSTAGE_OK;
}

static gstage_reader *reader_create(const gstage_group *group) {
    gstage_reader *r = calloc(1, sizeof *r);
    if (!r)
        return NULL;
    r->bell = -1;
    r->group = group ? *group : (gstage_group){.size = 1};
    r->pid = getpid();
    return r;
}

gstage_status reader_open_plain(const char *directory, gstage_reader **result,
                                gstage_error *error) {
    gstage_reader *r = *result = reader_create(NULL);
    if (!r)
        return FAIL_MEMORY(error);
    r->threads = 1;
    TRY(start_transport(r, directory, error));
    return sources_scan(r, error);
}

gstage_status gstage_reader_open(const char *stream, const gstage_reader_options *options,
                                 gstage_reader **reader, gstage_error *error) {
    const gstage_reader_options *given = options ? options : &(gstage_reader_options){0};
    gstage_reader *r = reader_create(given->group);
    if (!r)
        return FAIL_MEMORY(error);
    gstage_status status = check_group(&r->group, error);
    if (!status && !reader)
        status = FAIL(error, GSTAGE_INVALID, "the place for the reader is NULL");
    if (!status) {
        gstage_error so_far = {0};
        set_up(r, stream, given, &so_far);
        status = reader_attach(r, &so_far, error);
    }
    if (status)
        gstage_reader_close(r);
    else
        *reader = r;
    return status;
}

gstage_traffic gstage_reader_traffic(const gstage_reader *r) {
    return r ? r->traffic : (gstage_traffic){0};
}

void gstage_reader_leave(gstage_reader *r, bool failed) {
    if (reader_check(r, NULL)) /* a forked process leaves it to its parent */
        return;
    if (r->in_step)
        group_meet(r, NULL); /* other members may still be reading */
    reader_leave_step(r);
    group_forget_index(r);
    if (r->question.session)
        sources_tell(r, failed ? PROTOCOL_ABORT : PROTOCOL_LEAVE);
    VECTOR_EACH (each, &r->sources)
        source_destroy(*each);
    pool_destroy(r->decoders);
    while (r->context && zmq_ctx_term(r->context) && errno == EINTR)
        continue;
    if (r->bell >= 0)
        close(r->bell);
    if (r->group.release)
        r->group.release(r->group.context);
    free(r->sources.items);
    free(r->step_sources.items);
    free(r);
}

void gstage_reader_close(gstage_reader *r) {
    gstage_reader_leave(r, r && r->has_failed);
}

void gstage_reader_abort(gstage_reader *r) {
    gstage_reader_leave(r, true);
}
