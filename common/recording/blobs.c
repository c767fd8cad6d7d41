#include "common/recording/blobs.h"

#include "common/codec/chunk.h"
#include "common/error.h"
#include "common/recording/file.h"

#include <pthread.h>

/* So many files stay open, unless more threads than that are reading. */
enum { MOST_OPEN_FILES = 128 };

/* What direct reads are aligned to. */
enum { BLOCK_BYTES = 4096 };

typedef struct open_file {
    uint64_t log, file; /* `log` is 0 once it is to be closed */
    int fd;
    size_t users;
} open_file;

struct blob_reader {
    pthread_mutex_t lock;
    VECTOR(open_file) files; /* in the order of their opening */
    bool caches;
    char directory[];
};

blob_reader *blob_reader_create(const char *directory, bool caches) {
    blob_reader *b = calloc(1, sizeof *b + strlen(directory) + 1);
    if (!b)
        return NULL;
    pthread_mutex_init(&b->lock, NULL);
    b->caches = caches;
    stpcpy(b->directory, directory);
    return b;
}

static void close_file(blob_reader *b, size_t index) {
    close(b->files.items[index].fd);
    VECTOR_REMOVE(&b->files, index, 1);
}

void blob_reader_close_files(blob_reader *b) {
    pthread_mutex_lock(&b->lock);
    for (size_t i = b->files.count; i-- > 0;) {
        b->files.items[i].log = 0;
        if (!b->files.items[i].users)
            close_file(b, i);
    }
    pthread_mutex_unlock(&b->lock);
}

void blob_reader_destroy(blob_reader *b) {
    if (!b)
        return;
    blob_reader_close_files(b);
    pthread_mutex_destroy(&b->lock);
    free(b->files.items);
    free(b);
}

static open_file *find_or_open(blob_reader *b, uint64_t log, uint64_t file) {
    VECTOR_EACH (each, &b->files)
        if (each->log == log && each->file == file)
            return each;
    for (size_t i = 0; i < b->files.count && b->files.count >= MOST_OPEN_FILES; i++)
        if (!b->files.items[i].users)
            close_file(b, i);
    int fd = VECTOR_RESERVE(&b->files, 1)
                 ? file_open_to_read(recording_file_path(b->directory, log, file).text)
                 : -1;
    if (fd < 0)
        return NULL;
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    if (!b->caches) /* Where this fails, the pages are dropped after each read. */
        fcntl(fd, F_SETFL, O_DIRECT);
    b->files.items[b->files.count] = (open_file){log, file, fd, 0};
    return &b->files.items[b->files.count++];
}

/* Returns the descriptor of the blob's file, or -1 with errno. */
static int acquire_file(blob_reader *b, uint64_t log, blob_ref blob) {
    pthread_mutex_lock(&b->lock);
    open_file *found = find_or_open(b, log, blob_file(blob));
    int fd = found ? found->fd : -1;
    if (found)
        found->users++;
    pthread_mutex_unlock(&b->lock);
    return fd;
}

static void release_file(blob_reader *b, int fd) {
    pthread_mutex_lock(&b->lock);
    for (size_t i = 0; i < b->files.count; i++) {
        open_file *each = &b->files.items[i];
        if (each->fd == fd && !--each->users && !each->log)
            close_file(b, i);
    }
    pthread_mutex_unlock(&b->lock);
}

static gstage_status fail_blob(const blob_reader *b, uint64_t log, blob_ref blob, const char *what,
                               gstage_error *error) {
    return FAIL(error, GSTAGE_CORRUPT, "the %llu bytes at offset %llu of %s %s",
                (unsigned long long)blob.size, (unsigned long long)blob_offset(blob),
                text_quote(recording_file_path(b->directory, log, blob_file(blob)).text).text,
                what);
}

/* Reads `size` bytes from `lead` before the blob on, of which the file has to have the blob's. */
static gstage_status read_around(blob_reader *b, uint64_t log, blob_ref blob, size_t lead,
                                 size_t size, void *to, gstage_error *error) {
    int fd = acquire_file(b, log, blob);
    uint64_t first = blob_offset(blob) - lead;
    ssize_t got = -1;
    if (fd >= 0 && b->caches) {
        got = file_read(fd, to, size, first);
    } else if (fd >= 0) { /* A second call, from the end of the file, would not be aligned. */
        while ((got = pread(fd, to, size, (off_t)first)) < 0 && errno == EINTR)
            continue;
    }
    int cause = errno;
    if (fd >= 0 && !b->caches)
        posix_fadvise(fd, (off_t)first, (off_t)size, POSIX_FADV_DONTNEED);
    if (fd >= 0)
        release_file(b, fd);
    if (got >= 0)
        return (uint64_t)got >= lead + blob.size
                   ? GSTAGE_OK
                   : fail_blob(b, log, blob, "are missing: the file is too short", error);
    bool is_lost = cause == ENOENT || cause == ENOTDIR || cause == EIO; /* Others may pass. */
    gstage_status status = is_lost ? GSTAGE_CORRUPT : GSTAGE_SYSTEM_ERROR;
    error_format(error, status, cause, "cannot read %s",
                 text_quote(recording_file_path(b->directory, log, blob_file(blob)).text).text);
    return status;
}

gstage_status blob_read_in_place(blob_reader *b, uint64_t log, blob_ref blob, void **memory,
                                 const void **bytes, gstage_error *error) {
    size_t lead = blob_offset(blob) % BLOCK_BYTES;
    size_t size = round_up(lead + blob.size, BLOCK_BYTES);
    char *block = *memory = malloc(size + BLOCK_BYTES);
    if (!block)
        return FAIL_MEMORY(error);
    block += BLOCK_BYTES - (uintptr_t)block % BLOCK_BYTES;
    *bytes = block + lead;
    return read_around(b, log, blob, lead, size, block, error);
}

gstage_status blob_read_unchecked(blob_reader *b, uint64_t log, blob_ref blob, void *to,
                                  gstage_error *error) {
    if (b->caches)
        return read_around(b, log, blob, 0, blob.size, to, error);
    void *memory;
    const void *bytes;
    gstage_status status = blob_read_in_place(b, log, blob, &memory, &bytes, error);
    if (!status)
        memcpy(to, bytes, blob.size);
    free(memory);
    return status;
}

void blob_prefetch(blob_reader *b, uint64_t log, blob_ref blob) {
    int fd = blob.size ? acquire_file(b, log, blob) : -1;
    if (fd < 0)
        return;
    posix_fadvise(fd, (off_t)blob_offset(blob), (off_t)blob.size, POSIX_FADV_WILLNEED);
    release_file(b, fd);
}

gstage_status blob_read(blob_reader *b, uint64_t log, blob_ref blob, buffer *to,
                        gstage_error *error) {
    to->count = 0;
    if (blob.size > RECORDING_MAX_BLOB)
        return fail_blob(b, log, blob, "are more than a blob may have", error);
    if (!VECTOR_RESERVE(to, blob.size + 1))
        return FAIL_MEMORY(error);
    TRY(blob_read_unchecked(b, log, blob, to->items, error));
    if (chunk_checksum(to->items, blob.size) != blob.checksum)
        return fail_blob(b, log, blob, "are damaged", error);
    to->count = blob.size;
    return GSTAGE_OK;
}

gstage_status blob_read_part(blob_reader *b, uint64_t log, blob_ref blob, buffer *bytes,
                             recorded_part *part, gstage_error *error) {
    TRY(blob_read(b, log, blob, bytes, error));
    wire contents = wire_reader((span){bytes->items, bytes->count});
    wire_recorded_part(&contents, part);
    return contents.failed ? fail_blob(b, log, blob, "are not a part", error) : GSTAGE_OK;
}

gstage_status blob_read_list(blob_reader *b, uint64_t log, blob_ref blob, part_rows *rows,
                             gstage_error *error) {
    rows->count = 0;
    if (!blob.size)
        return GSTAGE_OK;
    buffer bytes = {(char *)rows->items, 0, rows->capacity * sizeof(listed_part)};
    gstage_status status = blob_read(b, log, blob, &bytes, error);
    *rows =
        (part_rows){(listed_part *)(void *)bytes.items, 0, bytes.capacity / sizeof(listed_part)};
    TRY(status);
    size_t count = bytes.count / sizeof(listed_part);
    bool is_list = bytes.count % sizeof(listed_part) == 0;
    for (const listed_part *row = rows->items; row < rows->items + count; row++)
        is_list &=
            row->rank < MAX_RANKS && (row == rows->items || listed_part_compare(row - 1, row) < 0);
    rows->count = is_list ? count : 0;
    return is_list ? GSTAGE_OK : fail_blob(b, log, blob, "are not a list of parts", error);
}

gstage_status blob_read_step(blob_reader *b, uint64_t log, const recorded_step *step,
                             part_rows *rows, gstage_error *error) {
    TRY(blob_read_list(b, log, step->parts, rows, error));
    part_rows base = {0};
    gstage_status status = blob_read_list(b, log, step->base, &base, error);
    size_t own = rows->count;
    VECTOR_EACH (each, &base)
        if (!part_rows_find(&(part_rows){rows->items, own, own}, each) && !VECTOR_PUSH(rows, *each))
            status = FAIL_MEMORY(error);
    free(base.items);
    VECTOR_SORT(rows, listed_part_compare);
    return status;
}
