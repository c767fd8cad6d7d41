#include "daemon/egress/step_parts.h"

#include "daemon/egress/tuning.h"

static void add_part(store *s, wire *message, const part *whole, inline_tiles along) {
    const part_facts *p = part_describe(whole);
    if (!p->records.size)
        return;
    buffer tiles = {0};
    wire carried = wire_writer(&tiles);
    for (size_t i = 0; along != INLINE_NOTHING && i < p->tile_count; i++) {
        const stored_tile *tile = &p->tiles[i];
        carried_tile told =
            along == INLINE_PLACES
                ? store_locate(s, tile)
                : (carried_tile){.checksum = stored_tile_checksum(tile),
                                 .chunk = {(const char *)tile->chunk, tile->row.chunk_size}};
        wire_carried_tile(&carried, &told);
    }
    must(!carried.failed);
    wire_part_entry(
        message,
        &(part_entry){p->id, p->rank, p->checksum, p->records, {tiles.items, tiles.count}});
    free(tiles.items);
}

static void add_version(void *message, part *p) {
    add_part(NULL, message, p, INLINE_NOTHING);
}

static void add_own_parts(const step_parts *s, const peer *to, const seek_request *question,
                          const part_list *parts, wire *message) {
    inline_tiles along = tuning_choose_inline(question, to->is_local, parts);
    VECTOR_EACH (each, parts)
        add_part(s->context->store, message, *each, along);
}

/* A rank that came late may have its part in memory. */
static void add_parts_from_disk(const step_parts *s, const peer *to, const seek_request *question,
                                const seek_result *found, wire *message) {
    part_list own = {0};
    part_list changed = {0};
    loader_give(s->loader, question, found, &own, &changed);
    for (size_t i = 0; found->step && i < found->step->parts.count; i++)
        must(VECTOR_PUSH(&own, found->step->parts.items[i]));
    add_own_parts(s, to, question, &own, message);
    VECTOR_EACH (each, &changed)
        add_version(message, *each);
    free((void *)own.items);
    free((void *)changed.items);
}

load_outcome step_parts_prepare(step_parts *s, const peer *to, const ledger_reader *reader,
                                const seek_request *question, seek_result *found) {
    const egress_context *context = s->context;
    if (found->needs_disk && !s->loader)
        s->loader = loader_create(context->disk, context->store, context->mail);
    gstage_error cause;
    load_outcome outcome =
        found->needs_disk ? loader_prepare(s->loader, reader, question, found, &cause) : LOAD_READY;
    s->awaits_disk = outcome == LOAD_PENDING;
    if (outcome == LOAD_FAILED)
        peer_reject(to, &cause);
    if (outcome == LOAD_READY && s->loader && found->run)
        found->answer.base = loader_check_base(s->loader, found);
    return outcome;
}

void step_parts_write(const step_parts *s, const peer *to, const seek_request *question,
                      const seek_result *found, wire *message) {
    if (found->needs_disk)
        add_parts_from_disk(s, to, question, found, message);
    else if (found->step)
        add_own_parts(s, to, question, &found->step->parts, message);
    if (found->step)
        run_visit_versions(found->run, found->answer.at.step, found->answer.base, add_version,
                           message);
}
