#include "common/wire/control.h"

void control_reply(channel *link, gstage_error *outcome, span text) {
    wire message = channel_message(link, CONTROL_REPLY);
    wire_error(&message, outcome ? outcome : &(gstage_error){0});
    wire_bytes(&message, &text);
}

void wire_control_open(wire *w, control_open *message) {
    wire_text(w, message->stream, sizeof message->stream);
    wire_u32(w, &message->rank, MAX_RANKS);
    wire_u32(w, &message->size, MAX_RANKS);
    wire_u64(w, &message->pid);
    wire_u64(w, &message->nonce);
    wire_u64(w, &message->job);
    wire_u64(w, &message->label);
    wire_u64(w, &message->team);
    wire_bool(w, &message->label_is_id);
    wire_u64(w, &message->age_ms);
    wire_u64(w, &message->key);
    wire_u64(w, &message->first_step);
    wire_bool(w, &message->best_effort);
    wire_text(w, message->secret, sizeof message->secret);
    wire_require(w, message->stream[0] && message->rank < message->size &&
                        message->label <= BOX_LIMIT && message->key <= BOX_LIMIT &&
                        (message->label || !message->label_is_id) &&
                        message->first_step <= BOX_LIMIT);
}

void wire_control_welcome(wire *w, control_welcome *message) {
    wire_u64(w, &message->key);
    wire_bool(w, &message->whole_blocks);
    wire_u64(w, &message->most_attribute_bytes);
    wire_bool(w, &message->has_disk);
}

void wire_control_hold(wire *w, control_hold *message) {
    wire_u64(w, &message->job);
    wire_bytes(w, &message->settings);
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
    wire_u32(w, &message->ranged_tile_bytes, GSTAGE_TILE_BYTES);
    if (message->ranged_tile_bytes)
        wire_u32(w, &message->first_range, UINT32_MAX);
}

put_range_request control_slab_ranges(const control_slab *announced, const uint64_t *tile,
                                      control_memory *memory) {
    const slab_info *info = &announced->info;
    put_range_request given = {.type = info->type, .first = announced->first_range};
    if (!announced->ranged_tile_bytes || !box_volume((int)info->ndim, info->slab.count))
        return given;
    given.pieces = put_pieces_of(info->type, (int)info->ndim, info->slab.count, tile);
    given.rows = given.pieces.tile_bytes == announced->ranged_tile_bytes ? memory->ranges : NULL;
    return given;
}

void wire_control_progress(wire *w, control_progress *message) {
    wire_u64(w, &message->released);
    wire_u64(w, &message->stored);
    wire_u64(w, &message->delivered);
    wire_u64(w, &message->dropped);
    wire_u64(w, &message->on_disk);
}
