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

gstage_status request_receive(const egress_context *context, const peer *from, uint32_t kind,
                              wire *message, gstage_error *error) {
    name_buffer stream, reader;
    if (kind == PROTOCOL_DISCARD) {
        wire_text(message, stream, sizeof stream);
        wire_text(message, reader, sizeof reader);
    }
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the request is malformed");
    buffer out = {0};
    wire reply = wire_writer(&out);
    wire_kind(&reply, kind == PROTOCOL_LIST ? PROTOCOL_LISTING : PROTOCOL_DISCARDED);
    wire_u64(&reply, &(uint64_t){contact_id(context->contact)});
    if (kind == PROTOCOL_LIST) {
        ledger_list(context->ledger, add_runs, &reply);
    } else {
        uint64_t steps;
        wire_bool(&reply, &(bool){ledger_discard(context->ledger, stream, reader, &steps)});
        wire_u64(&reply, &steps);
    }
    must(!reply.failed);
    peer_send(from, &out, NULL);
    return GSTAGE_OK;
}
