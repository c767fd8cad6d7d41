#include "common/recording/format.h"

#include "common/codec/chunk.h"

#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

/* A MessagePack array of three: the string "gstage", the checksum of the contents as a uint 64, and
 * the contents as a bin 32. No version may change this. */
typedef struct __attribute__((packed)) envelope_head {
    char magic[9];
    uint64_t checksum; /* big-endian, like the size */
    uint8_t binary_tag;
    uint32_t size;
} envelope_head;

static const envelope_head blank_head = {
    .magic = {'\x93', '\xa6', 'g', 's', 't', 'a', 'g', 'e', '\xcf'}, .binary_tag = 0xc6};

int listed_part_compare(const void *left, const void *right) {
    const listed_part *a = left;
    const listed_part *b = right;
    int order = compare_u64(a->rank, b->rank);
    return order ? order : compare_u64(a->key, b->key);
}

const listed_part *part_rows_find(const part_rows *rows, const listed_part *name) {
    return rows->count ? bsearch(name, rows->items, rows->count, sizeof *name, listed_part_compare)
                       : NULL;
}

void wire_recorded_part(wire *w, recorded_part *part) {
    wire_bytes(w, &part->records);
    wire_bytes(w, &part->tiles);
    wire_require(w, part->tiles.size % sizeof(blob_ref) == 0);
}

static void wire_blob_ref(wire *w, blob_ref *blob) {
    wire_u64(w, &blob->address);
    wire_u64(w, &blob->size);
    wire_u64(w, &blob->checksum);
}

static bool ranks_are_rising(const recorded_run *run) {
    uint32_t least = 0;
    for (size_t at = 0; at + sizeof least <= run->ranks.size; at += sizeof least) {
        uint32_t rank;
        memcpy(&rank, run->ranks.data + at, sizeof rank);
        if (rank < least || rank >= run->size)
            return false;
        least = rank + 1;
    }
    return run->ranks.size && run->ranks.size % sizeof least == 0;
}

static void wire_recorded_run(wire *w, recorded_run *run) {
    wire_text(w, run->stream, sizeof run->stream);
    wire_u64(w, &run->key);
    wire_u64(w, &run->nonce);
    wire_u64(w, &run->given_id);
    wire_bool(w, &run->resumed);
    wire_u64(w, &run->opened_ms);
    wire_u32(w, &run->size, MAX_RANKS);
    wire_bytes(w, &run->ranks);
    wire_u32(w, &run->state, RECORDED_LOST);
    wire_u64(w, &run->steps);
    wire_u32(w, &run->lost_rank, MAX_RANKS);
    wire_require(w, run->stream[0] && ranks_are_rising(run) &&
                        (run->state == RECORDED_OPEN || run->steps <= BOX_LIMIT));
}

static void wire_recorded_step(wire *w, recorded_step *step) {
    wire_u64(w, &step->number);
    wire_u32(w, &step->ranks, MAX_RANKS);
    wire_blob_ref(w, &step->parts);
    wire_blob_ref(w, &step->base);
    wire_require(w, step->number < BOX_LIMIT && step->ranks);
}

static void wire_journal_entry(wire *w, journal_entry *entry) {
    wire_u32(w, &entry->version, UINT32_MAX);
    wire_require(w, entry->version);
    if (entry->version > RECORDING_VERSION)
        return;
    wire_u32(w, &entry->kind, UINT32_MAX);
    wire_u64(w, &entry->time_ms);
    wire_u64(w, &entry->serial);
    if (entry->kind == JOURNAL_LOG) {
        wire_text(w, entry->log.node, sizeof entry->log.node);
        wire_text(w, entry->log.boot, sizeof entry->log.boot);
    } else if (entry->kind == JOURNAL_RUN) {
        wire_recorded_run(w, &entry->run);
    } else if (entry->kind == JOURNAL_STEP) {
        wire_recorded_step(w, &entry->step);
    } else if (entry->kind == JOURNAL_GAP) {
        wire_u64(w, &entry->gap.first);
        wire_u64(w, &entry->gap.end);
        wire_u32(w, &entry->gap.missed_because, UINT32_MAX);
        wire_require(w, entry->gap.first <= entry->gap.end);
    } else if (entry->kind == JOURNAL_NOTE) {
        wire_bytes(w, &entry->note);
    }
}

bool journal_entry_write(journal_entry *entry, buffer *out) {
    size_t start = out->count;
    envelope_head head = blank_head;
    wire contents = wire_writer(out);
    wire_require(&contents, buffer_append(out, &head, sizeof head));
    wire_journal_entry(&contents, entry);
    if (contents.failed || out->count - start > RECORDING_MAX_ENTRY) {
        out->count = start;
        return false;
    }
    size_t size = out->count - start - sizeof head;
    head.checksum = htobe64(chunk_checksum(out->items + start + sizeof head, size));
    head.size = htobe32((uint32_t)size);
    memcpy(out->items + start, &head, sizeof head);
    return true;
}

/* The size of the envelope that the bytes begin with, or 0 if it is not intact. */
static size_t measure_envelope(const char *bytes, size_t available) {
    envelope_head head;
    if (available < sizeof head)
        return 0;
    memcpy(&head, bytes, sizeof head);
    size_t size = be32toh(head.size);
    bool is_intact = head.binary_tag == blank_head.binary_tag &&
                     size <= min_u64(available, RECORDING_MAX_ENTRY) - sizeof head &&
                     chunk_checksum(bytes + sizeof head, size) == be64toh(head.checksum);
    return is_intact ? sizeof head + size : 0;
}

size_t journal_entry_find(span bytes, size_t *size) {
    *size = 0;
    for (size_t at = 0; at < bytes.size; at++) {
        const char *found =
            memmem(bytes.data + at, bytes.size - at, blank_head.magic, sizeof blank_head.magic);
        if (!found)
            break;
        at = (size_t)(found - bytes.data);
        if ((*size = measure_envelope(found, bytes.size - at)))
            return at;
    }
    return bytes.size;
}

bool journal_entry_read(span envelope, journal_entry *entry) {
    wire contents = wire_reader(
        (span){envelope.data + sizeof(envelope_head), envelope.size - sizeof(envelope_head)});
    wire_journal_entry(&contents, entry);
    return !contents.failed;
}

phrase recording_file_name(uint64_t log, uint64_t file) {
    phrase name;
    if (file)
        snprintf(name.text, sizeof name.text, "%016" PRIx64 ".%06" PRIu64 ".data", log, file);
    else
        snprintf(name.text, sizeof name.text, "%016" PRIx64 ".journal", log);
    return name;
}

bool recording_file_parse(const char *name, uint64_t *log, uint64_t *file) {
    char *rest;
    *log = strtoull(name, &rest, 16);
    *file = *rest ? strtoull(rest + 1, NULL, 10) : 0;
    return *log && !strcmp(name, recording_file_name(*log, *file).text);
}

file_path recording_file_path(const char *directory, uint64_t log, uint64_t file) {
    file_path path;
    snprintf(path.text, sizeof path.text, "%.*s/%.60s", PATH_MAX, directory,
             recording_file_name(log, file).text);
    return path;
}

uint64_t recording_time_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void recording_find_boot(recorded_log *log) {
    enum { UUID_LENGTH = 36 };
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    bool is_known = fd >= 0 && read(fd, log->boot, UUID_LENGTH) == UUID_LENGTH;
    log->boot[is_known ? UUID_LENGTH : 0] = '\0';
    if (fd >= 0)
        close(fd);
}
