#include "common/wire/work.h"

void wire_work_request(wire *w, work_request *message) {
    wire_u32(w, &message->version, UINT32_MAX);
    wire_u64(w, &message->session);
    wire_u64(w, &message->serial);
    wire_text(w, message->group, sizeof message->group);
    wire_text(w, message->pattern, sizeof message->pattern);
    wire_u64(w, &message->job);
    wire_u64(w, &message->age_ms);
    wire_process_name(w, &message->process);
    wire_u32(w, &message->carry, PROTOCOL_MAX_CARRY);
    wire_bool(w, &message->locate);
    wire_u64(w, &message->last.ticket);
    wire_u32(w, &message->last.fate, FATE_CUT_OFF);
    wire_u32(w, &message->last.missed_because, UINT32_MAX);
    wire_u64(w, &message->endings);
    wire_u32(w, &message->want, WANT_ABORTING);
    wire_text(w, message->stream, sizeof message->stream);
    wire_position(w, &message->at);
    wire_bytes(w, &message->payload);
    wire_require(w, message->session && message->group[0] && message->pattern[0]);
}

static void wire_deal(wire *w, deal *value) {
    wire_u64(w, &value->ticket);
    wire_text(w, value->stream, sizeof value->stream);
    wire_position(w, &value->at);
    wire_u64(w, &value->missed);
    wire_u32(w, &value->missed_because, UINT32_MAX);
    wire_bytes(w, &value->progress);
    wire_require(w, value->progress.size <= WORK_MAX_PAYLOAD);
}

void wire_work_reply(wire *w, work_reply *message) {
    wire_u64(w, &message->daemon);
    wire_u64(w, &message->serial);
    wire_u32(w, &message->kind, REPLY_FAREWELL);
    wire_u32(w, &message->supply, SUPPLY_FRESH);
    wire_u32(w, &message->extent, OUTCOMES_NEW);
    wire_u64(w, &message->endings);
    wire_bytes(w, &message->outcomes);
    if (message->kind == REPLY_DEAL)
        wire_deal(w, &message->deal);
    if (message->kind == REPLY_DEAL || message->kind == REPLY_PARTS)
        wire_seek_answer(w, PROTOCOL_VERSION, &message->answer);
}

void wire_work_outcome(wire *w, work_outcome *value) {
    wire_u64(w, &value->id);
    wire_bytes(w, &value->stream);
    wire_u32(w, &value->state, OUTCOME_ENDED);
    wire_bool(w, &value->is_old);
    wire_u64(w, &value->missed);
    wire_u32(w, &value->missed_because, UINT32_MAX);
    wire_require(w, w->failed || (value->stream.size && value->stream.size <= GSTAGE_MAX_NAME &&
                                  text_is_utf8(value->stream.data, value->stream.size)));
}
