/* Parts, the pieces of heap that they hold, and the table by which readers name them. */
#include "daemon/store/store.h"

#include "common/chunk.h"

/* What malloc and the step's own entries add to a part. */
enum { PART_OVERHEAD = 256, PIECE_OVERHEAD = 64 };

part *part_create(uint32_t rank, uint64_t step_number, uint64_t key) {
    part *p = must_allocate(sizeof *p);
    *p = (part){.rank = rank, .step = step_number, .key = key};
    return p;
}

void part_recharge(store *s, part *p) {
    s->charged -= p->charge;
    p->charge = sizeof *p + PART_OVERHEAD + p->records.capacity +
                p->tiles.capacity * sizeof(stored_tile) + p->pieces.count * PIECE_OVERHEAD;
    s->charged += p->charge;
}

piece *part_adopt(store *s, part *p, const gstage_extent *extent) {
    heap_give(&s->heap, extent->data + extent->used, extent->size - extent->used);
    if (!extent->used)
        return NULL;
    piece *kept = must_allocate(sizeof *kept);
    *kept = (piece){extent->data, extent->used, 1};
    must(VECTOR_PUSH(&p->pieces, kept));
    p->bytes += kept->size;
    return kept;
}

void piece_release(store *s, piece *p) {
    if (--p->users)
        return;
    s->stranded -= p->size;
    heap_give(&s->heap, p->data, p->size);
    free(p);
}

void part_empty(store *s, part *p) {
    s->stranded += p->bytes;
    VECTOR_EACH (each, &p->pieces)
        piece_release(s, *each);
    free(p->pieces.items);
    free(p->tiles.items);
    free(p->records.items);
    s->charged -= p->charge;
    *p = (part){.id = p->id,
                .rank = p->rank,
                .step = p->step,
                .key = p->key,
                .missed_because = p->missed_because};
}

void part_destroy(store *s, part *p) {
    if (p->id) {
        s->slots.items[(uint32_t)p->id].holder = NULL;
        must(VECTOR_PUSH(&s->free_slots, (uint32_t)p->id));
    }
    part_empty(s, p);
    free(p);
}

void parts_destroy(store *s, part_list *parts) {
    VECTOR_EACH (each, parts)
        part_destroy(s, *each);
    free(parts->items);
    *parts = (part_list){0};
}

void part_seal(store *s, part *p) {
    uint32_t index = (uint32_t)s->slots.count;
    if (s->free_slots.count)
        index = s->free_slots.items[--s->free_slots.count];
    else
        must(VECTOR_PUSH(&s->slots, (part_slot){0}));
    part_slot *slot = &s->slots.items[index];
    slot->holder = p;
    slot->generation = slot->generation % UINT32_MAX + 1;
    p->id = (uint64_t)slot->generation << 32 | index;
    p->checksum = chunk_checksum(p->records.items, p->records.count);
    part_recharge(s, p);
}

part *part_find(const store *s, uint64_t id) {
    part *found = (uint32_t)id < s->slots.count ? s->slots.items[(uint32_t)id].holder : NULL;
    return found && found->id == id ? found : NULL;
}
