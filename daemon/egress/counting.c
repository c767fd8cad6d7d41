#include "daemon/egress/counting.h"

#include "common/codec/codec.h"
#include "common/wire/bins.h"

#include <math.h>

typedef struct count_job {
    STAILQ_ENTRY(count_job) link;
    peer from;
    count_request request;
    uint32_t started, finished; /* tiles */
    uint32_t status;
    histogram total;
    uint64_t counts[COUNT_MOST_BINS];
} count_job;

typedef struct tile_count {
    tile_loan loan;
    counter *owner;
    count_job *job;
    const counted_tile *wanted;
    histogram found;
    uint64_t counts[];
} tile_count;

struct counter {
    lender *tiles;
    STAILQ_HEAD(, count_job) jobs; /* that have not been answered */
    count_job *next;               /* the first of them that has a tile to start, or NULL */
    int free_workers;
    bool is_starting;
};

counter *counter_create(lender *tiles) {
    counter *c = must_allocate(sizeof *c);
    c->tiles = tiles;
    c->free_workers = pool_thread_count(tiles->context->workers);
    STAILQ_INIT(&c->jobs);
    return c;
}

void counter_destroy(counter *c) {
    assert(STAILQ_EMPTY(&c->jobs));
    free(c);
}

static histogram empty_histogram(const count_request *request, uint64_t *counts) {
    return (histogram){request->bins, request->edges, request->top, counts, INFINITY, -INFINITY};
}

static void take_elements(void *context, const void *values, size_t first, size_t count) {
    (void)first;
    tile_count *t = context;
    const count_request *request = &t->job->request;
    numbers_visit(request->type, &request->missing, values, count, histogram_take, &t->found);
}

static gstage_status count_tile(tile_loan *loan) {
    tile_count *t = (tile_count *)loan;
    const chunk_codec *codec = codec_find(t->wanted->codec);
    if (!codec || loan->tile.element_size != gstage_type_size(t->job->request.type))
        return GSTAGE_CORRUPT;
    chunk_claim claim = loan_claim(loan, t->wanted->elements);
    char *room = chunk_thread_buffer(0);
    must(room);
    return codec->decode(&claim, room, &(chunk_sink){take_elements, t, 0}, NULL);
}

/* A connection's replies need no order, since the reader only adds them up. */
static void answer(counter *c, count_job *job) {
    buffer out = {0};
    wire reply = wire_writer(&out);
    wire_kind(&reply, PROTOCOL_BINS);
    wire_bins_reply(&reply, &job->status, &job->total);
    must(!reply.failed);
    peer_send(&job->from, &out, NULL);
    STAILQ_REMOVE(&c->jobs, job, count_job, link);
    free(job);
}

static void start_tiles(counter *c);

static void finish_tile(task *work) {
    tile_count *t = (tile_count *)work;
    counter *c = t->owner;
    count_job *job = t->job;
    job->status = job->status ? job->status : t->loan.status;
    histogram_merge(&job->total, &t->found);
    loan_end(&t->loan);
    free(t);
    c->free_workers++;
    if (++job->finished == job->request.tile_count)
        answer(c, job);
    start_tiles(c);
}

/* A tile that is gone finishes at once, and so calls this again. The outer call then carries on. */
static void start_tiles(counter *c) {
    if (c->is_starting)
        return;
    c->is_starting = true;
    for (count_job *job; c->free_workers && (job = c->next);) {
        const counted_tile *wanted = &job->request.tiles[job->started++];
        if (job->started == job->request.tile_count)
            c->next = STAILQ_NEXT(job, link);
        tile_count *t = must_allocate(sizeof *t + job->request.bins * sizeof *t->counts);
        stored_tile tile = store_find_tile(c->tiles->context->store, wanted->part, wanted->tile);
        t->loan =
            (tile_loan){.from = c->tiles, .use = count_tile, .done = finish_tile, .tile = tile};
        t->owner = c;
        t->job = job;
        t->wanted = wanted;
        t->found = empty_histogram(&job->request, t->counts);
        c->free_workers--;
        loan_begin(&t->loan, wanted->part);
    }
    c->is_starting = false;
}

gstage_status counter_receive(counter *c, const peer *from, wire *message, gstage_error *error) {
    int unanswered = 0;
    count_job *job;
    STAILQ_FOREACH (job, &c->jobs, link)
        unanswered += peer_equals(&job->from, from);
    if (unanswered >= COUNT_MOST_REQUESTS)
        return FAIL(error, GSTAGE_TOO_LARGE, "the reader asked for over %d histograms at once",
                    COUNT_MOST_REQUESTS);
    job = must_allocate(sizeof *job);
    wire_count_request(message, &job->request);
    if (message->failed) {
        free(job);
        return FAIL(error, GSTAGE_CORRUPT, "the reader's request is malformed");
    }
    job->from = *from;
    job->total = empty_histogram(&job->request, job->counts);
    STAILQ_INSERT_TAIL(&c->jobs, job, link);
    c->next = c->next ? c->next : job;
    start_tiles(c);
    return GSTAGE_OK;
}
