#include "daemon/disk/files.h"

#include "common/os/beacon.h"
#include "common/recording/file.h"
#include "common/recording/journal.h"

#include <libgen.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

enum { BLOCK_BYTES = 4096 };

/* Where holes cannot be punched, room comes back only a file at a time. */
enum { SPILL_FILES = 16 };
#define RECORDING_FILE_BYTES (16 * GIB)

/* Several users may have been told the same directory. */
char *files_name_spill_directory(const char *directory) {
    char *name;
    must(asprintf(&name, "%s/spill-%u", directory, (unsigned)geteuid()) >= 0);
    return name;
}

static gstage_status fail_directory(const char *directory, gstage_error *error) {
    return FAIL_ERRNO(error, "disk.directory: cannot write in %s", text_quote(directory).text);
}

gstage_status files_check_directory(const char *directory, gstage_error *error) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", directory);
    const char *nearest = path;
    struct stat facts;
    int failed;
    while ((failed = stat(nearest, &facts)) && errno == ENOENT)
        nearest = dirname(path);
    errno = failed ? errno : ENOTDIR;
    if (failed || !S_ISDIR(facts.st_mode) || access(nearest, W_OK | X_OK))
        return fail_directory(directory, error);
    return GSTAGE_OK;
}

/* A power cut must not take a new directory away from the steps in it. */
static bool make_one_directory(char *path) {
    if (mkdir(path, 0700))
        return errno == EEXIST;
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s", path);
    int fd = open(dirname(parent), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
    return true;
}

gstage_status files_make_directory(const disk_context *d, log_kind kind, gstage_error *error) {
    const char *directory = d->logs[kind].directory;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/", directory);
    for (char *end = path; (end = strchr(end + 1, '/')); *end = '/') {
        *end = '\0';
        if (access(path, F_OK) && !make_one_directory(path))
            return fail_directory(directory, error);
    }
    struct stat facts;
    if (lstat(directory, &facts) || access(path, W_OK | X_OK))
        return fail_directory(directory, error);
    if (kind == LOG_SPILL && (!S_ISDIR(facts.st_mode) || facts.st_uid != geteuid()))
        return FAIL(error, GSTAGE_REFUSED, "disk.directory: %s is not a directory of this user",
                    text_quote(directory).text);
    return GSTAGE_OK;
}

gstage_status files_open_log(disk_context *d, log_kind kind, uint64_t id, gstage_error *error) {
    open_log *log = &d->logs[kind];
    if (log->appender)
        return GSTAGE_OK;
    TRY(files_make_directory(d, kind, error));
    uint64_t file_bytes = kind == LOG_SPILL ? d->limit / SPILL_FILES : RECORDING_FILE_BYTES;
    TRY(appender_open(&(appender_setup){log->directory, d->node, file_bytes, id}, &log->appender,
                      error));
    log->beacon = beacon_open(appender_describe(log->appender).log);
    return GSTAGE_OK;
}

void files_close_log(disk_context *d, log_kind kind, bool deletes) {
    VECTOR_EACH (each, &d->layout.cohorts) {
        if ((*each)->is_recorded != (kind == LOG_RECORDING))
            continue;
        run_recorder_destroy((*each)->recorder);
        (*each)->recorder = NULL;
    }
    if (!d->logs[kind].appender)
        return;
    appender_close(d->logs[kind].appender, deletes);
    beacon_close(d->logs[kind].beacon);
    d->logs[kind].appender = NULL;
}

bool files_log_has_vanished(const disk_context *d, log_kind kind) {
    const open_log *log = &d->logs[kind];
    if (!log->appender)
        return false;
    file_path path = recording_file_path(log->directory, appender_describe(log->appender).log, 0);
    return access(path.text, F_OK) && (errno == ENOENT || errno == ENOTDIR || errno == ESTALE);
}

file_path files_name_taken(const char *directory, uint64_t log, uint64_t taker) {
    file_path path = recording_file_path(directory, log, 0);
    snprintf(strchr(path.text, '\0'), 24, ".%016" PRIx64, taker);
    return path;
}

bool files_measure(const char *directory, spill_file *file) {
    struct stat facts;
    if (stat(recording_file_path(directory, file->log, file->number).text, &facts))
        return false;
    file->size = (uint64_t)facts.st_size;
    file->punched = file->size - min_u64(file->size, (uint64_t)facts.st_blocks * 512);
    return true;
}

static int open_file_of(const char *directory, stretch bytes, int flags) {
    uint64_t number = blob_file((blob_ref){.address = bytes.address});
    return open(recording_file_path(directory, bytes.log, number).text,
                flags | O_CLOEXEC | O_NONBLOCK);
}

void files_punch(const char *directory, stretch bytes) {
    uint64_t offset = blob_offset((blob_ref){.address = bytes.address});
    uint64_t first = round_up(offset, BLOCK_BYTES);
    uint64_t end = (offset + bytes.size) / BLOCK_BYTES * BLOCK_BYTES;
    int fd = first < end ? open_file_of(directory, bytes, O_WRONLY) : -1;
    if (fd < 0)
        return;
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)first, (off_t)(end - first));
    close(fd);
}

void files_uncache(const char *directory, stretch bytes) {
    uint64_t offset = blob_offset((blob_ref){.address = bytes.address});
    uint64_t first = offset / (2 * MIB) * (2 * MIB); /* The cache may have pages that large. */
    int fd = open_file_of(directory, bytes, O_RDONLY);
    if (fd < 0)
        return;
    posix_fadvise(fd, (off_t)first, (off_t)(round_up(offset + bytes.size, 2 * MIB) - first),
                  POSIX_FADV_DONTNEED);
    close(fd);
}

/* Each file of a log begins with the entry that names its node. */
static bool is_of_node(const char *directory, recording_file file, const char *node) {
    char head[1024];
    int fd = file_open_to_read(recording_file_path(directory, file.log, file.file).text);
    if (fd < 0)
        return false;
    ssize_t got = file_read(fd, head, sizeof head, 0);
    close(fd);
    size_t size = 0;
    journal_entry entry;
    return got > 0 && !journal_entry_find((span){head, (size_t)got}, &size) && size &&
           journal_entry_read((span){head, size}, &entry) && entry.version <= RECORDING_VERSION &&
           entry.kind == JOURNAL_LOG && !strcmp(entry.log.node, node);
}

uint64_t files_measure_recordings(const disk_context *d) {
    const open_log *own = &d->logs[LOG_RECORDING];
    uint64_t open = own->appender ? appender_describe(own->appender).log : 0;
    recording_files files = {0};
    recording_list_files(own->directory, &files, NULL);
    uint64_t bytes = 0;
    bool counts = false;
    VECTOR_EACH (each, &files) {
        if (each == files.items || each[-1].log != each->log)
            counts = each->log != open && is_of_node(own->directory, *each, d->node);
        spill_file file = {.log = each->log, .number = each->file};
        bytes += counts && files_measure(own->directory, &file) ? file.size : 0;
    }
    free(files.items);
    return bytes;
}

uint64_t files_measure_room(const char *directory) {
    struct statvfs facts;
    /* Some file systems do not say. Then only their errors show that they are full. */
    if (statvfs(directory, &facts) || !facts.f_blocks)
        return (uint64_t)1 << 50;
    return (uint64_t)facts.f_bavail * facts.f_frsize;
}
