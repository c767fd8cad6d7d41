/* References to a step's variables. One is a message: the format's number, the run, the step and
 * the contact directory; and then for each daemon its id, its node, and parts as in its answers. */
#include "client/reader/handle.h"
#include "client/reader/index/pieces.h"
#include "client/reader/read.h"
#include "common/codec/chunk.h"
#include "common/recording/format.h"

#include <gstage/reference.h>

enum { FORMAT = 1, MOST_STREAM_ATTRIBUTE_BYTES = 1024 };

typedef struct reference_head {
    uint32_t format;
    uint64_t run, number;
    span directory;
} reference_head;

typedef struct daemon_share {
    uint64_t id;
    name_buffer node;
    span parts;
} daemon_share;

static void wire_head(wire *w, reference_head *head) {
    wire_u32(w, &head->format, UINT32_MAX);
    wire_require(w, head->format == FORMAT);
    wire_u64(w, &head->run);
    wire_u64(w, &head->number);
    wire_bytes(w, &head->directory);
    wire_require(w, head->directory.size < PATH_MAX);
}

static void wire_share(wire *w, daemon_share *share) {
    wire_u64(w, &share->id);
    wire_text(w, share->node, sizeof share->node);
    wire_bytes(w, &share->parts);
}

/* Appends a part that has these records, and frees them. */
static bool append_part(buffer *parts, uint64_t id, uint32_t rank, buffer *records) {
    wire message = wire_writer(parts);
    wire_part_entry(&message,
                    &(part_entry){.id = id,
                                  .rank = rank,
                                  .checksum = chunk_checksum(records->items, records->count),
                                  .records = {records->items, records->count}});
    VECTOR_CLEAR(records);
    return !message.failed;
}

static bool append_attributes(catalog *c, const char *owner, size_t most_bytes, buffer *parts) {
    size_t first;
    size_t count;
    bool whole = true;
    catalog_attributes_of(c, owner, &first, &count);
    for (size_t i = first; i < first + count; i++) {
        const gstage_attribute *a = catalog_attribute_at(c, i);
        attribute_record record = {.type = a->type,
                                   .values = {a->values, a->count * gstage_type_size(a->type)},
                                   .form = a->form};
        if (record.values.size > most_bytes)
            continue;
        snprintf(record.variable, sizeof record.variable, "%s", owner ? owner : "");
        snprintf(record.name, sizeof record.name, "%s", a->name);
        buffer records = {0};
        wire message = wire_writer(&records);
        wire_kind(&message, RECORD_ATTRIBUTE);
        wire_attribute(&message, &record);
        whole &= append_part(parts, 0, 0, &records) && !message.failed;
    }
    return whole;
}

/* The slabs are sorted by rank, so those of one part follow each other. */
static bool append_slabs(const variable *v, buffer *parts_by_daemon) {
    bool whole = true;
    buffer records = {0};
    const slab *end = v->slabs + v->slab_count;
    for (const slab *s = v->slabs; s < end; s++) {
        whole &= buffer_append(&records, s->records.data, s->records.size);
        if (s + 1 == end || s[1].part != s->part || s[1].daemon != s->daemon)
            whole &= append_part(&parts_by_daemon[s->daemon], s->part, s->rank, &records);
    }
    return whole;
}

/* Attributes need no daemon, so they go with the first that has any of the slabs. */
static gstage_status gather_parts(gstage_reader *r, const char *const *names, size_t count,
                                  buffer *parts_by_daemon, gstage_error *error) {
    buffer *first = NULL;
    for (size_t i = 0; i < count; i++) {
        variable *v;
        TRY(reader_find_variable(r, names[i], &v, error));
        first = first ? first : &parts_by_daemon[v->slabs->daemon];
        if (!append_slabs(v, parts_by_daemon) ||
            !append_attributes(r->catalog, names[i], SIZE_MAX, first))
            return FAIL_MEMORY(error);
    }
    return !first || append_attributes(r->catalog, NULL, MOST_STREAM_ATTRIBUTE_BYTES, first)
               ? GSTAGE_OK
               : FAIL_MEMORY(error);
}

gstage_status gstage_reference_make(gstage_reader *r, const char *const *names, size_t count,
                                    void **reference, size_t *size, gstage_error *error) {
    TRY(reader_check_step(r, error));
    if (r->playback)
        return FAIL(error, GSTAGE_INVALID, "a recording has no references; open it by its path");
    if ((count && !names) || !reference || !size)
        return FAIL(error, GSTAGE_INVALID, "the names, or the place for the reference, are NULL");
    const peer_list *peers = step_index_peers(r->index);
    buffer *parts = calloc(peers->count + 1, sizeof *parts);
    if (!parts)
        return FAIL_MEMORY(error);
    gstage_status status = gather_parts(r, names, count, parts, error);
    buffer out = {0};
    wire message = wire_writer(&out);
    const char *path = r->state.directory.path;
    wire_head(&message,
              &(reference_head){FORMAT, r->step.run, r->step.number, {path, strlen(path)}});
    for (size_t i = 0; i < peers->count; i++) {
        if (parts[i].count) {
            const contact *address = &peers->items[i]->contact;
            daemon_share share = {contact_id(address), .parts = {parts[i].items, parts[i].count}};
            snprintf(share.node, sizeof share.node, "%s", address->node);
            wire_share(&message, &share);
        }
        free(parts[i].items);
    }
    free(parts);
    if (status || message.failed) {
        free(out.items);
        return status ? status : FAIL_MEMORY(error);
    }
    *reference = out.items;
    *size = out.count;
    return GSTAGE_OK;
}

/* A daemon is known by its id. One that has taken its place gives the same numbers to other parts.
 */
static bool find_in(const char *path, const daemon_share *share, contact *address) {
    contact_directory directory;
    int fd;
    if (contact_locate(path, &directory, NULL) || contact_open(&directory, false, &fd, NULL))
        return false;
    snprintf(directory.node, sizeof directory.node, "%.64s", share->node);
    bool is_there = !contact_read(fd, contact_file_name(&directory, "contact").text, address, NULL);
    close(fd);
    return is_there && contact_id(address) == share->id;
}

static gstage_status add_shares(gstage_reader *r, wire *message, const reference_head *head,
                                gstage_error *error) {
    char path[PATH_MAX] = "";
    if (!message->failed)
        memcpy(path, head->directory.data, head->directory.size);
    while (wire_has_more(message)) {
        daemon_share share = {0};
        contact address;
        wire_share(message, &share);
        if (message->failed)
            break;
        if (!find_in(path, &share, &address) && !find_in(NULL, &share, &address))
            return FAIL(error, GSTAGE_DAEMON_LOST,
                        "step %llu: the daemon of %.100s that had it has stopped, or this process "
                        "cannot see its contact directory %.600s",
                        (unsigned long long)head->number, share.node, text_quote(path).text);
        TRY(step_index_add(r->index, &address, share.parts, error));
    }
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the reference is damaged, or of another release");
    return catalog_seal(r->catalog, error);
}

gstage_status gstage_reference_open(gstage_reader *r, const void *reference, size_t size,
                                    gstage_step *step, gstage_error *error) {
    TRY(reader_check(r, error));
    if (!r->session || r->state.question.stream[0])
        return FAIL(error, GSTAGE_BAD_STATE,
                    "only a reader from gstage_reference_reader_open opens references");
    r->in_step = false;
    step_index_leave_step(r->index);
    step_index_forget(r->index);
    wire message = wire_reader((span){reference, reference ? size : 0});
    reference_head head = {0};
    wire_head(&message, &head);
    TRY(add_shares(r, &message, &head, error));
    catalog_facts facts = catalog_describe(r->catalog);
    r->in_step = true;
    r->step = (gstage_step){.run = head.run,
                            .number = head.number,
                            .variable_count = facts.variable_count,
                            .attribute_count = facts.attribute_count};
    if (step)
        *step = r->step;
    return GSTAGE_OK;
}

/* Each tile counts with its place, so the order of the slabs does not matter. */
gstage_status gstage_recorded_digest(gstage_reader *r, const char *name, uint64_t *digest,
                                     gstage_error *error) {
    variable *v;
    TRY(reader_find_variable(r, name, &v, error));
    if (!r->playback || !digest)
        return FAIL(error, GSTAGE_INVALID, "a digest needs a recording, and a place to go");
    size_t axes_size = (size_t)v->about.ndim * sizeof(uint64_t);
    *digest = chunk_checksum(v->about.shape, axes_size) + v->about.type;
    for (const slab *s = v->slabs; s < v->slabs + v->slab_count; s++) {
        for (uint64_t tile = 0; tile < s->chunks.size / sizeof(blob_ref); tile++) {
            blob_ref chunk;
            memcpy(&chunk, s->chunks.data + tile * sizeof chunk, sizeof chunk);
            box place = slab_tile_box(s, tile);
            tile_row row = slab_row(s, tile);
            uint64_t facts[] = {chunk.checksum, row.min.u, row.max.u,
                                chunk_checksum(place.start, axes_size),
                                chunk_checksum(place.count, axes_size)};
            *digest += chunk_checksum(facts, sizeof facts);
        }
    }
    /* The same tiles can make other values: attributes choose among blocks that overlap, and an
     * empty string has no tile. */
    bool has_choice = v->about.overlaps || v->about.type == GSTAGE_STRING;
    for (size_t i = 0; has_choice && i < v->about.piece_count; i++) {
        gstage_region piece = pieces_at(v, i);
        uint64_t facts[] = {piece.block, chunk_checksum(piece.start, axes_size),
                            chunk_checksum(piece.count, axes_size)};
        *digest += chunk_checksum(facts, sizeof facts);
    }
    return GSTAGE_OK;
}
