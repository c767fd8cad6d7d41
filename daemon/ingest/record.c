#include "daemon/ingest/record.h"

#include "common/codec/codec.h"
#include "daemon/ingest/bounds.h"

/* An uncompressed chunk ends with its values. */
static void copy_scalar(slab_record *record, const stored_tile *tile) {
    size_t size = gstage_type_size(record->info.type);
    if (tile->row.chunk_size >= size)
        memcpy(record->meaning.scalar, tile->chunk + tile->row.chunk_size - size, size);
}

static void write_slab(wire *out, slab *s, const part_facts *p) {
    assert(slab_is_recordable(s) && s->submitted_tiles == s->tile_count);
    assert(s->record.first_tile + s->tile_count <= p->tile_count);
    assert(s->rows || !s->tile_count);
    s->record.rows = (span){s->rows ? (const char *)s->rows : "", s->tile_count * sizeof *s->rows};
    if (s->tile_count && is_complex_scalar(&s->record.info))
        copy_scalar(&s->record, &p->tiles[s->record.first_tile]);
    wire_kind(out, RECORD_SLAB);
    wire_slab_record(out, &s->record);
    if (s->applied_bound > 0) {
        wire_kind(out, RECORD_CODEC);
        wire_codec(out, &(uint32_t){CODEC_ID_BOUNDED});
        wire_kind(out, RECORD_BOUND);
        wire_bound(out, &s->applied_bound);
    }
    if (!s->lacks_moments && slab_bytes(s) > gstage_type_size(s->record.info.type)) {
        wire_kind(out, RECORD_MOMENTS);
        wire_moments(out, s->tile_count,
                     &(span){(const char *)s->moments, s->tile_count * sizeof *s->moments});
    }
}

void record_item(item *it) {
    part *p = it->part;
    if (it->kind == ITEM_WITHDRAW) {
        (it->withdraw.lost ? part_mark_lost : part_withdraw)(p);
        return;
    }
    if (part_describe(p)->missed_because)
        return;
    if (it->kind == ITEM_ATTRIBUTE) {
        part_replace_records(p, (span){it->attribute.record.items, it->attribute.record.count});
        return;
    }
    buffer bytes = {0};
    wire out = wire_writer(&bytes);
    if (it->kind == ITEM_SLAB) {
        write_slab(&out, &it->slab, part_describe(p));
    } else {
        assert(it->kind == ITEM_CANCEL);
        wire_kind(&out, RECORD_CANCEL);
        wire_u64(&out, &it->cancel.block_id);
    }
    must(!out.failed);
    part_add_records(p, (span){bytes.items, bytes.count});
    free(bytes.items);
}
