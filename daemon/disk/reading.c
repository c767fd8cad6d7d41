#include "daemon/disk/reading.h"

#include "common/codec/chunk.h"
#include "daemon/disk/files.h"

/* One load takes about this much memory. A step up to the second size is read with its chunks. */
#define LOAD_BYTES (4 * MIB)
#define SMALL_STEP_BYTES PROTOCOL_USUAL_CARRY

struct disk_files {
    const char *directories[LOG_KINDS];
    blob_reader *chunks[LOG_KINDS];
    blob_reader *indexes[LOG_KINDS]; /* these use the page cache, for the time of one load */
};

disk_files *disk_files_open(const disk_context *d) {
    disk_files *files = must_allocate(sizeof *files);
    for (log_kind kind = 0; kind < LOG_KINDS; kind++) {
        const char *directory = files->directories[kind] = d->logs[kind].directory;
        must((files->chunks[kind] = blob_reader_create(directory, false)) &&
             (files->indexes[kind] = blob_reader_create(directory, true)));
    }
    return files;
}

void disk_files_close(disk_files *files) {
    for (log_kind kind = 0; files && kind < LOG_KINDS; kind++) {
        blob_reader_destroy(files->chunks[kind]);
        blob_reader_destroy(files->indexes[kind]);
    }
    free(files);
}

void disk_files_refresh(disk_files *files) {
    for (log_kind kind = 0; kind < LOG_KINDS; kind++) {
        blob_reader_close_files(files->chunks[kind]);
        blob_reader_close_files(files->indexes[kind]);
    }
}

gstage_status disk_files_read_chunk(disk_files *files, log_name log, blob_ref blob, void **memory,
                                    const void **chunk, gstage_error *error) {
    TRY(blob_read_in_place(files->chunks[log.is_recording], log.id, blob, memory, chunk, error));
    if (chunk_checksum(*chunk, blob.size) == blob.checksum)
        return GSTAGE_OK;
    file_path path =
        recording_file_path(files->directories[log.is_recording], log.id, blob_file(blob));
    return FAIL(error, GSTAGE_CORRUPT, "%s is damaged", text_quote(path.text).text);
}

static void loaded_part_release(loaded_part *p) {
    if (--p->users)
        return;
    if (p->part)
        part_destroy(p->part);
    free(p->bytes.items);
    free(p->tiles.items);
    free(p->chunks.items);
    free(p);
}

void loaded_step_release(loaded_step *step) {
    if (!step || --step->users)
        return;
    VECTOR_EACH (each, &step->parts)
        loaded_part_release(*each);
    free((void *)step->parts.items);
    free(step->failure);
    free(step);
}

static int compare_row_to_part(const void *row, const void *p) {
    return listed_part_compare(row, &(*(loaded_part *const *)p)->row);
}

static int compare_parts(const void *left, const void *right) {
    return compare_row_to_part(&(*(loaded_part *const *)left)->row, right);
}

loaded_part *loaded_step_find(const loaded_step *step, const listed_part *row) {
    loaded_part *const *found =
        step && step->parts.count
            ? (loaded_part *const *)bsearch(row, (const void *)step->parts.items, step->parts.count,
                                            sizeof(loaded_part *), compare_row_to_part)
            : NULL;
    return found ? *found : NULL;
}

typedef struct load {
    const load_request *request;
    blob_reader *reader;
    const loaded_step *previous;
    VECTOR(buffer) pages;    /* their rows */
    VECTOR(stretch) touched; /* that are to leave the page cache again */
    part_rows rows;
} load;

static void touch(load *l, uint64_t log, blob_ref blob) {
    VECTOR_EACH (each, &l->touched) {
        if (each->log != log || blob_file((blob_ref){.address = each->address}) != blob_file(blob))
            continue;
        uint64_t end = max_u64(each->address + each->size, blob.address + blob.size);
        each->address = min_u64(each->address, blob.address);
        each->size = end - each->address;
        return;
    }
    if (blob.size)
        must(VECTOR_PUSH(&l->touched, (stretch){log, blob.address, blob.size}));
}

/* False if that page has no such row. */
static bool find_row(const load *l, size_t index, uint64_t number, page_row *row) {
    assert(index < l->pages.count && l->pages.items);
    uint64_t bits = l->request->pages.items[index].bits;
    if (!(l->request->pages.items[index].kept & step_bit(number)))
        return false;
    size_t before = (size_t)__builtin_popcountll(bits & (step_bit(number) - 1));
    memcpy(row, l->pages.items[index].items + before * sizeof *row, sizeof *row);
    return true;
}

/* A step's list comes after all else of it. Small steps that lie together are read in one go. */
static void prefetch(load *l, size_t index) {
    page_row first = {0};
    uint64_t end = 0;
    uint64_t count = 0;
    for (uint64_t i = 0; i < WINDOW_STEPS; i++) {
        page_row row;
        if (!(l->request->wanted.bits & step_bit(i)) || !find_row(l, index, i, &row))
            continue;
        first = count ? first : row;
        if (row.log != first.log ||
            row.parts.address - first.parts.address > min_u64(count * SMALL_STEP_BYTES, LOAD_BYTES))
            break;
        end = row.parts.address + row.parts.size;
        count++;
    }
    if (count < 2)
        return;
    uint64_t lead = min_u64((end - first.parts.address) / (count - 1), blob_offset(first.parts));
    blob_ref all = {.address = first.parts.address - lead,
                    .size = end - first.parts.address + lead};
    blob_prefetch(l->reader, first.log, all);
    touch(l, first.log, all);
}

/* Cutting a tile takes the size of its elements, which only its slab's record has. */
static void find_element_sizes(loaded_part *p) {
    wire in = wire_reader(p->records);
    for (enum record_kind kind; p->tiles.count && (kind = wire_next_record(&in)) != RECORD_END;) {
        slab_record slab = {0};
        if (kind == RECORD_SLAB)
            wire_slab_record(&in, &slab);
        else if (kind == RECORD_BOUND)
            wire_bound(&in, &(double){0});
        else if (kind == RECORD_CANCEL)
            wire_u64(&in, &(uint64_t){0});
        else
            wire_bytes(&in, &(span){0});
        for (uint64_t i = 0; !in.failed && i < slab.rows.size / sizeof(tile_row); i++)
            if (slab.first_tile + i < p->tiles.count)
                p->tiles.items[slab.first_tile + i].element_size =
                    (uint32_t)gstage_type_size(slab.info.type);
    }
}

static gstage_status read_part(load *l, loaded_part *p, gstage_error *error) {
    recorded_part contents = {0};
    touch(l, p->log.id, p->row.part);
    TRY(blob_read_part(l->reader, p->log.id, p->row.part, &p->bytes, &contents, error));
    p->records = contents.records;
    for (size_t i = 0; i < contents.tiles.size / sizeof(blob_ref); i++) {
        blob_ref chunk = recorded_part_tile(&contents, i);
        if (chunk.size > RECORDING_MAX_BLOB)
            return FAIL(error, GSTAGE_CORRUPT, "its index on the disk is malformed");
        must(VECTOR_PUSH(&p->tiles, (stored_tile){.checksum = chunk.checksum,
                                                  .row.chunk_size = (uint32_t)chunk.size,
                                                  .address = chunk.address}));
    }
    find_element_sizes(p);
    return GSTAGE_OK;
}

static gstage_status read_cohort(load *l, const page_row *where, loaded_step *step,
                                 gstage_error *error) {
    touch(l, where->log, where->parts);
    touch(l, where->log, where->base);
    recorded_step recorded = {.parts = where->parts, .base = where->base};
    TRY(blob_read_step(l->reader, where->log, &recorded, &l->rows, error));
    VECTOR_EACH (row, &l->rows) {
        loaded_part *p = row->key ? loaded_step_find(l->previous, row) : NULL;
        bool is_shared = p && p->log.id == where->log && p->row.part.address == row->part.address;
        if (!is_shared) {
            p = must_allocate(sizeof *p);
            p->row = *row;
            p->log = (log_name){where->log, l->request->is_recorded};
        }
        p->users++;
        must(VECTOR_PUSH(&step->parts, p));
        step->ranks += !row->key;
        step->bytes += sizeof(loaded_part *);
        if (is_shared)
            continue;
        TRY(read_part(l, p, error));
        step->bytes += sizeof *p + p->bytes.count + p->tiles.count * sizeof(stored_tile);
    }
    return GSTAGE_OK;
}

static size_t count_chunk_bytes(const loaded_part *p) {
    size_t bytes = 0;
    VECTOR_EACH (tile, &p->tiles)
        bytes += tile->row.chunk_size;
    return p->row.key ? 0 : bytes;
}

/* A chunk that cannot be read is left to the reader, which hears why when it fetches it. */
static void read_small_chunks(load *l, loaded_step *step) {
    size_t total = 0;
    VECTOR_EACH (each, &step->parts)
        total += count_chunk_bytes(*each);
    for (size_t i = 0; i < step->parts.count && total <= SMALL_STEP_BYTES; i++) {
        loaded_part *p = step->parts.items[i];
        if (!count_chunk_bytes(p))
            continue;
        must(VECTOR_RESERVE(&p->chunks, count_chunk_bytes(p)));
        VECTOR_EACH (tile, &p->tiles) {
            blob_ref chunk = {tile->address, tile->row.chunk_size, tile->checksum};
            char *to = p->chunks.items + p->chunks.count;
            touch(l, p->log.id, chunk);
            if (!blob_read_unchecked(l->reader, p->log.id, chunk, to, NULL))
                tile->chunk = (const uint8_t *)to;
            p->chunks.count += chunk.size;
        }
        step->bytes += p->chunks.count;
    }
}

static gstage_status read_step(load *l, loaded_step *step, gstage_error *error) {
    page_row row;
    for (size_t i = 0; i < l->pages.count; i++)
        if (find_row(l, i, step->number, &row))
            TRY(read_cohort(l, &row, step, error));
    VECTOR_SORT(&step->parts, compare_parts);
    read_small_chunks(l, step);
    l->previous = step;
    return GSTAGE_OK;
}

static gstage_status read_pages(load *l, gstage_error *error) {
    VECTOR_EACH (each, &l->request->pages) {
        must(VECTOR_PUSH(&l->pages, (buffer){0}));
        touch(l, each->log, each->rows);
        TRY(blob_read(l->reader, each->log, each->rows, &l->pages.items[l->pages.count - 1],
                      error));
        prefetch(l, l->pages.count - 1);
    }
    return GSTAGE_OK;
}

void disk_files_load(disk_files *files, const load_request *request, loaded_steps *result) {
    load l = {request, files->indexes[request->is_recorded], .previous = request->previous};
    gstage_error cause;
    gstage_status of_pages = read_pages(&l, &cause);
    size_t bytes = 0;
    for (step_word left = request->wanted; left.bits && bytes < LOAD_BYTES;
         left.bits &= left.bits - 1) {
        loaded_step *step = must_allocate(sizeof *step);
        step->number = step_word_first(left);
        step->users = 1;
        must(VECTOR_PUSH(result, step));
        if (of_pages || read_step(&l, step, &cause))
            *(step->failure = must_allocate(sizeof cause)) = cause;
        bytes += step->bytes;
    }
    VECTOR_EACH (each, &l.touched)
        files_uncache(files->directories[request->is_recorded], *each);
    VECTOR_EACH (each, &l.pages)
        free(each->items);
    free(l.pages.items);
    free(l.touched.items);
    free(l.rows.items);
}
