/* The reader of recordings, against a model of what random jobs have recorded. */
#include "common/recording/file.h"
#include "tests/support/forge.h"
#include "tests/support/scratch.h"
#include "tests/support/unit.h"

#include <gstage/reader.h>
#include <sys/stat.h>

enum { MOST_RUNS = 3, MOST_NODES = 3, MOST_RANKS = 12, MOST_STEPS = 14 };

static unsigned seed = 1;
static int rounds = 80;

static uint32_t below(uint64_t limit) {
    return (uint32_t)((uint64_t)rand_r(&seed) % limit);
}

typedef struct model_run {
    uint64_t salt, steps;
    uint32_t size;
    bool is_whole[MOST_STEPS];
    unsigned because[MOST_STEPS];
    bool is_cut_short;
} model_run;

static void record_steps(forge *f, model_run *run, uint64_t first, uint64_t end) {
    for (uint64_t step = first; step < end; step++) {
        bool is_refused = !below(12);
        if (is_refused)
            forge_gap(f, step, GSTAGE_MISSED_REFUSED);
        else
            forge_step(f, step);
        run->is_whole[step] &= !is_refused;
        run->because[step] |= is_refused ? GSTAGE_MISSED_REFUSED : 0;
    }
}

/* Each job has new daemons, so all runs have one key. The last node's daemon may die, and its ranks
 * may go on with another. */
static model_run record_job(uint64_t salt) {
    uint32_t nodes = 1 + below(MOST_NODES);
    model_run run = {
        salt, 1 + below(MOST_STEPS), nodes * (1 + below(MOST_RANKS / MOST_NODES)), {0}, {0}, false};
    memset(run.is_whole, true, run.steps);
    forge daemons[MOST_NODES];
    usleep(2000);
    for (uint32_t node = 0; node < nodes; node++)
        forge_begin(&daemons[node], directory, salt, run.size, node, nodes, false);
    uint64_t dies_at = below(3) ? run.steps : below(run.steps);
    for (uint32_t node = 0; node < nodes; node++) {
        uint64_t end = node + 1 == nodes ? dies_at : run.steps;
        record_steps(&daemons[node], &run, 0, end);
        forge_end(&daemons[node], end < run.steps ? RECORDED_OPEN : RECORDED_CLOSED, end);
    }
    uint64_t resumes_at = below(2) ? run.steps : dies_at + below(run.steps - dies_at + 1);
    memset(run.is_whole + dies_at, false, resumes_at - dies_at);
    if (resumes_at < run.steps) {
        usleep(2000);
        forge_begin(daemons, directory, salt, run.size, nodes - 1, nodes, true);
        record_steps(daemons, &run, resumes_at, run.steps);
        forge_end(daemons, RECORDED_CLOSED, run.steps);
    } else if (dies_at < run.steps) {
        run.is_cut_short = true;
        run.steps = nodes == 1 ? dies_at : run.steps;
    }
    return run;
}

static gstage_status check_array(gstage_reader *r, const model_run *run, const char *name,
                                 uint64_t step) {
    int64_t values[2 * MOST_RANKS];
    gstage_array array = {values, GSTAGE_INT64, 1, {2 * (uint64_t)run->size}, .strides = NULL};
    gstage_status status = gstage_read(r, name, NULL, &array, NULL);
    for (uint64_t i = 0; i < array.count[0] && !status; i++)
        assert_int_equal(values[i], forge_value(run->salt, step, i));
    return status;
}

static gstage_status check_step(gstage_reader *r, const model_run *run, const gstage_step *step) {
    uint64_t n = step->number;
    gstage_attribute attribute;
    assert_true(n < MOST_STEPS && run->is_whole[n]);
    assert_int_equal(step->writers, run->size);
    assert_int_equal(step->attribute_count, 1 + (n >= 4));
    assert_ok(gstage_find_attribute(r, NULL, "version", &attribute, &error));
    assert_int_equal(*(const int64_t *)attribute.values,
                     forge_value(run->salt, n - n % FORGE_ATTRIBUTE_PERIOD, 0));
    gstage_status status = check_array(r, run, "u", n);
    return status ? status : check_array(r, run, "grid", n - n % FORGE_STATIC_PERIOD);
}

static void seek_at_random(gstage_reader *r, const model_run *run) {
    uint64_t number = below(MOST_STEPS);
    gstage_status end = run->is_cut_short ? GSTAGE_WRITER_LOST : GSTAGE_END_OF_STREAM;
    gstage_status absent = number < run->steps ? GSTAGE_STEP_GONE : end;
    gstage_step step;
    assert_status(run->is_whole[number] ? GSTAGE_OK : absent,
                  gstage_seek_step(r, number, &step, &error));
    if (run->is_whole[number])
        assert_int_equal(check_step(r, run, &step), GSTAGE_OK);
}

static void read_run(gstage_reader *r, const model_run *run, uint64_t every) {
    gstage_step step;
    uint64_t missed = 0;
    unsigned because = 0;
    for (uint64_t number = 0; number < run->steps; number += every) {
        if (!run->is_whole[number]) {
            missed++;
            because |= run->because[number];
            continue;
        }
        assert_ok(gstage_next_step(r, &step, &error));
        assert_true(step.number == number && step.missed == missed && step.ended);
        assert_true((step.missed_because & because) == because && !step.missed_because == !missed);
        assert_int_equal(check_step(r, run, &step), GSTAGE_OK);
        while (below(2))
            seek_at_random(r, run);
        missed = because = 0;
    }
    assert_status(run->is_cut_short ? GSTAGE_WRITER_LOST : GSTAGE_END_OF_STREAM,
                  gstage_next_step(r, &step, &error));
    assert_true(step.number == run->steps && step.missed == missed);
    seek_at_random(r, run);
}

TEST(every_whole_step_of_every_run_comes_and_the_others_are_told) {
    for (int round = 0; round < rounds; round++, empty_directory()) {
        model_run runs[MOST_RUNS];
        uint32_t count = 1 + below(MOST_RUNS);
        for (uint32_t i = 0; i < count; i++)
            runs[i] = record_job(i + 1);
        gstage_reader *r;
        gstage_reader_options options = {.every = 1 + below(5) / 3 * below(4), .timeout = 1};
        assert_ok(gstage_recording_open(directory, "s", 0, &options, &r, &error));
        for (uint32_t i = 0; i < count; i++)
            read_run(r, &runs[i], options.every);
        assert_status(GSTAGE_NOT_FOUND, gstage_next_step(r, NULL, &error));
        gstage_reader_close(r);
    }
}

static void damage_a_file(void) {
    recording_files files = {0};
    assert_ok(recording_list_files(directory, &files, &error));
    recording_file chosen = files.items[below(files.count)];
    free(files.items);
    int fd = open(recording_file_path(directory, chosen.log, chosen.file).text, O_RDWR);
    struct stat facts;
    assert_false(fstat(fd, &facts));
    uint64_t at = below((uint64_t)facts.st_size);
    char byte;
    assert_int_equal(file_read(fd, &byte, 1, at), 1);
    byte = (char)(byte ^ 1 << below(8));
    assert_true(below(5) ? file_write(fd, &byte, 1, at) : !ftruncate(fd, (off_t)at));
    close(fd);
}

/* Whatever the reader cannot give, it says so, and so does the verifier. */
TEST(damage_never_gives_a_wrong_value_or_a_silent_loss) {
    size_t harmed = 0;
    for (int round = 0; round < rounds; round++, empty_directory()) {
        model_run run = record_job(1);
        damage_a_file();
        gstage_reader *r = NULL;
        gstage_status status = gstage_recording_open(
            directory, "s", 0, &(gstage_reader_options){.timeout = 1e-3}, &r, NULL);
        bool is_told = status;
        size_t sound = 0;
        for (int calls = 0; r && (!status || status == GSTAGE_CORRUPT); calls++) {
            gstage_step step = {0};
            assert_true(calls < 2 * MOST_STEPS);
            if (!(status = gstage_next_step(r, &step, NULL)))
                sound += !(status = check_step(r, &run, &step));
            is_told |= (status && status != GSTAGE_END_OF_STREAM) ||
                       step.missed_because & GSTAGE_MISSED_DAEMON_LOST;
        }
        gstage_reader_close(r);
        for (uint64_t i = 0; i < run.steps; i++)
            sound -= run.is_whole[i];
        char *report = NULL;
        status = gstage_recording_verify(directory, &report, NULL);
        if (sound && !(is_told && status == GSTAGE_CORRUPT))
            fail_msg("round %d has lost steps in silence:\n%s", round, report);
        harmed += sound != 0;
        free(report);
    }
    assert_true(harmed > (size_t)rounds / 4);
}

static void record_node(uint64_t salt, uint32_t node, recorded_state state) {
    forge f;
    usleep(2000);
    forge_begin(&f, directory, salt, 2, node, 2, false);
    forge_step(&f, 0);
    forge_end(&f, state, 1);
}

TEST(the_nodes_of_two_jobs_are_never_mixed) {
    gstage_reader *r;
    gstage_step step;
    record_node(1, 0, RECORDED_LOST);
    usleep(1100000);
    record_node(2, 1, RECORDED_CLOSED);
    record_node(2, 0, RECORDED_CLOSED);
    assert_ok(gstage_recording_open(directory, "s", 0, NULL, &r, &error));
    assert_status(GSTAGE_WRITER_LOST, gstage_next_step(r, &step, &error));
    assert_ok(gstage_next_step(r, &step, &error));
    assert_int_equal(check_step(r, &(model_run){2, 1, 2, {true}, {0}, false}, &step), GSTAGE_OK);
    gstage_reader_close(r);
    empty_directory();

    for (uint64_t salt = 1; salt <= 2; salt++, usleep(2000)) {
        forge f; /* The second has begun its run with a daemon that did not record. */
        forge_begin(&f, directory, salt, 1, 0, 1, salt == 2);
        forge_step(&f, 0);
        forge_end(&f, RECORDED_OPEN, 1);
    }
    assert_ok(gstage_recording_open(directory, "s", 0, NULL, &r, &error));
    assert_ok(gstage_next_step(r, &step, &error));
    assert_int_equal(check_step(r, &(model_run){1, 1, 1, {true}, {0}, false}, &step), GSTAGE_OK);
    gstage_reader_close(r);
    empty_directory();

    forge at_once[4];
    for (uint32_t i = 0; i < LENGTH(at_once); i++, usleep(2000))
        forge_begin(&at_once[i], directory, 1 + (i == 1 || i == 2), 2, i % 2, 2, false);
    for (size_t i = 0; i < LENGTH(at_once); i++) {
        forge_step(&at_once[i], 0);
        forge_end(&at_once[i], RECORDED_CLOSED, 1);
    }
    assert_ok(gstage_recording_open(directory, "s", 0, NULL, &r, &error));
    for (int run = 0; run < 2; run++)
        assert_status(GSTAGE_WRITER_LOST, gstage_next_step(r, &step, &error));
    gstage_reader_close(r);
}

/* No lock of such a daemon is to be seen, so the age of its last entry decides. */
TEST(a_daemon_on_another_host_lives_while_its_journal_is_recent) {
    for (uint64_t age = 0; age <= RECORDING_SILENT_SECONDS; age += RECORDING_SILENT_SECONDS) {
        journal_entry entries[] = {
            {.kind = JOURNAL_LOG, .log = {"far", "another kernel"}},
            {.kind = JOURNAL_RUN, .run = {.stream = "s", .size = 1, .ranks = {"\0\0\0", 4}}}};
        buffer bytes = {0};
        for (journal_entry *each = entries; each < entries + LENGTH(entries); each++) {
            each->version = RECORDING_VERSION;
            each->time_ms = recording_time_ms() - 1000 * age;
            assert_true(journal_entry_write(each, &bytes));
        }
        int fd = creat(recording_file_path(directory, 1, 0).text, 0600);
        assert_true(file_write(fd, bytes.items, bytes.count, 0));
        close(fd);
        free(bytes.items);
        gstage_reader *r;
        assert_ok(gstage_recording_open(directory, "s", 0, NULL, &r, &error));
        assert_status(age ? GSTAGE_WRITER_LOST : GSTAGE_TIMEOUT,
                      gstage_next_step_within(r, 0, NULL, &error));
        gstage_reader_close(r);
    }
}

int main(int argc, char **argv) {
    rounds = argc > 1 ? (int)strtol(argv[1], NULL, 10) : rounds;
    const struct CMUnitTest tests[] = {
        IN_DIRECTORY(every_whole_step_of_every_run_comes_and_the_others_are_told),
        IN_DIRECTORY(damage_never_gives_a_wrong_value_or_a_silent_loss),
        IN_DIRECTORY(the_nodes_of_two_jobs_are_never_mixed),
        IN_DIRECTORY(a_daemon_on_another_host_lives_while_its_journal_is_recent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
