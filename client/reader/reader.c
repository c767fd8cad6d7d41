/* Opening and closing a reader. */
#include "client/reader/internal.h"

#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

enum { MOST_THREADS = 256, DEFAULT_THREADS = 16, MOST_SOCKETS = 60000 };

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

static gstage_status set_up(gstage_reader *r, const char *stream,
                            const gstage_reader_options *options, gstage_error *error) {
    TRY(check_options(stream, options, error));
    TRY(patience_init(&r->patience, options->timeout, options->interrupt, error));
    TRY(contact_locate(options->directory, &r->directory, error));
    seek_request *question = &r->question;
    *question = (seek_request){.version = PROTOCOL_VERSION,
                               .latest = options->mode == GSTAGE_MODE_LATEST,
                               .skip_ended = options->skip_ended,
                               .every = max_u64(options->every, 1)};
    memcpy(question->stream, stream, strlen(stream));
    if (options->name)
        memcpy(question->name, options->name, strlen(options->name));
    if (getrandom(&question->session, sizeof question->session, 0) < 0)
        return FAIL_ERRNO(error, "cannot get random bytes");
    question->session |= 1;
    r->threads = options->threads ? options->threads
                                  : (int)min_u64((uint64_t)pool_cpu_count(), DEFAULT_THREADS);
    if ((r->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 || !(r->context = zmq_ctx_new()))
        return FAIL_ERRNO(error, "cannot start ZeroMQ");
    zmq_ctx_set(r->context, ZMQ_IO_THREADS, reader_lanes(r));
    zmq_ctx_set(r->context, ZMQ_MAX_SOCKETS, MOST_SOCKETS);
    let_malloc_keep_memory();
    return GSTAGE_OK;
}

gstage_status gstage_reader_open(const char *stream, const gstage_reader_options *options,
                                 gstage_reader **reader, gstage_error *error) {
    const gstage_reader_options *given = options ? options : &(gstage_reader_options){0};
    gstage_reader *r = calloc(1, sizeof *r);
    if (!r)
        return FAIL_MEMORY(error);
    r->bell = -1;
    r->group = given->group ? *given->group : (gstage_group){.size = 1};
    r->pid = getpid();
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

void gstage_reader_close(gstage_reader *r) {
    if (reader_check(r, NULL)) /* a forked process leaves it to its parent */
        return;
    if (r->in_step)
        group_meet(r, NULL); /* other members may still be reading */
    reader_leave_step(r);
    sources_tell(r, PROTOCOL_LEAVE);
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
