#include "daemon/egress/requests.h"

static void add_runs(void *context, stream_listing *stream) {
    VECTOR_EACH (each, &stream->runs)
        wire_run_listing(context, each);
    if (stream->runs.count)
        return;
    /* A run with no ranks stands for the one that the stream's readers wait for. */
    run_listing awaited = {.claims = stream->readers};
    snprintf(awaited.stream, sizeof awaited.stream, "%s", stream->name);
    wire_run_listing(context, &awaited);
}

typedef struct request {
    task task;
    const egress_context *context;
    peer from;
    uint32_t kind;
    name_buffer stream, reader;
} request;

static void answer(task *work) {
    request *r = (request *)work;
    ledger *l = r->context->ledger;
    buffer out = {0};
    wire reply = wire_writer(&out);
    wire_kind(&reply, r->kind == PROTOCOL_LIST ? PROTOCOL_LISTING : PROTOCOL_DISCARDED);
    wire_u64(&reply, &(uint64_t){contact_id(r->context->contact)});
    if (r->kind == PROTOCOL_LIST) {
        ledger_list(l, add_runs, &reply);
    } else {
        uint64_t steps;
        wire_bool(&reply, &(bool){ledger_discard(l, r->stream, r->reader, &steps)});
        wire_u64(&reply, &steps);
    }
    must(!reply.failed);
    peer_send(&r->from, &out, NULL);
    free(r);
}

/* The answer covers what other nodes have left on the disk. */
gstage_status request_receive(const egress_context *context, const peer *from, uint32_t kind,
                              wire *message, gstage_error *error) {
    request received = {{.run = answer}, context, *from, .kind = kind};
    if (kind == PROTOCOL_DISCARD) {
        wire_text(message, received.stream, sizeof received.stream);
        wire_text(message, received.reader, sizeof received.reader);
    }
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the request is malformed");
    request *kept = must_allocate(sizeof *kept);
    *kept = received;
    disk_search_for_all(context->disk, &kept->task);
    return GSTAGE_OK;
}
