/* A directory for the recording of one test. */
#ifndef TESTS_SCRATCH_H
#define TESTS_SCRATCH_H

#include "common/recording/journal.h"

#include <errno.h>
#include <unistd.h>

static char directory[PATH_MAX];

/* These two return 0 on success, as cmocka's fixtures do. */
static inline int make_directory(void **state __attribute__((unused))) {
    const char *parent = getenv("TMPDIR");
    snprintf(directory, sizeof directory, "%s/gstage-test-XXXXXX", parent ? parent : "/tmp");
    return !mkdtemp(directory);
}

static inline void empty_directory(void) {
    recording_files files = {0};
    recording_list_files(directory, &files, NULL);
    VECTOR_EACH (each, &files)
        unlink(recording_file_path(directory, each->log, each->file).text);
    free(files.items);
}

static inline int remove_directory(void **state __attribute__((unused))) {
    empty_directory();
    return rmdir(directory) && errno != ENOENT;
}

#define IN_DIRECTORY(test) cmocka_unit_test_setup_teardown(test, make_directory, remove_directory)

#endif
