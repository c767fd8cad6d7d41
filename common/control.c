#include "common/control.h"

void wire_control_open(wire *w, control_open *message) {
    wire_text(w, message->stream, sizeof message->stream);
    wire_u32(w, &message->rank, MAX_RANKS);
    wire_u32(w, &message->size, MAX_RANKS);
    wire_u64(w, &message->pid);
    wire_u64(w, &message->run);
    wire_u64(w, &message->first_step);
    wire_text(w, message->secret, sizeof message->secret);
    wire_require(w, message->stream[0] && message->rank < message->size &&
                        message->run <= BOX_LIMIT && message->first_step <= BOX_LIMIT);
}

void wire_control_ask(wire *w, control_ask *message) {
    wire_bool(w, &message->on_gpu);
    wire_fixed(w, message->uuid, sizeof message->uuid);
    wire_bool(w, &message->can_map);
    wire_bool(w, &message->can_ucx);
    wire_u64(w, &message->least);
    wire_u64(w, &message->wish);
    wire_require(w, message->least && message->least <= message->wish &&
                        message->wish <= 16 * BOX_LIMIT);
}

void wire_control_grant(wire *w, control_grant *message) {
    wire_u32(w, &message->route, ROUTE_STAGED);
    wire_u32(w, &message->segment, MAX_SEGMENTS - 1);
    wire_u64(w, &message->size);
    wire_u64(w, &message->limit);
    wire_bytes(w, &message->ucx_address);
    wire_bool(w, &message->ucx_network);
    wire_error(w, &message->failure);
}

void wire_control_slab(wire *w, control_slab *message) {
    wire_slab_info(w, &message->info);
    wire_u32(w, &message->segment, MAX_SEGMENTS - 1);
    wire_u64(w, &message->offset);
    wire_bool(w, &message->flagged);
    wire_bool(w, &message->from_gpu);
}

void wire_control_progress(wire *w, control_progress *message) {
    wire_u64(w, &message->released);
    wire_u64(w, &message->stored);
    wire_u64(w, &message->delivered);
}
