#include "common/wire/protocol.h"

#include <gstage/backend.h>

void wire_position(wire *w, position *value) {
    wire_u64(w, &value->run);
    wire_u64(w, &value->step);
    wire_require(w, value->run <= 2 * BOX_LIMIT && value->step <= RUN_END);
}

void wire_process_name(wire *w, process_name *value) {
    wire_text(w, value->host, sizeof value->host);
    wire_u64(w, &value->pid);
    wire_text(w, value->program, sizeof value->program);
}

void wire_seek_request(wire *w, seek_request *message) {
    wire_u32(w, &message->version, UINT32_MAX);
    wire_u64(w, &message->session);
    wire_u64(w, &message->serial);
    wire_text(w, message->stream, sizeof message->stream);
    wire_text(w, message->name, sizeof message->name);
    wire_bool(w, &message->latest);
    wire_bool(w, &message->skip_ended);
    wire_u64(w, &message->every);
    wire_position(w, &message->finished);
    wire_position(w, &message->passed);
    wire_position(w, &message->target);
    wire_u32(w, &message->aim, SEEK_NUMBER);
    wire_u32(w, &message->ahead, PROTOCOL_MAX_AHEAD);
    wire_u32(w, &message->carry, PROTOCOL_MAX_CARRY);
    wire_bool(w, &message->locate);
    wire_require(w, message->session && message->stream[0] && message->every &&
                        message->every <= BOX_LIMIT);
    if (message->version == PROTOCOL_SHORT_VERSION)
        return;
    wire_u64(w, &message->job);
    wire_bool(w, &message->viewer);
    wire_bool(w, &message->include_ended);
    wire_bool(w, &message->stranger);
    wire_u64(w, &message->base);
    wire_process_name(w, &message->process);
}

void wire_seek_answer(wire *w, uint32_t version, seek_answer *message) {
    wire_u64(w, &message->serial);
    wire_u64(w, &message->daemon);
    wire_u32(w, &message->kind, ANSWER_LOST);
    wire_position(w, &message->at);
    wire_position(w, &message->from);
    wire_u32(w, &message->size, MAX_RANKS);
    wire_u32(w, &message->ranks, MAX_RANKS);
    wire_u64(w, &message->steps);
    wire_bool(w, &message->deserted);
    wire_bool(w, &message->superseded);
    wire_u32(w, &message->lost_rank, MAX_RANKS);
    wire_u32(w, &message->missed_because, UINT32_MAX);
    wire_bool(w, &message->continues);
    if (version == PROTOCOL_SHORT_VERSION)
        return;
    wire_u32(w, &message->offer, OFFER_OWN_JOB + OFFER_RESUMED);
    wire_u32(w, &message->withheld, WITHHELD_OTHER_JOB);
    wire_u64(w, &message->age_ms);
    wire_u64(w, &message->uptime_ms);
    wire_u64(w, &message->marks.nonce);
    wire_u64(w, &message->marks.given_id);
    wire_bool(w, &message->marks.resumed);
    wire_u64(w, &message->marks.counted_ms);
    wire_bool(w, &message->had_ended);
    wire_u64(w, &message->base);
    wire_u64(w, &message->newest.run);
    wire_u64(w, &message->newest.age_ms);
    wire_u32(w, &message->newest.size, MAX_RANKS);
    wire_u32(w, &message->newest.ranks, MAX_RANKS);
}

void wire_part_entry(wire *w, part_entry *message) {
    wire_u64(w, &message->id);
    wire_u32(w, &message->rank, MAX_RANKS);
    wire_u64(w, &message->checksum);
    wire_bytes(w, &message->records);
    wire_bytes(w, &message->tiles);
}

void wire_carried_tile(wire *w, carried_tile *message) {
    wire_u64(w, &message->checksum);
    wire_u64(w, &message->address);
    wire_bytes(w, &message->chunk);
    if (!message->address)
        return;
    wire_u64(w, &message->ticket);
    wire_u64(w, &message->arena);
    wire_u64(w, &message->arena_offset);
}

void wire_fetch_request(wire *w, fetch_request *message) {
    wire_u64(w, &message->tag);
    wire_u64(w, &message->part);
    wire_u64(w, &message->tile);
    wire_u32(w, &message->ndim, GSTAGE_MAX_DIMS);
    wire_tuple(w, message->ndim, message->shape);
    wire_tuple(w, message->ndim, message->cut.start);
    wire_tuple(w, message->ndim, message->cut.count);
    wire_tuple(w, message->ndim, message->stride);
    wire_require(w, box_volume((int)message->ndim, message->shape) <= GSTAGE_TILE_BYTES);
    for (uint32_t axis = 0; axis < message->ndim && !w->failed; axis++) {
        uint64_t size = message->shape[axis];
        uint64_t start = message->cut.start[axis];
        uint64_t count = message->cut.count[axis];
        uint64_t stride = message->stride[axis];
        wire_require(w, start < size && count && count <= size && stride && stride <= size &&
                            start + (count - 1) * stride < size);
    }
}

void wire_tile_reply(wire *w, tile_reply *message) {
    wire_u64(w, &message->tag);
    wire_u32(w, &message->status, GSTAGE_SYSTEM_ERROR);
    wire_u64(w, &message->checksum);
}
