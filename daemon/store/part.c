#include "daemon/store/part.h"

#include "common/codec/chunk.h"

/* What malloc and the tables that refer to them add to a part and a piece. */
enum { PART_OVERHEAD = 192, PIECE_OVERHEAD = 96 };

typedef struct part_slot {
    part *holder;
    uint32_t generation;
} part_slot;

struct store {
    heap heap;
    share_table *shares;
    size_t index, index_limit, persistent_index, stranded;
    VECTOR(part_slot) slots;
    VECTOR(uint32_t) free_slots;
};

struct piece {
    uint8_t *data;
    size_t size;
    size_t users;
    piece_state state;
    uint64_t ticket; /* 0 until a reader is told where it is */
    task_queue waiting;
    bool is_only_copy; /* for part_displace */
};

struct part {
    part_facts facts;
    store *store;
    size_t holds;   /* from part_acquire */
    size_t on_disk; /* tiles that are also in memory */
    buffer records;
    VECTOR(stored_tile) tiles;
    VECTOR(piece *) pieces;
    size_t names_size;
    char names[]; /* of a persistent part: the variable's and the attribute's */
};

gstage_status store_open(size_t data_limit, size_t index_limit, store **result,
                         gstage_error *error) {
    store *s = *result = must_allocate(sizeof *s);
    s->index_limit = index_limit;
    size_t table = (index_limit / PIECE_OVERHEAD + 1) * sizeof(uint64_t);
    TRY(heap_open(&s->heap, table, data_limit, error));
    s->shares = shares_create(s->heap.file, (size_t)(s->heap.base - s->heap.file));
    return GSTAGE_OK;
}

void store_close(store *s) {
    if (!s)
        return;
    assert(s->free_slots.count == s->slots.count && !s->index && !s->persistent_index);
    free(s->slots.items);
    free(s->free_slots.items);
    shares_destroy(s->shares);
    heap_close(&s->heap);
    free(s);
}

store_usage store_measure(const store *s) {
    return (store_usage){s->heap.used,   s->heap.capacity,    s->index,
                         s->index_limit, s->persistent_index, s->stranded};
}

const heap *store_heap(const store *s) {
    return &s->heap;
}

share_table *store_shares(const store *s) {
    return s->shares;
}

gstage_extent store_take(store *s, size_t least, size_t wish) {
    return heap_take(&s->heap, least, wish);
}

void store_give(store *s, const uint8_t *data, size_t size) {
    heap_give(&s->heap, data, size);
}

void store_charge_index(store *s, int64_t bytes) {
    assert(bytes >= 0 || s->index >= (size_t)-bytes);
    s->index += (size_t)bytes;
}

void store_count_persistent(store *s, int64_t bytes) {
    s->persistent_index += (size_t)bytes;
}

const part *store_find_part(const store *s, uint64_t id) {
    uint32_t slot = (uint32_t)id;
    const part *p = slot < s->slots.count ? s->slots.items[slot].holder : NULL;
    return p && p->facts.id == id ? p : NULL;
}

stored_tile store_find_tile(const store *s, uint64_t part_id, uint64_t number) {
    const part *p = store_find_part(s, part_id);
    return p && number < p->tiles.count ? p->tiles.items[number] : (stored_tile){0};
}

uint64_t stored_tile_checksum(const stored_tile *tile) {
    return tile->lacks_checksum ? chunk_checksum(tile->chunk, tile->row.chunk_size)
                                : tile->checksum;
}

carried_tile store_locate(store *s, const stored_tile *tile) {
    piece *home = tile->home;
    if (!home || home->state == PIECE_DAMAGED)
        return (carried_tile){.address = 1}; /* a place, but one with no ticket */
    bool is_landing = home->state == PIECE_LANDING;
    if (!home->ticket)
        home->ticket = ticket_issue(s->shares, is_landing);
    carried_tile place = {.address = (uint64_t)(tile->chunk - s->heap.file),
                          .ticket = home->ticket};
    const shared_arena *arena = is_landing ? shares_arena_at(s->shares, tile->in_arena) : NULL;
    if (arena) {
        place.arena = arena->ticket;
        place.arena_offset = (uintptr_t)tile->in_arena - (uintptr_t)arena->memory.data;
    }
    return place;
}

void piece_acquire(piece *p) {
    p->users++;
}

void piece_release(store *s, piece *p) {
    if (--p->users)
        return;
    assert(p->state != PIECE_LANDING);
    ticket_revoke(s->shares, p->ticket);
    s->stranded -= p->size;
    heap_give(&s->heap, p->data, p->size);
    free(p);
}

void piece_begin_landing(piece *p) {
    assert(p->state == PIECE_LANDED && !p->ticket);
    p->state = PIECE_LANDING;
    STAILQ_INIT(&p->waiting);
    piece_acquire(p);
}

void piece_end_landing(store *s, piece *p, bool has_arrived) {
    assert(p->state == PIECE_LANDING);
    p->state = has_arrived ? PIECE_LANDED : PIECE_DAMAGED;
    if (!has_arrived)
        ticket_revoke(s->shares, p->ticket);
    p->ticket = has_arrived ? ticket_land(s->shares, p->ticket) : 0;
    for (task *next; (next = STAILQ_FIRST(&p->waiting));) {
        STAILQ_REMOVE_HEAD(&p->waiting, link);
        next->run(next);
    }
    piece_release(s, p);
}

piece_state piece_describe(const piece *p) {
    return p->state;
}

void piece_await_landing(piece *p, task *work) {
    assert(p->state == PIECE_LANDING);
    STAILQ_INSERT_TAIL(&p->waiting, work, link);
}

static size_t join_names(persistent_name name, char joined[2 * sizeof(name_buffer)]) {
    return (size_t)(stpcpy(stpcpy(joined, name.variable) + 1, name.attribute) + 1 - joined);
}

uint64_t persistent_key(persistent_name name) {
    char joined[2 * sizeof(name_buffer)];
    return chunk_checksum(joined, join_names(name, joined)) | 1;
}

/* Brings the facts, and the charge to the index, up to date. */
static void part_changed(part *p) {
    assert(!p->facts.id);
    size_t bytes = sizeof *p + PART_OVERHEAD + p->names_size + p->records.capacity +
                   p->tiles.capacity * sizeof(stored_tile) + p->pieces.count * PIECE_OVERHEAD;
    store_charge_index(p->store, (int64_t)bytes - (int64_t)p->facts.index_bytes);
    p->facts.index_bytes = bytes;
    p->facts.records = (span){p->records.items, p->records.count};
    p->facts.tiles = p->tiles.items;
    p->facts.tile_count = p->tiles.count;
}

part *part_create(store *s, uint32_t rank, const persistent_name *name) {
    char joined[2 * sizeof(name_buffer)];
    size_t size = name ? join_names(*name, joined) : 0;
    part *p = must_allocate(sizeof *p + size);
    p->facts = (part_facts){.rank = rank, .key = name ? persistent_key(*name) : 0};
    p->store = s;
    p->names_size = size;
    if (name)
        memcpy(p->names, joined, size);
    part_changed(p);
    return p;
}

part *part_create_loaded(store *s, uint32_t rank, log_name log, span records,
                         const stored_tile *tiles, size_t tile_count) {
    part *p = part_create(s, rank, NULL);
    part_add_records(p, records);
    part_add_tiles(p, tile_count);
    for (size_t i = 0; i < tile_count; i++) {
        p->tiles.items[i] = tiles[i];
        p->facts.chunk_bytes += tiles[i].row.chunk_size;
        p->facts.is_displaced |= !tiles[i].chunk;
    }
    store_charge_index(s, -(int64_t)p->facts.index_bytes);
    p->facts.index_bytes = 0;
    part_mark_saved(p, log);
    part_seal(p);
    return p;
}

void part_acquire(part *p) {
    p->holds++;
}

static void release_tiles(part *p) {
    p->store->stranded += p->facts.data_bytes;
    VECTOR_EACH (each, &p->pieces)
        piece_release(p->store, *each);
    p->facts.data_bytes = p->facts.chunk_bytes = 0;
    VECTOR_CLEAR(&p->pieces);
    VECTOR_CLEAR(&p->tiles);
}

void part_destroy(part *p) {
    store *s = p->store;
    if (p->holds--)
        return;
    if (p->facts.id) {
        s->slots.items[(uint32_t)p->facts.id].holder = NULL;
        must(VECTOR_PUSH(&s->free_slots, (uint32_t)p->facts.id));
    }
    release_tiles(p);
    store_charge_index(s, -(int64_t)p->facts.index_bytes);
    free(p->records.items);
    free(p);
}

void parts_destroy(part_list *parts) {
    VECTOR_EACH (each, parts)
        part_destroy(*each);
    VECTOR_CLEAR(parts);
}

const part_facts *part_describe(const part *p) {
    return &p->facts;
}

bool part_has_landed(const part *p) {
    VECTOR_EACH (each, &p->pieces)
        if ((*each)->state != PIECE_LANDED)
            return false;
    return true;
}

bool part_is_damaged(const part *p) {
    VECTOR_EACH (each, &p->pieces)
        if ((*each)->state == PIECE_DAMAGED)
            return true;
    return false;
}

size_t part_add_tiles(part *p, size_t count) {
    must(VECTOR_RESERVE(&p->tiles, count));
    for (size_t i = 0; i < count; i++)
        p->tiles.items[p->tiles.count++] = (stored_tile){0};
    part_changed(p);
    return p->tiles.count - count;
}

void part_set_tile(part *p, size_t number, stored_tile tile) {
    assert(number < p->tiles.count);
    p->tiles.items[number] = tile;
}

piece *part_adopt(part *p, const gstage_extent *extent) {
    store_give(p->store, extent->data + extent->used, extent->size - extent->used);
    if (!extent->used)
        return NULL;
    piece *kept = must_allocate(sizeof *kept);
    *kept = (piece){.data = extent->data, .size = extent->used, .users = 1};
    must(VECTOR_PUSH(&p->pieces, kept));
    p->facts.data_bytes += kept->size;
    p->facts.chunk_bytes += kept->size;
    part_changed(p);
    return kept;
}

void part_add_records(part *p, span records) {
    must(buffer_append(&p->records, records.data, records.size));
    part_changed(p);
}

void part_replace_records(part *p, span records) {
    VECTOR_CLEAR(&p->records);
    part_add_records(p, records);
}

void part_fail(part *p, unsigned missed_because) {
    if (!p->facts.missed_because)
        p->facts.missed_because = missed_because;
}

void part_withdraw(part *p) {
    assert(p->facts.key);
    p->facts.withdrawn = true;
}

void part_mark_lost(part *p) {
    assert(p->facts.key);
    lost_record record = {0};
    const char *attribute = p->names + strlen(p->names) + 1;
    memcpy(record.variable, p->names, strlen(p->names));
    memcpy(record.attribute, attribute, strlen(attribute));
    release_tiles(p);
    VECTOR_CLEAR(&p->records);
    wire out = wire_writer(&p->records);
    wire_kind(&out, RECORD_LOST);
    wire_lost(&out, &record);
    must(!out.failed);
    p->facts.lost = true;
    part_changed(p);
}

void part_seal(part *p) {
    store *s = p->store;
    uint32_t index = (uint32_t)s->slots.count;
    if (s->free_slots.count)
        index = s->free_slots.items[--s->free_slots.count];
    else
        must(VECTOR_PUSH(&s->slots, (part_slot){0}));
    part_slot *slot = &s->slots.items[index];
    slot->holder = p;
    slot->generation = slot->generation % UINT32_MAX + 1;
    p->facts.id = (uint64_t)slot->generation << 32 | index;
    p->facts.checksum = chunk_checksum(p->records.items, p->records.count);
}

void part_set_address(part *p, log_name log, size_t number, uint64_t address, uint64_t checksum) {
    assert(number < p->tiles.count && !p->facts.key);
    stored_tile *tile = &p->tiles.items[number];
    p->on_disk += tile->home && !tile->address;
    tile->address = address;
    tile->checksum = checksum;
    tile->lacks_checksum = false;
    p->facts.log = log;
}

void part_mark_saved(part *p, log_name log) {
    p->facts.log = log;
    p->facts.is_saved = true;
}

bool part_displace(part *p) {
    if (!p->on_disk)
        return false;
    VECTOR_EACH (each, &p->pieces)
        (*each)->is_only_copy = false;
    VECTOR_EACH (tile, &p->tiles)
        if (tile->home && !tile->address)
            tile->home->is_only_copy = true;
    VECTOR_EACH (tile, &p->tiles) {
        if (!tile->home || tile->home->is_only_copy)
            continue;
        tile->chunk = NULL;
        tile->home = NULL;
        p->on_disk--;
    }
    size_t before = p->pieces.count;
    p->pieces.count = 0;
    for (size_t i = 0; i < before; i++) {
        piece *each = p->pieces.items[i];
        if (each->is_only_copy) {
            p->pieces.items[p->pieces.count++] = each;
            continue;
        }
        p->facts.is_displaced = true;
        p->facts.data_bytes -= each->size;
        p->store->stranded += each->size;
        piece_release(p->store, each);
    }
    return p->pieces.count < before;
}

void part_forget_disk(part *p) {
    assert(!p->facts.is_displaced);
    VECTOR_EACH (tile, &p->tiles)
        tile->address = 0;
    p->on_disk = 0;
    p->facts.log = (log_name){0};
    p->facts.is_saved = false;
}
