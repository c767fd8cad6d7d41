#include "daemon/disk/layout.h"

#include "daemon/vector.h"

/* Each note begins with this. A daemon leaves a journal alone that has a higher one. */
enum { NOTE_VERSION = 1 };

bool segment_has_address(const segment *g, uint64_t log, uint64_t address) {
    VECTOR_EACH (each, &g->stretches)
        if (each->log == log && address - each->address < each->size)
            return true;
    return false;
}

void saved_cohort_destroy(saved_cohort *s) {
    VECTOR_EACH (each, &s->segments)
        free(each->stretches.items);
    free(s->segments.items);
    free(s->pages.items);
    free(s->state.items);
    free(s->ranks.items);
    run_recorder_destroy(s->recorder);
    cohort_release(s->cohort);
    free(s);
}

void layout_clear(disk_layout *layout) {
    VECTOR_EACH (each, &layout->cohorts)
        saved_cohort_destroy(*each);
    VECTOR_CLEAR(&layout->cohorts);
    VECTOR_CLEAR(&layout->files);
}

saved_cohort *layout_find(const disk_layout *layout, uint64_t id) {
    for (size_t i = layout->cohorts.count; i-- > 0;)
        if (layout->cohorts.items[i]->id == id)
            return layout->cohorts.items[i];
    return NULL;
}

saved_cohort *layout_add(disk_layout *layout, uint64_t id) {
    saved_cohort *s = must_allocate(sizeof *s);
    s->id = id;
    must(VECTOR_PUSH(&layout->cohorts, s));
    return s;
}

spill_file *layout_find_file(const disk_layout *layout, uint64_t log, uint64_t number) {
    for (size_t i = layout->files.count; i-- > 0;)
        if (layout->files.items[i].log == log && layout->files.items[i].number == number)
            return &layout->files.items[i];
    return NULL;
}

uint64_t layout_spilled_bytes(const disk_layout *layout) {
    uint64_t bytes = 0;
    VECTOR_EACH (each, &layout->files)
        bytes += each->size - each->punched;
    return bytes;
}

const page *saved_cohort_find_page(const saved_cohort *s, uint64_t window) {
    size_t index = VECTOR_PLACE(&s->pages, 0, window);
    bool is_there = index < s->pages.count && s->pages.items[index].window == window;
    return is_there ? &s->pages.items[index] : NULL;
}

static void wire_page(wire *w, page *p) {
    uint64_t *numbers[] = {&p->window,       &p->bits,      &p->kept,         &p->log,
                           &p->rows.address, &p->rows.size, &p->rows.checksum};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        wire_u64(w, numbers[i]);
    wire_require(w, p->window <= BOX_LIMIT / 16 && p->bits && !(p->kept & ~p->bits) &&
                        p->rows.size == (size_t)__builtin_popcountll(p->bits) * sizeof(page_row));
}

static void wire_note(wire *w, note *n) {
    wire_u32(w, &n->kind, NOTE_STRETCH);
    wire_bool(w, &n->is_recorded);
    if (n->kind == NOTE_STATE) {
        wire_bytes(w, &n->state);
    } else if (n->kind == NOTE_PAGE) {
        wire_page(w, &n->page);
    } else {
        stretch *bytes = &n->stretch.bytes;
        uint64_t *numbers[] = {&n->stretch.segment, &n->stretch.first, &n->stretch.last,
                               &bytes->log,         &bytes->address,   &bytes->size};
        for (size_t i = 0; i < LENGTH(numbers); i++)
            wire_u64(w, numbers[i]);
        wire_require(w, n->kind == NOTE_STRETCH && n->stretch.first <= n->stretch.last &&
                            n->stretch.last <= RUN_END && !(bytes->size >> RECORDING_OFFSET_BITS));
    }
}

void note_append(appender *a, note *n) {
    buffer bytes = {0};
    wire out = wire_writer(&bytes);
    wire_kind(&out, NOTE_VERSION);
    wire_note(&out, n);
    must(!out.failed);
    appender_add_entry(a, &(journal_entry){.kind = JOURNAL_NOTE,
                                           .serial = n->cohort,
                                           .note = {bytes.items, bytes.count}});
    free(bytes.items);
}

gstage_status note_read(const journal_entry *entry, note *n) {
    wire in = wire_reader(entry->note);
    uint32_t version = 0;
    *n = (note){.cohort = entry->serial, .page = {0}};
    wire_u32(&in, &version, UINT32_MAX);
    if (version > NOTE_VERSION)
        return GSTAGE_REFUSED;
    wire_note(&in, n);
    return in.failed ? GSTAGE_CORRUPT : GSTAGE_OK;
}

static bool add_stretch(saved_cohort *s, const note *n) {
    size_t index = VECTOR_PLACE(&s->segments, 0, n->stretch.segment);
    if (index == s->segments.count || s->segments.items[index].id != n->stretch.segment)
        VECTOR_INSERT(&s->segments, index,
                      (segment){.id = n->stretch.segment, .first = n->stretch.first});
    segment *home = &s->segments.items[index];
    home->first = min_u64(home->first, n->stretch.first);
    home->last = max_u64(home->last, n->stretch.last);
    const stretch *added = &n->stretch.bytes;
    if (home->stretches.count) {
        stretch *last = &home->stretches.items[home->stretches.count - 1];
        if (last->log == added->log && last->address + last->size == added->address) {
            last->size += added->size;
            return false;
        }
    }
    must(VECTOR_PUSH(&home->stretches, *added));
    return true;
}

bool saved_cohort_apply(saved_cohort *s, const note *n) {
    if (n->kind == NOTE_STRETCH)
        return add_stretch(s, n);
    assert(n->kind == NOTE_PAGE);
    size_t index = VECTOR_PLACE(&s->pages, 0, n->page.window);
    if (saved_cohort_find_page(s, n->page.window))
        s->pages.items[index] = n->page;
    else
        VECTOR_INSERT(&s->pages, index, n->page);
    return false;
}

void saved_cohort_append_notes(const saved_cohort *s, appender *a) {
    VECTOR_EACH (home, &s->segments)
        VECTOR_EACH (each, &home->stretches)
            note_append(a, &(note){s->id, NOTE_STRETCH, s->is_recorded,
                                   .stretch = {home->id, home->first, home->last, *each}});
    VECTOR_EACH (each, &s->pages)
        note_append(a, &(note){s->id, NOTE_PAGE, s->is_recorded, .page = *each});
}
