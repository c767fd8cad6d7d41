/* The libFuzzer target for the reader of recordings. Checksums would stop nearly all random bytes,
 * so the input is a program that writes two logs. It gives them checksums that hold, and can spoil
 * any bytes before or after that. */
#include "common/codec/chunk.h"
#include "common/recording/file.h"
#include "tests/support/forge.h"
#include "tests/support/scratch.h"

#include <endian.h>
#include <gstage/reader.h>

enum { LOGS = 2, MOST_RANKS = 4, ENVELOPE_HEAD = 22, CHECKSUM_AT = 9, MOST_ELEMENTS = 64 };

typedef struct forged_log {
    buffer journal, data;
    part_rows rows; /* for the next list */
    blob_ref base;
    uint32_t size, ranks;
    uint64_t next_step;
} forged_log;

static span input;

static void expect(bool condition) {
    if (!condition)
        abort();
}

static uint8_t take(void) {
    return input.size ? (input.size--, (uint8_t)*input.data++) : 0;
}

/* Most are small, and some are at the edge of a limit. */
static uint64_t take_number(void) {
    uint8_t byte = take();
    return byte < 128 ? byte % 8 : ((uint64_t)1 << byte % 64) - byte / 64 % 2;
}

static void spoil(char *bytes, size_t size) {
    while (size && take() >= 240)
        bytes[(take() | (size_t)take() << 8) % size] = (char)take();
}

static blob_ref add_blob(forged_log *log, void *bytes, size_t size) {
    spoil(bytes, size);
    blob_ref blob = {(uint64_t)1 << RECORDING_OFFSET_BITS | log->data.count, size,
                     chunk_checksum(bytes, size)};
    expect(buffer_append(&log->data, bytes, size));
    return blob;
}

static void add_entry(forged_log *log, journal_entry entry) {
    size_t start = log->journal.count;
    entry.version = RECORDING_VERSION;
    entry.time_ms = 1 + take_number();
    entry.serial = take() / 224;
    if (!journal_entry_write(&entry, &log->journal))
        return;
    char *contents = log->journal.items + start + ENVELOPE_HEAD;
    size_t size = log->journal.count - start - ENVELOPE_HEAD;
    spoil(contents, size);
    uint64_t checksum = htobe64(chunk_checksum(contents, size));
    memcpy(log->journal.items + start + CHECKSUM_AT, &checksum, sizeof checksum);
}

static void add_run(forged_log *log) {
    uint32_t ranks[MOST_RANKS];
    uint8_t bits = take();
    log->size = 1 + bits / 64;
    log->ranks = 0;
    for (uint32_t rank = 0; rank < log->size; rank++)
        if (!(bits >> rank & 1))
            ranks[log->ranks++] = rank;
    journal_entry entry = {.kind = JOURNAL_RUN,
                           .run = {.stream = "s",
                                   .key = bits / 16 % 2,
                                   .resumed = bits / 32 % 2,
                                   .size = log->size,
                                   .ranks = {(char *)ranks, log->ranks * sizeof *ranks}}};
    entry.run.opened_ms = take_number();
    entry.run.state = take() % 3;
    entry.run.steps = take_number();
    add_entry(log, entry);
}

static void add_part(forged_log *log) {
    uint8_t bits = take();
    listed_part row = {.rank = bits % MOST_RANKS, .key = bits / MOST_RANKS % 4};
    buffer records = {0};
    blob_ref tile = {0};
    if (row.key < 2) {
        forged_chunk chunk = forge_slab_record(&records, log->size, row.rank, bits, row.key);
        tile = add_blob(log, &chunk, sizeof chunk);
    } else {
        forge_attribute_record(&records, row.key == 2 ? "a" : "_FillValue", bits);
    }
    buffer part = {0};
    wire out = wire_writer(&part);
    wire_recorded_part(&out, &(recorded_part){{records.items, records.count},
                                              {(char *)&tile, tile.size ? sizeof tile : 0}});
    row.part = add_blob(log, part.items, part.count);
    expect(VECTOR_PUSH(&log->rows, row));
    free(records.items);
    free(part.items);
}

static blob_ref add_list(forged_log *log) {
    VECTOR_SORT(&log->rows, listed_part_compare);
    blob_ref list = add_blob(log, log->rows.items, log->rows.count * sizeof(listed_part));
    log->rows.count = 0;
    return list;
}

static void run_instruction(forged_log *logs) {
    uint8_t instruction = take();
    forged_log *log = &logs[instruction % LOGS];
    uint64_t first = log->next_step;
    switch (instruction / LOGS % 8) {
    case 0:
        add_run(log);
        break;
    case 1:
        log->next_step += take_number() / 4 + 1;
        add_entry(log, (journal_entry){
                           .kind = JOURNAL_STEP,
                           .step = {log->next_step - 1, log->ranks, add_list(log), log->base}});
        break;
    case 2:
        log->next_step += take_number();
        add_entry(log,
                  (journal_entry){.kind = JOURNAL_GAP, .gap = {first, log->next_step, take()}});
        break;
    case 3:
        log->base = add_list(log);
        break;
    case 4:
        spoil(log->journal.items, log->journal.count);
        spoil(log->data.items, log->data.count);
        break;
    default:
        add_part(log);
    }
}

static void write_file(uint64_t log, uint64_t file, buffer *bytes) {
    int fd = open(recording_file_path(directory, log, file).text, O_WRONLY | O_CREAT, 0600);
    expect(file_write(fd, bytes->items, bytes->count, 0) && !ftruncate(fd, (off_t)bytes->count));
    close(fd);
    free(bytes->items);
}

static void examine_step(gstage_reader *r, const gstage_step *step) {
    for (size_t i = 0; i < step->attribute_count; i++)
        expect(!gstage_attribute_at(r, i, &(gstage_attribute){0}, NULL));
    for (size_t i = 0; i < step->variable_count; i++) {
        gstage_variable v;
        uint64_t room[2 * MOST_ELEMENTS];
        if (gstage_variable_at(r, i, &v, NULL) || box_volume(v.ndim, v.shape) > MOST_ELEMENTS)
            continue;
        gstage_array array = {room, v.type, v.ndim, .memory = GSTAGE_MEMORY_HOST};
        memcpy(array.count, v.shape, sizeof array.count);
        gstage_read(r, v.name, &(gstage_selection){.fill = (uint64_t[2]){0}}, &array, NULL);
    }
}

/* A reader has to come to the end, whatever it meets on its way. */
static void read_recording(size_t size) {
    gstage_reader *r;
    gstage_reader_options options = {
        .timeout = 1e-9, .mode = size % 5 == 0, .every = 1 + size % 3 / 2, .threads = 1};
    if (gstage_recording_open(directory, "s", 0, &options, &r, NULL))
        return;
    gstage_status status = GSTAGE_OK;
    for (size_t calls = 0; status != GSTAGE_NOT_FOUND && status != GSTAGE_TIMEOUT; calls++) {
        gstage_step step;
        expect(calls <= 2 * size);
        if (!(status = gstage_next_step(r, &step, NULL)))
            examine_step(r, &step);
        if (!gstage_seek_step(r, calls / 2, &step, NULL))
            examine_step(r, &step);
    }
    gstage_reader_close(r);
}

static void remove_at_exit(void) {
    remove_directory(NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    expect(directory[0] || (!make_directory(NULL) && !atexit(remove_at_exit)));
    forged_log logs[LOGS] = {0};
    for (input = (span){(const char *)data, size}; input.size;)
        run_instruction(logs);
    for (uint64_t i = 0; i < LOGS; i++) {
        write_file(i + 1, 0, &logs[i].journal);
        write_file(i + 1, 1, &logs[i].data);
        free(logs[i].rows.items);
    }
    read_recording(size);
    char *texts[2] = {NULL};
    gstage_recording_streams(directory, size % 2, &texts[0], NULL);
    gstage_recording_verify(directory, &texts[1], NULL);
    free(texts[0]);
    free(texts[1]);
    return 0;
}
