/* The format of recordings: what is committed comes back, whatever happens around it. */
#include "common/recording/blobs.h"
#include "common/recording/file.h"
#include "common/recording/journal.h"
#include "common/recording/run_recorder.h"
#include "tests/support/scratch.h"
#include "tests/support/unit.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static unsigned seed = 1;

static size_t below(size_t limit) {
    return (size_t)rand_r(&seed) % limit;
}

static appender *open_log(uint64_t log, uint64_t file_bytes) {
    appender *a = NULL;
    assert_ok(appender_open(&(appender_setup){directory, "node", file_bytes, log}, &a, &error));
    return a;
}

static void add_step(appender *a, uint64_t number, blob_ref parts) {
    appender_add_entry(a, &(journal_entry){.kind = JOURNAL_STEP,
                                           .serial = 1,
                                           .step = {.number = number, .ranks = 1, .parts = parts}});
}

typedef VECTOR(recorded_step) step_list;

static gstage_status collect(void *steps, const journal_entry *entry,
                             gstage_error *error __attribute__((unused))) {
    assert_true(entry->kind != JOURNAL_STEP || VECTOR_PUSH((step_list *)steps, entry->step));
    return GSTAGE_OK;
}

static journal_cursor read_steps(uint64_t log, step_list *steps) {
    journal_cursor cursor = {.log = log};
    steps->count = 0;
    assert_ok(journal_read(directory, &cursor, collect, steps, &error));
    return cursor;
}

/* Reads the blob that each step has in the place of a list. Returns the number of steps. */
static size_t check_blobs(uint64_t log) {
    step_list steps = {0};
    buffer bytes = {0};
    blob_reader *b = blob_reader_create(directory, false);
    assert_int_equal(read_steps(log, &steps).damaged_bytes, 0);
    VECTOR_EACH (each, &steps)
        assert_ok(blob_read(b, log, each->parts, &bytes, &error));
    blob_reader_destroy(b);
    free(bytes.items);
    free(steps.items);
    return steps.count;
}

static uint64_t measure_data(void) {
    recording_files files = {0};
    uint64_t bytes = 0;
    struct stat facts;
    assert_ok(recording_list_files(directory, &files, &error));
    VECTOR_EACH (each, &files) {
        assert_false(stat(recording_file_path(directory, each->log, each->file).text, &facts));
        assert_int_equal(facts.st_mode & 0777, 0600);
        bytes += each->file ? (uint64_t)facts.st_size : 0;
    }
    free(files.items);
    return bytes;
}

static char noise[9 * MIB];

static blob_ref add_noise(appender *a, size_t most) {
    size_t size = 1 + below(most);
    return appender_add_blob(a, noise + below(sizeof noise - size + 1), size, NULL);
}

/* A limit on the size of files stands in for a full disk. */
TEST(commits_that_fail_leave_the_others_whole) {
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    appender *a = open_log(0, 300 * KIB);
    size_t kept = 0;
    size_t failed = 0;
    for (int round = 0; round < 60; round++) {
        if (round % 3 == 1)
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){below(100) * 4 * KIB, usual.rlim_max});
        size_t count = 1 + below(5);
        for (size_t i = 0; i < count; i++)
            add_step(a, kept + i, add_noise(a, round == 30 ? sizeof noise : 100 * KIB));
        gstage_status status = appender_commit(a, NULL);
        setrlimit(RLIMIT_FSIZE, &usual);
        assert_true(status == GSTAGE_OK || status == GSTAGE_TOO_LARGE);
        kept += status ? 0 : count;
        failed += status != GSTAGE_OK;
        assert_int_equal(appender_describe(a).data_bytes, measure_data());
    }
    uint64_t log = appender_describe(a).log;
    add_step(a, kept, add_noise(a, MIB));
    appender_close(a, false);
    assert_true(failed >= 3);
    assert_int_equal(check_blobs(log), kept);
}

TEST(a_commit_into_a_vanished_directory_fails) {
    appender *a = open_log(0, GIB);
    add_step(a, 0, add_noise(a, 100));
    assert_ok(appender_commit(a, &error));
    assert_false(remove_directory(NULL));
    add_step(a, 1, add_noise(a, 100));
    assert_status(GSTAGE_SYSTEM_ERROR, appender_commit(a, &error));
    appender_close(a, false);
}

TEST(a_log_is_taken_over_and_gives_its_room_back) {
    appender *a = open_log(0, 1);
    uint64_t log = appender_describe(a).log;
    blob_ref blobs[] = {add_noise(a, MIB), add_noise(a, MIB)};
    add_step(a, 0, blobs[0]);
    add_step(a, 1, blobs[1]);
    assert_ok(appender_commit(a, &error));
    step_list steps = {0};
    assert_true(read_steps(log, &steps).is_locked);
    assert_status(GSTAGE_REFUSED, appender_open(&(appender_setup){directory, "", 1, log},
                                                &(appender *){0}, &error));
    appender_close(a, false);
    assert_false(read_steps(log, &steps).is_locked);
    a = open_log(log, 1);
    add_step(a, 1, blobs[1]);
    add_step(a, 2, add_noise(a, MIB));
    assert_int_equal(check_blobs(log), 2);
    assert_ok(appender_commit(a, &error));
    appender_remove_file(a, blob_file(blobs[0]));
    assert_int_equal(appender_describe(a).data_bytes, measure_data());
    assert_int_equal(check_blobs(log), 2);
    assert_true(read_steps(log, &steps).is_locked && steps.items[1].number == 2);
    appender_close(a, true);
    assert_false(rmdir(directory));
    free(steps.items);
}

TEST(a_flipped_bit_or_a_cut_costs_only_the_entries_that_it_touches) {
    enum { STEPS = 150000, HEADING = 200 }; /* more than a window of the journal */
    appender *a = open_log(0, GIB);
    uint64_t log = appender_describe(a).log;
    for (uint64_t i = 0; i < STEPS; i++)
        add_step(a, i, (blob_ref){0});
    assert_ok(appender_commit(a, &error));
    uint64_t size = appender_describe(a).journal_bytes;
    int fd = open(recording_file_path(directory, log, 0).text, O_RDWR);
    step_list steps = {0};
    assert_int_equal(read_steps(log, &steps).offset, size);
    assert_int_equal(steps.count, STEPS);
    size_t flips = 0;
    for (uint64_t at = HEADING; at < size - HEADING; at += 100 + below(2000), flips++) {
        char byte;
        assert_int_equal(file_read(fd, &byte, 1, at), 1);
        byte = (char)(byte ^ 1 << below(8));
        assert_true(file_write(fd, &byte, 1, at));
    }
    assert_false(ftruncate(fd, (off_t)size - 1));
    journal_cursor cursor = read_steps(log, &steps);
    assert_true(cursor.damaged_bytes && cursor.tail_bytes);
    assert_int_equal(steps.count, STEPS - flips - 1);
    close(fd);
    appender_close(a, false);
    free(steps.items);
}

/* Each step's lists must give exactly the versions of a plain table, and stay short. */
TEST(each_step_has_the_versions_that_apply_to_it) {
    enum { KEYS = 200, STEPS = 400 };
    static blob_ref expected[STEPS][KEYS];
    appender *a = open_log(0, GIB);
    uint64_t log = appender_describe(a).log;
    run_recorder *r = run_recorder_create(a, 1);
    run_recorder_describe(
        r, &(recorded_run){.stream = "s", .size = 1, .ranks = {(char[sizeof(uint32_t)]){0}, 4}});
    for (uint64_t step = 0; step < STEPS; step++) {
        listed_part parts[KEYS];
        size_t count = 0;
        memcpy(expected[step], expected[step ? step - 1 : 0], sizeof *expected);
        for (size_t key = KEYS; key-- > 0;) {
            if (key > 2 && below(step ? 300 : 2))
                continue;
            expected[step][key] = (blob_ref){step + 1, key + 1, 0};
            parts[count++] = (listed_part){0, key, expected[step][key]};
        }
        run_recorder_add_step(r, step, 1, parts, count);
    }
    assert_ok(appender_commit(a, &error));
    assert_true(appender_describe(a).data_bytes < sizeof(listed_part) * STEPS * KEYS / 6);
    step_list steps = {0};
    part_rows rows = {0};
    blob_reader *b = blob_reader_create(directory, true);
    read_steps(log, &steps);
    assert_int_equal(steps.count, STEPS);
    VECTOR_EACH (step, &steps) {
        blob_ref found[KEYS] = {{0}};
        assert_ok(blob_read_step(b, log, step, &rows, &error));
        VECTOR_EACH (row, &rows)
            found[row->key] = row->part;
        assert_memory_equal(found, expected[step->number], sizeof found);
    }
    blob_reader_destroy(b);
    run_recorder_destroy(r);
    appender_close(a, true);
    free(rows.items);
    free(steps.items);
}

int main(void) {
    for (size_t i = 0; i < sizeof noise; i++)
        noise[i] = (char)below(256);
    const struct CMUnitTest tests[] = {
        IN_DIRECTORY(commits_that_fail_leave_the_others_whole),
        IN_DIRECTORY(a_commit_into_a_vanished_directory_fails),
        IN_DIRECTORY(a_log_is_taken_over_and_gives_its_room_back),
        IN_DIRECTORY(a_flipped_bit_or_a_cut_costs_only_the_entries_that_it_touches),
        IN_DIRECTORY(each_step_has_the_versions_that_apply_to_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
