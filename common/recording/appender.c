#include "common/recording/appender.h"

#include "common/codec/chunk.h"
#include "common/error.h"
#include "common/recording/file.h"
#include "common/recording/journal.h"
#include "common/recording/staging.h"

#include <assert.h>
#include <sys/random.h>
#include <sys/stat.h>

#define MOST_FILE_BYTES (((uint64_t)1 << RECORDING_OFFSET_BITS) - 2 * RECORDING_MAX_BLOB)
#define MOST_FILES ((uint64_t)1 << (64 - RECORDING_OFFSET_BITS))

/* How far the data files have got. */
typedef struct data_end {
    uint64_t file, offset; /* that file does not exist yet if the offset is 0 */
    uint64_t earlier_bytes;
} data_end;

struct appender {
    char *directory;
    uint64_t log, file_bytes;
    journal_entry heading; /* the first entry of each file */
    staging *staging;
    int data_fd, journal_fd; /* or -1 */
    data_end added, committed;
    uint64_t journal_bytes;
    buffer entries; /* that wait for the commit */
    buffer scratch;
    bool restarts_journal;
    bool has_new_name; /* the directory has to be put on the disk too */
    gstage_error failure;
};

void appender_fail(appender *a, const gstage_error *cause) {
    if (!a->failure.status)
        a->failure = *cause;
}

static void fail_for_memory(appender *a) {
    if (!a->failure.status)
        (void)FAIL_MEMORY(&a->failure);
}

static file_path path_of(const appender *a, uint64_t file) {
    return recording_file_path(a->directory, a->log, file);
}

/* Notes errno as the failure of a file, unless the call has succeeded. Returns whether it has. */
static bool check(appender *a, bool has_succeeded, uint64_t file) {
    int cause = errno;
    bool is_full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
    if (!has_succeeded && !a->failure.status)
        error_format(&a->failure, is_full ? GSTAGE_TOO_LARGE : GSTAGE_SYSTEM_ERROR, cause,
                     "cannot write %s", text_quote(path_of(a, file).text).text);
    return has_succeeded;
}

/* Writing to a file that has been deleted or moved succeeds, but leaves nothing under its path.
 * False with errno. */
static bool sync_file(int fd, const char *path) {
    struct stat written;
    struct stat named;
    if (fdatasync(fd) || fstat(fd, &written) || stat(path, &named))
        return false;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    errno = ENOENT;
    return written.st_ino == named.st_ino;
}

static void sync_directory(appender *a) {
    if (!a->has_new_name || a->failure.status)
        return;
    int fd = open(a->directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    a->has_new_name = !check(a, fd >= 0 && (!fsync(fd) || errno == EINVAL), 0);
    if (fd >= 0)
        close(fd);
}

static void stamp(appender *a, journal_entry *entry, buffer *out) {
    entry->version = RECORDING_VERSION;
    entry->time_ms = recording_time_ms();
    if (!journal_entry_write(entry, out) && !a->failure.status)
        (void)FAIL(&a->failure, GSTAGE_SYSTEM_ERROR,
                   "an entry of kind %u is malformed or too large, or memory has run out",
                   entry->kind);
}

void appender_add_entry(appender *a, journal_entry *entry) {
    stamp(a, entry, &a->entries);
}

void appender_restart_journal(appender *a) {
    a->entries.count = 0;
    a->restarts_journal = true;
    appender_add_entry(a, &a->heading);
}

static void sync_data(appender *a) {
    if (a->data_fd < 0 ||
        (a->added.file == a->committed.file && staging_offset(a->staging) == a->committed.offset))
        return;
    errno = staging_flush(a->staging);
    a->added.offset = staging_offset(a->staging);
    if (check(a, !errno, a->added.file))
        check(a, sync_file(a->data_fd, path_of(a, a->added.file).text), a->added.file);
}

static void leave_data_file(appender *a) {
    if (a->data_fd >= 0)
        close(a->data_fd);
    a->data_fd = -1;
    if (a->added.offset)
        a->added = (data_end){a->added.file + 1, 0, a->added.earlier_bytes + a->added.offset};
}

static void begin_data_file(appender *a) {
    errno = EFBIG;
    if (a->added.file < MOST_FILES)
        a->data_fd =
            open(path_of(a, a->added.file).text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (!check(a, a->data_fd >= 0, a->added.file))
        return;
    fcntl(a->data_fd, F_SETFL, O_DIRECT); /* Where this fails, sync_file drops the cached pages. */
    a->has_new_name = true;
    staging_aim(a->staging, a->data_fd, 0);
    buffer heading = {0};
    stamp(a, &a->heading, &heading);
    staging_add(a->staging, heading.items, heading.count);
    free(heading.items);
}

blob_ref appender_add_blob(appender *a, const void *data, size_t size, const uint64_t *checksum) {
    errno = EFBIG;
    if (!size || !check(a, size <= RECORDING_MAX_BLOB, a->added.file))
        return (blob_ref){0};
    if (a->added.offset >= a->file_bytes && !a->failure.status) {
        sync_data(a);
        leave_data_file(a);
    }
    if (a->data_fd < 0 && !a->failure.status)
        begin_data_file(a);
    if (a->failure.status)
        return (blob_ref){0};
    blob_ref blob = {a->added.file << RECORDING_OFFSET_BITS | staging_offset(a->staging), size,
                     checksum ? *checksum : chunk_checksum(data, size)};
    staging_add(a->staging, data, size);
    a->added.offset = staging_offset(a->staging);
    return blob;
}

blob_ref appender_add_part(appender *a, span records, const blob_ref *tiles, size_t tile_count) {
    a->scratch.count = 0;
    wire out = wire_writer(&a->scratch);
    wire_recorded_part(
        &out, &(recorded_part){records, {(const char *)tiles, tile_count * sizeof *tiles}});
    if (out.failed)
        fail_for_memory(a);
    return appender_add_blob(a, a->scratch.items, a->scratch.count, NULL);
}

/* The lock shows followers that the daemon lives. A file system without locks is no failure. */
static bool lock_journal(int fd) {
    return !fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) ||
           (errno != EAGAIN && errno != EACCES);
}

static file_path draft_path(const appender *a) {
    file_path draft = path_of(a, 0);
    stpcpy(strchr(draft.text, '\0'), ".new");
    return draft;
}

/* The journal gets its name only once it is whole and locked. */
static void replace_journal(appender *a) {
    file_path draft = draft_path(a);
    int fd = open(draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (check(a,
              fd >= 0 && lock_journal(fd) &&
                  file_write(fd, a->entries.items, a->entries.count, 0) &&
                  sync_file(fd, draft.text) && !rename(draft.text, path_of(a, 0).text),
              0)) {
        int old = a->journal_fd;
        a->journal_fd = fd;
        a->journal_bytes = a->entries.count;
        a->has_new_name = true;
        a->committed = a->added; /* The journal refers to them, whatever happens next. */
        fd = old;
    } else {
        unlink(draft.text);
    }
    if (fd >= 0)
        close(fd);
    sync_directory(a);
}

static void extend_journal(appender *a) {
    if (check(a,
              file_write(a->journal_fd, a->entries.items, a->entries.count, a->journal_bytes) &&
                  sync_file(a->journal_fd, path_of(a, 0).text),
              0))
        a->journal_bytes += a->entries.count;
    else
        check(a, !ftruncate(a->journal_fd, (off_t)a->journal_bytes), 0);
}

/* Gives back the room of the blobs that were not committed. Later ones go into a new file. */
static void roll_back(appender *a) {
    if (a->data_fd >= 0)
        staging_flush(a->staging);
    for (uint64_t file = a->committed.file + (a->committed.offset > 0); file <= a->added.file;
         file++)
        unlink(path_of(a, file).text);
    if (a->committed.offset)
        check(a, !truncate(path_of(a, a->committed.file).text, (off_t)a->committed.offset),
              a->committed.file);
    a->added = a->committed;
    appender_end_file(a);
}

gstage_status appender_commit(appender *a, gstage_error *error) {
    if (!a->failure.status)
        sync_data(a);
    sync_directory(a);
    if (!a->failure.status && a->restarts_journal)
        replace_journal(a);
    else if (!a->failure.status && a->entries.count)
        extend_journal(a);
    a->entries.count = 0;
    a->restarts_journal = false;
    gstage_status status = a->failure.status;
    if (!status) {
        a->committed = a->added;
        return GSTAGE_OK;
    }
    roll_back(a);
    a->failure.status = GSTAGE_OK;
    return FAIL(error, status, "%s", a->failure.text);
}

void appender_end_file(appender *a) {
    assert(!memcmp(&a->added, &a->committed, sizeof a->added));
    leave_data_file(a);
    a->committed = a->added;
}

static uint64_t measure_file(const appender *a, uint64_t file) {
    struct stat facts;
    return stat(path_of(a, file).text, &facts) ? 0 : (uint64_t)facts.st_size;
}

void appender_remove_file(appender *a, uint64_t file) {
    assert(file && file < a->added.file);
    if (file == a->committed.file) /* It has been filled up since the last commit. */
        a->committed = (data_end){file + 1, 0, a->committed.earlier_bytes + measure_file(a, file)};
    uint64_t size = min_u64(measure_file(a, file), a->committed.earlier_bytes);
    if (unlink(path_of(a, file).text))
        return;
    a->added.earlier_bytes -= size;
    a->committed.earlier_bytes -= size;
}

appender_facts appender_describe(const appender *a) {
    return (appender_facts){a->log, a->added.file, a->added.earlier_bytes + a->added.offset,
                            a->journal_bytes + a->entries.count};
}

static gstage_status take_over(appender *a, gstage_error *error) {
    file_path path = path_of(a, 0);
    if ((a->journal_fd = open(path.text, O_WRONLY | O_CLOEXEC)) < 0)
        return FAIL_ERRNO(error, "cannot open %s", text_quote(path.text).text);
    if (!lock_journal(a->journal_fd))
        return FAIL(error, GSTAGE_REFUSED, "another daemon is writing %s",
                    text_quote(path.text).text);
    a->journal_bytes = measure_file(a, 0);
    recording_files files = {0};
    gstage_status status = recording_list_files(a->directory, &files, error);
    VECTOR_EACH (each, &files)
        if (each->log == a->log && each->file)
            a->added =
                (data_end){each->file + 1, 0, a->added.earlier_bytes + measure_file(a, each->file)};
    free(files.items);
    a->committed = a->added;
    return status;
}

static void appender_destroy(appender *a) {
    staging_destroy(a->staging);
    if (a->data_fd >= 0)
        close(a->data_fd);
    if (a->journal_fd >= 0)
        close(a->journal_fd);
    free(a->entries.items);
    free(a->scratch.items);
    free(a->directory);
    free(a);
}

static gstage_status set_up(appender *a, const appender_setup *setup, gstage_error *error) {
    if (!(a->directory = strdup(setup->directory)))
        return FAIL_MEMORY(error);
    TRY(staging_create(&a->staging, error));
    if (text_is_utf8(setup->node, strlen(setup->node)))
        snprintf(a->heading.log.node, sizeof a->heading.log.node, "%s", setup->node);
    recording_find_boot(&a->heading.log);
    appender_restart_journal(a);
    if (a->log)
        return take_over(a, error);
    while (!a->log)
        if (getrandom(&a->log, sizeof a->log, 0) < 0)
            return FAIL_ERRNO(error, "cannot get random numbers");
    return appender_commit(a, error);
}

gstage_status appender_open(const appender_setup *setup, appender **result, gstage_error *error) {
    appender *a = malloc(sizeof *a);
    if (!a)
        return FAIL_MEMORY(error);
    *a = (appender){.log = setup->log,
                    .file_bytes = max_u64(1, min_u64(setup->file_bytes, MOST_FILE_BYTES)),
                    .heading.kind = JOURNAL_LOG,
                    .data_fd = -1,
                    .journal_fd = -1,
                    .added.file = 1,
                    .committed.file = 1};
    gstage_status status = set_up(a, setup, error);
    if (status)
        appender_destroy(a);
    else
        *result = a;
    return status;
}

void appender_close(appender *a, bool deletes) {
    if (!a)
        return;
    roll_back(a);
    a->entries.count = 0;
    a->restarts_journal = false;
    a->failure.status = GSTAGE_OK;
    recording_files files = {0};
    if (deletes) {
        recording_list_files(a->directory, &files, NULL);
    } else {
        appender_add_entry(a, &(journal_entry){.kind = JOURNAL_STOP});
        appender_commit(a, NULL);
    }
    VECTOR_EACH (each, &files)
        if (each->log == a->log)
            unlink(path_of(a, each->file).text);
    free(files.items);
    appender_destroy(a);
}
