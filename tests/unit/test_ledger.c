/* Drives the ledger and the reference model with the same random events, and compares them after
 * each. The arguments are the number of sequences, and the first seed. */
#include "common/map.h"
#include "daemon/ledger/ledger.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"
#include "tests/unit/rules.h"

enum { EVENTS = 150, WRITERS = 4 };

static uint64_t sequences = 5000, first_seed;
static const char *const stream_names[STREAMS] = {"flow", "preview"};

typedef struct rig_writer {
    ledger_writer *handle; /* or NULL */
    int run, rank, job;
} rig_writer;

typedef struct rig_reader {
    ledger_reader *handle; /* or NULL */
    seek_request question;
    int open_step;          /* or -1 */
    char attributes[RANKS]; /* as it has been sent them */
} rig_reader;

typedef struct rig {
    uint64_t sequence, seed;
    int event;
    model model;
    config defaults;
    store *store;
    ledger *ledger;
    rig_writer writers[WRITERS];
    rig_reader readers[READERS];
    ledger_job *jobs[JOBS];
    int jobs_begun;
    uint64_t keys[RUNS], ids[RUNS];
    uint64_t parts[RUNS][STEPS];         /* the id of one of each step's */
    char attributes[RUNS][RANKS][STEPS]; /* the value of each rank's one attribute, or 0 */
    bool listed[RUNS];
} rig;

#define EXPECT(g, condition)                                                                       \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("seed %" PRIu64 ", event %d: %s", (g)->sequence, (g)->event, #condition);     \
    } while (0)

static int pick(rig *g, int count) {
    return (int)random_below(&g->seed, (uint64_t)count);
}

static double tell_time(void *context) {
    return ((rig *)context)->model.now;
}

static void take_notice(void *context, const ledger_notice *notice) {
    EXPECT((rig *)context, notice->job_count && strstr(notice->text, "stream"));
}

static void pass_time(rig *g, double seconds) {
    rules_pass_time(&g->model, seconds);
    ledger_tick(g->ledger);
}

/* No job, or one of those that are open. */
static int pick_job(rig *g) {
    int job = pick(g, g->jobs_begun + 1);
    return g->jobs[job] ? job : 0;
}

static bool is_kept(const rig *g, int index, int step) {
    return store_find_tile(g->store, g->parts[index][step], 0).element_size;
}

/* Comparing */

static int run_with_key(const rig *g, int stream, uint64_t key) {
    for (int index = g->model.run_count; index-- > 0;)
        if (g->keys[index] == key && g->model.runs[index].stream == stream)
            return index;
    return -1;
}

static void compare_stream(void *context, stream_listing *listed) {
    rig *g = context;
    VECTOR_EACH (each, &listed->runs) {
        int index = run_with_key(g, !strcmp(listed->name, stream_names[1]), each->key);
        EXPECT(g, index >= 0);
        const model_run *r = &g->model.runs[index];
        uint64_t owed = 0;
        for (int step = 0; step < STEPS; step++) {
            owed += rules_is_owed(r, step);
            EXPECT(g, is_kept(g, index, step) == r->kept[step]);
        }
        EXPECT(g, each->owed_steps == owed);
        EXPECT(g, each->live == rules_is_live(r) && each->steps == (uint64_t)rules_whole(r));
        EXPECT(g, each->read == r->read && each->left_behind == r->behind);
        g->listed[index] = true;
        g->ids[index] = run_listing_id(each);
    }
}

/* The ledger may forget a run that has ended and has no steps. */
static void compare(rig *g) {
    memset(g->listed, 0, sizeof g->listed);
    ledger_list(g->ledger, compare_stream, g);
    for (int index = 0; index < g->model.run_count; index++) {
        model_run *r = &g->model.runs[index];
        if (g->listed[index] || r->forgotten)
            continue;
        EXPECT(g, !rules_is_live(r) && !memchr(r->kept, true, sizeof r->kept));
        for (int who = 0; who < READERS; who++)
            EXPECT(g, r->debts[who].where != HERE || r->debts[who].phase == NO_DEBT ||
                          r->debts[who].phase == DONE);
        *r = (model_run){.stream = r->stream, .forgotten = true};
    }
    for (int who = 0; who < READERS; who++)
        if (g->readers[who].handle)
            EXPECT(g,
                   !ledger_dismissal(g->readers[who].handle) == !g->model.readers[who].dismissed);
}

/* Writers */

static void open_writer(rig *g, rig_writer *w) {
    opening o = {.stream = !pick(g, 4), .job = pick_job(g), .size = 1 + pick(g, 2)};
    control_open request = {.nonce = random_next(&g->seed), .age_ms = pick(g, 2) ? 0 : 1000000};
    o.rank = pick(g, o.size);
    o.label = o.size == 1 ? run_id_from(request.nonce) : pick(g, 2) ? 7 : 0;
    o.team = o.label ? 0 : o.job;
    o.best_effort = o.size == 1 && !pick(g, 5);
    o.started_at = g->model.now - (double)request.age_ms / 1e3;
    if (g->model.run_count == RUNS)
        return;
    snprintf(request.stream, sizeof request.stream, "%s", stream_names[o.stream]);
    request.rank = (uint32_t)o.rank;
    request.size = (uint32_t)o.size;
    request.job = (uint64_t)o.job;
    request.label = o.label;
    request.team = (uint64_t)o.team;
    request.label_is_id = o.label;
    request.best_effort = o.best_effort;
    int known = g->model.run_count;
    int index = rules_open(&g->model, &o);
    gstage_status status = ledger_open_writer(g->ledger, &request, &w->handle, NULL);
    EXPECT(g, status == (index == REFUSED ? GSTAGE_REFUSED : GSTAGE_OK));
    if (status)
        return;
    *w = (rig_writer){w->handle, index, o.rank, o.job};
    uint64_t key = ledger_writer_standing(w->handle).key;
    EXPECT(g, index < known ? key == g->keys[index] : run_with_key(g, o.stream, key) < 0);
    g->keys[index] = key;
}

static void write_step(rig *g, const rig_writer *w) {
    const model_run *r = &g->model.runs[w->run];
    int step = r->ended[w->rank];
    int fate = pick(g, 24);
    if (step == STEPS)
        return;
    part *own = part_create(g->store, (uint32_t)w->rank, NULL);
    part_set_tile(own, part_add_tiles(own, 1), (stored_tile){.element_size = 1});
    if (fate < 2)
        part_fail(own, fate ? GSTAGE_MISSED_CANCELLED : GSTAGE_MISSED_REFUSED);
    part_list parts = {0};
    assert_true(VECTOR_PUSH(&parts, own));
    char *value = &g->attributes[w->run][w->rank][step];
    *value = (char)(step ? value[-1] : 0);
    if (!pick(g, 3)) {
        *value = (char)(step + 1);
        part *attribute = part_create(g->store, (uint32_t)w->rank, &(persistent_name){"", "time"});
        part_add_records(attribute, (span){value, 1});
        assert_true(VECTOR_PUSH(&parts, attribute));
    }
    rules_end_step(&g->model, w->run, w->rank, fate == 1, fate == 0);
    EXPECT(g, ledger_end_step(w->handle, &parts));
    if (r->kept[step])
        g->parts[w->run][step] = part_describe(own)->id;
}

static void end_writer(rig *g, rig_writer *w, writer_end how) {
    rules_leave(&g->model, w->run, w->rank, how != WRITER_CLOSED);
    if (how == WRITER_LOST_STEPS && !g->model.runs[w->run].drops)
        g->model.job_failed[w->job] |= g->model.job_open[w->job];
    ledger_disconnect_writer(w->handle, how);
    ledger_leave(w->handle, how != WRITER_CLOSED);
    w->handle = NULL;
}

static int count_firm_steps(const model_run *r) {
    int count = 0;
    for (int step = 0; step < rules_whole(r); step++)
        count += r->kept[step] && rules_must_stay(r, step, r);
    return count;
}

static bool has_analysis(const model_run *r, debt_phase least) {
    for (int who = 0; who < VIEWER; who++)
        if (r->debts[who].where == HERE && r->debts[who].phase >= least &&
            r->debts[who].phase != DONE)
            return true;
    return false;
}

static bool has_no_reader(const model_run *r) {
    return !has_analysis(r, BOOKED) && !r->debts[VIEWER].phase;
}

/* Whether the model has a step that a writer in urgent need must be able to get rid of. */
static bool can_make_room(const rig *g, const model_run *needy, bool is_starved) {
    for (const model_run *r = g->model.runs; r < g->model.runs + g->model.run_count; r++)
        for (int step = 0; step < STEPS && step < rules_whole(r); step++)
            if (r->kept[step] && (!rules_must_stay(r, step, needy) ||
                                  (is_starved && r != needy && has_no_reader(r))))
                return true;
    return false;
}

/* The run for whose owed steps a writer waits, or -1. */
static int backlog_of(const rig *g, int index, int job) {
    const model_run *own = &g->model.runs[index];
    if (count_firm_steps(own))
        return index;
    if (own->drops || has_analysis(own, READING) || own->debts[VIEWER].phase == READING)
        return -1;
    for (int earlier = 0; earlier < index; earlier++) {
        const model_run *r = &g->model.runs[earlier];
        if (!r->forgotten && r->stream == own->stream && r->jobs >> job & 1 && count_firm_steps(r))
            return earlier;
    }
    return -1;
}

static void fill_store(rig *g, const rig_writer *w) {
    const model_run *needy = &g->model.runs[w->run];
    if (needy->jobs != 1U << w->job) /* The ledger goes by the job of a run's first rank. */
        return;
    room_request request = {(uint64_t)needy->ended[w->rank], 1, true, pick(g, 2) ? 3 : 0};
    double share = ledger_share_to_leave(w->handle, request.step);
    int backlog = backlog_of(g, w->run, w->job);
    bool keeps_up = has_analysis(needy, BOOKED) && backlog < 0 && !needy->drops;
    EXPECT(g, count_firm_steps(needy) < 2 || share >= 0.125);
    EXPECT(g, backlog >= 0 || needy->size > 1 || share <= 0);
    bool must = share <= 0 && can_make_room(g, needy, keeps_up && request.waited > 0);
    bool made = ledger_make_room(w->handle, &request);
    EXPECT(g, made || !must);
    int evicted = 0;
    for (int index = 0; index < g->model.run_count; index++) {
        const model_run *r = &g->model.runs[index];
        for (int step = 0; step < STEPS; step++) {
            if (!r->kept[step] || is_kept(g, index, step))
                continue;
            EXPECT(g, step < rules_whole(r));
            EXPECT(g, !rules_must_stay(r, step, needy) || (keeps_up && r != needy));
            rules_evict(&g->model, index, step);
            evicted++;
        }
    }
    EXPECT(g, evicted == made);
    if (!made && backlog >= 0)
        rules_writer_waits(&g->model, backlog);
}

/* Readers */

static void attach(rig *g, int who) {
    model_reader reader = {.attached = true, .stream = !pick(g, 4), .job = pick_job(g), .run = -1};
    reader.every = 1 + !pick(g, 4);
    reader.latest = who == VIEWER && pick(g, 3);
    reader.include_ended = !pick(g, 8);
    seek_request question = {.latest = reader.latest,
                             .every = (uint64_t)reader.every,
                             .job = (uint64_t)reader.job,
                             .viewer = who == VIEWER,
                             .include_ended = reader.include_ended};
    snprintf(question.stream, sizeof question.stream, "%s", stream_names[reader.stream]);
    if (who == NAMED ||
        (who == VIEWER && pick(g, 2))) /* A viewer's name must make no difference. */
        snprintf(question.name, sizeof question.name, "analysis");
    g->readers[who] = (rig_reader){.question = question, .open_step = -1};
    rules_attach(&g->model, who, reader);
    assert_ok(ledger_attach(g->ledger, &question, &g->readers[who].handle, &error));
}

static void detach(rig *g, int who, bool failed) {
    if (failed) { /* It takes a while to be missed, and its writer may have been interrupted too. */
        pass_time(g, 6);
        rig_writer *w = &g->writers[pick(g, WRITERS)];
        if (w->handle && !pick(g, 3))
            end_writer(g, w, WRITER_LOST);
    }
    rules_detach(&g->model, who, failed);
    ledger_detach(g->readers[who].handle, failed);
    g->readers[who].handle = NULL;
}

static bool choose_run(rig *g, int who) {
    rig_reader *reader = &g->readers[who];
    reader->question.target = (position){0, 0};
    seek_answer answer = ledger_seek(reader->handle, &reader->question).answer;
    int index = rules_choose(&g->model, who);
    EXPECT(g, answer.kind == ANSWER_ABSENT && answer.at.run == (index < 0 ? 0 : g->keys[index]));
    if (index < 0)
        return false;
    rules_enter(&g->model, who, index);
    const debt *d = &g->model.runs[index].debts[who];
    /* It resumes after what it has finished, in order or not, and skips no step that it wants. */
    EXPECT(g, answer.from.step >= (uint64_t)d->next);
    for (int step = d->next; step < (int)answer.from.step; step++)
        EXPECT(g, d->released[step] || !g->model.runs[index].kept[step] || who == NAMED);
    rules_finish(&g->model, who, (int)answer.from.step);
    reader->question.finished = reader->question.passed = reader->question.target = answer.from;
    reader->question.base = 0;
    return true;
}

static void take_attribute(void *context, part *p) {
    ((rig_reader *)context)->attributes[part_describe(p)->rank] = *part_describe(p)->records.data;
}

static void take_step(rig *g, int who, const seek_result *found) {
    rig_reader *reader = &g->readers[who];
    int index = g->model.readers[who].run;
    const model_run *r = &g->model.runs[index];
    uint64_t step = found->answer.at.step;
    EXPECT(g, found->step->parts.count == found->answer.ranks);
    if (!found->answer.base)
        memset(reader->attributes, 0, sizeof reader->attributes);
    run_visit_versions(found->run, step, found->answer.base, take_attribute, reader);
    for (int rank = 0; rank < RANKS; rank++)
        EXPECT(g, !r->ranks[rank] || reader->attributes[rank] == g->attributes[index][rank][step]);
    /* Only a step with all of its ranks gives a base. */
    reader->question.base = (int)found->answer.ranks == r->size ? step + 1 : 0;
    ledger_give(reader->handle, step);
    rules_give(&g->model, who);
}

static void finish_step(rig *g, int who) {
    rig_reader *reader = &g->readers[who];
    seek_request *question = &reader->question;
    const model_run *r = &g->model.runs[g->model.readers[who].run];
    bool is_progress =
        reader->open_step >= r->debts[who].next && !r->debts[who].released[reader->open_step];
    question->finished.step = question->target.step = (uint64_t)reader->open_step + 1;
    ledger_finish(reader->handle, question->finished, question->finished);
    rules_finish(&g->model, who, reader->open_step + 1);
    reader->open_step = -1;
    /* A reader that makes progress is never cut off, however long the wait has been. */
    const debt *d = &r->debts[who];
    for (int step = d->next; step < rules_whole(r) && is_progress && d->every && !d->given_up;
         step++)
        if (r->kept[step] && step % d->every == 0 && !d->released[step])
            EXPECT(g, ledger_drain_deadline(g->ledger, &(drain){NULL, 0, 30, true}) >=
                          g->model.now + 30);
}

static void read_next(rig *g, int who) {
    rig_reader *reader = &g->readers[who];
    const model_reader *own = &g->model.readers[who];
    seek_request *question = &reader->question;
    if (own->run >= 0 && reader->open_step >= 0)
        finish_step(g, who);
    reader->open_step = -1;
    if (own->run < 0 && !choose_run(g, who))
        return;
    const model_run *r = &g->model.runs[own->run];
    int expected = -1;
    for (int step = (int)question->target.step; step < rules_whole(r); step++)
        if (r->kept[step] && step % own->every == 0 && (expected < 0 || own->latest))
            expected = step;
    question->aim = own->latest ? SEEK_NEWEST : SEEK_FIRST;
    seek_result found = ledger_seek(reader->handle, question);
    if (expected >= 0) {
        EXPECT(g, found.answer.kind == ANSWER_STEP && (int)found.answer.at.step == expected);
        reader->open_step = expected;
        take_step(g, who, &found);
        return;
    }
    bool is_uneven = r->ranks[0] && r->ranks[1] && r->ended[0] != r->ended[1];
    bool is_lost = is_uneven;
    for (int rank = 0; rank < RANKS; rank++)
        is_lost |= r->ranks[rank] == LOST && r->ended[rank] == rules_end(r);
    uint32_t kind = rules_whole(r) < rules_end(r) ? ANSWER_WAIT
                    : is_lost                     ? ANSWER_LOST
                    : rules_is_live(r)            ? ANSWER_WAIT
                                                  : ANSWER_CLOSED;
    EXPECT(g, found.answer.kind == kind);
    if (kind == ANSWER_WAIT)
        return;
    question->finished.step = RUN_END;
    ledger_finish(reader->handle, question->finished, question->finished);
    rules_finish_run(&g->model, who);
}

static void read_by_number(rig *g, int who) {
    rig_reader *reader = &g->readers[who];
    int index = g->model.readers[who].run;
    if (index < 0)
        return;
    const model_run *r = &g->model.runs[index];
    int step = pick(g, 8);
    seek_request question = reader->question;
    question.target.step = (uint64_t)step;
    question.aim = SEEK_NUMBER;
    seek_result found = ledger_seek(reader->handle, &question);
    bool is_there = found.step && found.step->number == (uint64_t)step;
    EXPECT(g, is_there == (r->kept[step] && step < rules_whole(r)));
    if (!is_there)
        return;
    take_step(g, who, &found);
    if (who == NAMED || pick(g, 2))
        return;
    ledger_release(reader->handle, question.target);
    rules_release(&g->model, who, step);
}

/* Jobs and the daemon */

static void begin_job(rig *g) {
    static const char text[] = "streams: {\"*\": {readers: [analysis]}}";
    if (g->jobs_begun == JOBS - 1)
        return;
    int job = ++g->jobs_begun;
    config *settings = job % 2 ? must_allocate(sizeof *settings) : NULL;
    if (settings)
        assert_ok(config_parse("test", text, strlen(text), settings, &error));
    g->jobs[job] = ledger_open_job(g->ledger, (uint64_t)job, settings);
    g->model.job_open[job] = true;
}

static void end_job(rig *g, int job) {
    EXPECT(g, ledger_end_job(g->jobs[job]));
    bool interrupted = !pick(g, 3);
    for (rig_writer *w = g->writers; w < g->writers + WRITERS; w++)
        if (w->handle && w->job == job && (!interrupted || pick(g, 2)))
            end_writer(g, w, interrupted ? WRITER_LOST : WRITER_CLOSED);
    if (interrupted) {
        ledger_interrupt_job(g->jobs[job]);
        rules_interrupt(&g->model, job);
    }
    if (pick(g, 2)) { /* as with a transient daemon */
        ledger_give_up(g->ledger, g->jobs[job]);
        rules_give_up(&g->model, job);
    }
    EXPECT(g, (ledger_close_job(g->jobs[job]) > 0) == g->model.job_failed[job]);
    g->jobs[job] = NULL;
    g->model.job_open[job] = false;
}

static void start_daemon(rig *g) {
    g->model = (model){.now = g->model.now + 1};
    memset(g->keys, 0, sizeof g->keys);
    memset(g->parts, 0, sizeof g->parts);
    assert_ok(store_open(2 * MIB, GIB, &g->store, &error));
    g->ledger = ledger_create(&(ledger_setup){g->store, &g->defaults, tell_time, take_notice, g});
}

/* Closing the store asserts that every byte of the index has been given back. */
static void stop_daemon(rig *g) {
    for (int job = 1; job <= g->jobs_begun; job++)
        if (g->jobs[job])
            end_job(g, job);
    for (rig_writer *w = g->writers; w < g->writers + WRITERS; w++)
        if (w->handle)
            end_writer(g, w, WRITER_LOST);
    for (int who = 0; who < READERS; who++)
        if (g->readers[who].handle)
            detach(g, who, false);
    ledger_destroy(g->ledger);
    store_close(g->store);
}

/* No run after a restart has the id of one before it, but for the label that the user gave. */
static void restart(rig *g, map *ids_so_far) {
    for (int index = 0; index < g->model.run_count; index++) {
        EXPECT(g, g->ids[index] == 7 || !map_get(ids_so_far, g->ids[index]));
        assert_true(map_put(ids_so_far, g->ids[index], g));
    }
    stop_daemon(g);
    start_daemon(g);
}

static void writer_event(rig *g, int choice) {
    rig_writer *w = &g->writers[pick(g, WRITERS)];
    if (!w->handle)
        open_writer(g, w);
    else if (choice < 28)
        write_step(g, w);
    else if (choice < 35)
        fill_store(g, w);
    else
        end_writer(g, w,
                   choice < 39  ? WRITER_CLOSED
                   : pick(g, 2) ? WRITER_LOST
                                : WRITER_LOST_STEPS);
}

static void reader_event(rig *g, int choice) {
    int who = pick(g, READERS);
    if (!g->readers[who].handle)
        attach(g, who);
    else if (choice < 7 || g->model.readers[who].dismissed)
        detach(g, who, pick(g, 2));
    else if (choice < 12)
        read_by_number(g, who);
    else
        read_next(g, who);
}

static void other_event(rig *g, int choice, map *ids_so_far) {
    int job = pick_job(g);
    int stream = pick(g, STREAMS);
    if (choice < 5) {
        pass_time(g, pick(g, 2) ? 20 : 70);
    } else if (choice < 9) {
        begin_job(g);
    } else if (choice < 14 && job) {
        end_job(g, job);
    } else if (choice == 14 && !pick(g, 2)) {
        ledger_discard(g->ledger, stream_names[stream], "", &(uint64_t){0});
        rules_discard(&g->model, stream);
    } else if (choice == 15 && !pick(g, 3)) {
        restart(g, ids_so_far);
    }
}

TEST(the_ledger_keeps_the_rules) {
    rig *g = must_allocate(sizeof *g);
    for (uint64_t sequence = first_seed; sequence < first_seed + sequences; sequence++) {
        map ids_so_far = {0};
        *g = (rig){.sequence = sequence, .seed = sequence};
        assert_ok(config_load(NULL, &g->defaults, &error));
        start_daemon(g);
        for (g->event = 0; g->event < EVENTS; g->event++) {
            int choice = pick(g, 100);
            if (choice < 42)
                writer_event(g, choice);
            else if (choice < 84)
                reader_event(g, choice - 42);
            else
                other_event(g, choice - 84, &ids_so_far);
            pass_time(g, 1.0 / 64);
            compare(g);
        }
        stop_daemon(g);
        config_free(&g->defaults);
        map_clear(&ids_so_far);
    }
    free(g);
}

int main(int argc, char **argv) {
    sequences = argc > 1 ? strtoull(argv[1], NULL, 10) : sequences;
    first_seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_ledger_keeps_the_rules)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
