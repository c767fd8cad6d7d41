#include "common/recording/journal.h"

#include "common/error.h"
#include "common/recording/file.h"

#include <dirent.h>
#include <sys/stat.h>

/* A journal is read in windows of this size, each of which has room for any entry. */
#define WINDOW_BYTES (4 * RECORDING_MAX_ENTRY)

static gstage_status fail_open(const char *what, const char *path, gstage_error *error) {
    gstage_status status = errno == ENOENT ? GSTAGE_NOT_FOUND : GSTAGE_SYSTEM_ERROR;
    error_format(error, status, errno, "cannot read the %s %s", what, text_quote(path).text);
    return status;
}

static int compare_files(const void *left, const void *right) {
    const recording_file *a = left;
    const recording_file *b = right;
    int order = compare_u64(a->log, b->log);
    return order ? order : compare_u64(a->file, b->file);
}

gstage_status recording_list_files(const char *directory, recording_files *files,
                                   gstage_error *error) {
    files->count = 0;
    DIR *listing = opendir(directory);
    if (!listing)
        return fail_open("directory", directory, error);
    bool whole = true;
    for (const struct dirent *each; whole && (each = readdir(listing));) {
        recording_file found;
        if (recording_file_parse(each->d_name, &found.log, &found.file))
            whole = VECTOR_PUSH(files, found);
    }
    closedir(listing);
    VECTOR_SORT(files, compare_files);
    return whole ? GSTAGE_OK : FAIL_MEMORY(error);
}

typedef struct reading {
    const char *path;
    journal_cursor *cursor;
    journal_visitor *visit;
    void *context;
} reading;

/* Moves the cursor over damage, up to this offset. */
static void pass_damage(journal_cursor *cursor, uint64_t offset) {
    if (!cursor->damaged_bytes)
        cursor->first_damage = cursor->offset;
    cursor->damaged_bytes += offset - cursor->offset;
    cursor->offset = offset;
}

static gstage_status read_envelope(const reading *r, span envelope, uint64_t offset,
                                   gstage_error *error) {
    journal_entry entry;
    if (!journal_entry_read(envelope, &entry)) {
        pass_damage(r->cursor, offset + envelope.size);
        return GSTAGE_OK;
    }
    if (entry.version > RECORDING_VERSION)
        return FAIL(error, GSTAGE_REFUSED,
                    "%s is in version %u of the format of recordings, and gstage " GSTAGE_VERSION
                    " reads only up to version %d; use a newer gstage",
                    text_quote(r->path).text, entry.version, RECORDING_VERSION);
    if (entry.kind && entry.kind < JOURNAL_KIND_COUNT)
        TRY(r->visit(r->context, &entry, error));
    pass_damage(r->cursor, offset);
    r->cursor->offset += envelope.size;
    return GSTAGE_OK;
}

static gstage_status read_window(const reading *r, span window, uint64_t start,
                                 gstage_error *error) {
    for (size_t at = 0, size; at < window.size; at += size) {
        at += journal_entry_find((span){window.data + at, window.size - at}, &size);
        if (size)
            TRY(read_envelope(r, (span){window.data + at, size}, start + at, error));
    }
    return GSTAGE_OK;
}

/* Windows overlap by as much as an entry that the first has cut off can take. */
static gstage_status read_entries(const reading *r, int fd, uint64_t end, gstage_error *error) {
    size_t room = min_u64(end - r->cursor->offset, WINDOW_BYTES);
    char *window = malloc(room);
    gstage_status status = window ? GSTAGE_OK : FAIL_MEMORY(error);
    for (uint64_t start = r->cursor->offset; !status;) {
        ssize_t size = file_read(fd, window, min_u64(room, end - start), start);
        if (size < 0)
            status = fail_open("journal", r->path, error);
        else
            status = read_window(r, (span){window, (size_t)size}, start, error);
        if (size < (ssize_t)WINDOW_BYTES)
            break;
        start = max_u64(r->cursor->offset, start + WINDOW_BYTES - RECORDING_MAX_ENTRY);
    }
    free(window);
    return status;
}

/* The lock is tested first. If nobody has it, the entries that are read next are the last. */
gstage_status journal_read(const char *directory, journal_cursor *cursor, journal_visitor *visit,
                           void *context, gstage_error *error) {
    file_path path = recording_file_path(directory, cursor->log, 0);
    int fd = file_open_to_read(path.text);
    if (fd < 0)
        return fail_open("journal", path.text, error);
    struct flock lock = {.l_type = F_RDLCK};
    cursor->is_locked = !fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
    struct stat facts = {0};
    gstage_status status = fstat(fd, &facts) ? fail_open("journal", path.text, error) : GSTAGE_OK;
    uint64_t end = (uint64_t)facts.st_size;
    if (end > cursor->offset)
        status = read_entries(&(reading){path.text, cursor, visit, context}, fd, end, error);
    cursor->tail_bytes = end > cursor->offset ? end - cursor->offset : 0;
    close(fd);
    return status;
}
