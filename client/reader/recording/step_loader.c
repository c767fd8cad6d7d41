#include "client/reader/recording/step_loader.h"

#include "common/error.h"

/* Small steps are read ahead in stretches of this many, if such a stretch is this small. */
enum { STEPS_AHEAD = 128, MOST_BYTES_AHEAD = 1 << 20 };

/* A change is this, and then a part's records and its table. Without records it says that the
 * catalog is to forget the share, or ALL_DAEMONS. */
typedef struct change_head {
    size_t share;
    uint64_t log;
    uint64_t rank;
    size_t records_size, table_size;
} change_head;

/* A step's parts, as its two lists have them. */
typedef struct step_lists {
    part_rows own, base;
} step_lists;

/* What the catalog has of a share. */
typedef struct held_share {
    const run_share *share;
    blob_ref base;
    step_lists lists;
    uint64_t number; /* of the step */
} held_share;

struct step_loader {
    blob_reader *files;
    VECTOR(held_share) held; /* like the run's shares */
    step_lists next;
    part_rows wanted;
    buffer part;
};

step_loader *step_loader_create(blob_reader *files) {
    step_loader *l = calloc(1, sizeof *l);
    if (l)
        l->files = files;
    return l;
}

static void release_share(held_share *held) {
    free(held->lists.own.items);
    free(held->lists.base.items);
    *held = (held_share){0};
}

void step_loader_forget(step_loader *l) {
    VECTOR_EACH (each, &l->held)
        release_share(each);
    VECTOR_CLEAR(&l->held);
}

void step_loader_destroy(step_loader *l) {
    if (!l)
        return;
    step_loader_forget(l);
    free(l->next.own.items);
    free(l->next.base.items);
    free(l->wanted.items);
    free(l->part.items);
    free(l);
}

static gstage_status add_forgetting(size_t share, buffer *out, gstage_error *error) {
    return buffer_append(out, &(change_head){.share = share}, sizeof(change_head))
               ? GSTAGE_OK
               : FAIL_MEMORY(error);
}

static gstage_status add_part(step_loader *l, const run_share *share, const listed_part *row,
                              buffer *out, gstage_error *error) {
    uint64_t log = share->log->cursor.log;
    recorded_part part;
    TRY(blob_read_part(l->files, log, row->part, &l->part, &part, error));
    change_head head = {share->number, log, row->rank, part.records.size, part.tiles.size};
    if (part.records.size && !(buffer_append(out, &head, sizeof head) &&
                               buffer_append(out, part.records.data, part.records.size) &&
                               buffer_append(out, part.tiles.data, part.tiles.size)))
        return FAIL_MEMORY(error);
    return GSTAGE_OK;
}

static const listed_part *find_row(const step_lists *lists, const listed_part *name) {
    const listed_part *row = part_rows_find(&lists->own, name);
    return row ? row : part_rows_find(&lists->base, name);
}

typedef struct comparison {
    const step_lists *before, *after;
    part_rows *wanted;
    bool lacks_version; /* which the catalog has, and cannot forget by itself */
    bool lacks_memory;
} comparison;

/* Notes the parts of these names that the catalog needs. */
static void compare_rows(comparison *c, const part_rows *names) {
    VECTOR_EACH (name, names) {
        const listed_part *before = name->key ? find_row(c->before, name) : NULL;
        const listed_part *after = find_row(c->after, name);
        c->lacks_version |= before && !after;
        if (after && !(before && !memcmp(before, after, sizeof *after)))
            c->lacks_memory |= !VECTOR_PUSH(c->wanted, *after);
    }
}

/* Lists the parts to be read, some of them twice. While the base stays, it is not gone through. */
static gstage_status choose_parts(step_loader *l, const held_share *held, const step_lists *after,
                                  buffer *out, gstage_error *error) {
    comparison c = {&held->lists, after, &l->wanted, false, false};
    l->wanted.count = 0;
    compare_rows(&c, &after->own);
    compare_rows(&c, &held->lists.own);
    if (after->base.items != held->lists.base.items) {
        compare_rows(&c, &after->base);
        compare_rows(&c, &held->lists.base);
    }
    if (c.lacks_version) {
        TRY(add_forgetting(held->share->number, out, error));
        c.before = &(step_lists){{0}, {0}};
        compare_rows(&c, &after->own);
        compare_rows(&c, &after->base);
    }
    VECTOR_SORT(&l->wanted, listed_part_compare);
    return c.lacks_memory ? FAIL_MEMORY(error) : GSTAGE_OK;
}

/* A reader that goes through small steps would otherwise wait for the disk at each of them. */
static void read_ahead(const step_loader *l, const held_share *held, const recorded_step *step) {
    const run_share *share = held->share;
    size_t place = (size_t)(step - share->steps.items);
    if (step->number != held->number + 1 || place % (STEPS_AHEAD / 2) != 1)
        return;
    blob_ref last = share->steps.items[min_u64(place + STEPS_AHEAD, share->steps.count - 1)].parts;
    uint64_t size = last.address + last.size - step->parts.address;
    if (size <= MOST_BYTES_AHEAD)
        blob_prefetch(l->files, share->log->cursor.log, (blob_ref){step->parts.address, size, 0});
}

static void swap_rows(part_rows *a, part_rows *b) {
    part_rows spare = *a;
    *a = *b;
    *b = spare;
}

static gstage_status read_share(step_loader *l, held_share *held, const recorded_step *step,
                                buffer *out, gstage_error *error) {
    uint64_t log = held->share->log->cursor.log;
    bool has_new_base = memcmp(&held->base, &step->base, sizeof step->base) != 0;
    read_ahead(l, held, step);
    TRY(blob_read_list(l->files, log, step->parts, &l->next.own, error));
    if (has_new_base)
        TRY(blob_read_list(l->files, log, step->base, &l->next.base, error));
    TRY(choose_parts(l, held,
                     &(step_lists){l->next.own, has_new_base ? l->next.base : held->lists.base},
                     out, error));
    VECTOR_EACH (row, &l->wanted)
        if (row == l->wanted.items || listed_part_compare(row - 1, row))
            TRY(add_part(l, held->share, row, out, error));
    swap_rows(&held->lists.own, &l->next.own);
    if (has_new_base)
        swap_rows(&held->lists.base, &l->next.base);
    held->base = step->base;
    held->number = step->number;
    return GSTAGE_OK;
}

static bool holds_run(const step_loader *l, const matched_run *run) {
    bool is_same = l->held.count == run->shares.count;
    for (size_t i = 0; is_same && i < l->held.count; i++)
        is_same = !l->held.items[i].share || l->held.items[i].share == run->shares.items[i];
    return is_same;
}

gstage_status step_loader_read(step_loader *l, const matched_run *run, uint64_t number, buffer *out,
                               gstage_error *error) {
    if (!holds_run(l, run)) {
        step_loader_forget(l);
        TRY(add_forgetting(ALL_DAEMONS, out, error));
        while (l->held.count < run->shares.count)
            if (!VECTOR_PUSH(&l->held, (held_share){0}))
                return FAIL_MEMORY(error);
    }
    /* The disks of all nodes seek at once. A share that has been replaced goes before the new one
     * comes, since both have versions of the same names. */
    for (size_t i = 0; i < run->shares.count; i++) {
        const run_share *share = run->shares.items[i];
        if (run_takes_share(run, i, number)) {
            l->held.items[i].share = share;
            if (i)
                blob_prefetch(l->files, share->log->cursor.log,
                              share_find_step(share, number)->parts);
        } else if (l->held.items[i].share) {
            release_share(&l->held.items[i]);
            TRY(add_forgetting(share->number, out, error));
        }
    }
    VECTOR_EACH (each, &l->held)
        if (each->share)
            TRY(read_share(l, each, share_find_step(each->share, number), out, error));
    return GSTAGE_OK;
}

gstage_status step_loader_apply(span changes, catalog *c, gstage_error *error) {
    for (size_t at = 0; at < changes.size;) {
        change_head head;
        memcpy(&head, changes.data + at, sizeof head);
        at += sizeof head;
        part_entry entry = {.id = head.log,
                            .rank = (uint32_t)head.rank,
                            .records = {changes.data + at, head.records_size}};
        if (head.records_size)
            TRY(catalog_add_recorded(c, head.share, &entry, head.table_size, error));
        else
            catalog_forget(c, head.share);
        at += head.records_size + head.table_size;
    }
    return catalog_seal(c, error);
}
