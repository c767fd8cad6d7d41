/* Drives the ledgers of two daemons with random events of writers and of two groups of workers, and
 * compares them with a model of the rules in docs/workers.md, which shares no code with them. The
 * arguments are the number of sequences, and the first seed. */
#include "daemon/ledger/groups.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

enum { EVENTS = 300, DAEMONS = 2, GROUPS = 2, WORKERS = 6, RUNS = 6, RANKS = 2, STEPS = 12 };

static uint64_t sequences = 2000, first_seed;

/* The last one does not match the groups' pattern. */
static const char *const stream_names[] = {"m0", "m1", "m2", "other"};
static const char *const group_names[GROUPS] = {"train", "plot"};

typedef struct model_rank {
    ledger_writer *handle; /* while it is open */
    bool has_come, has_left;
    int daemon, ended;
    uint64_t parts[STEPS];
} model_rank;

/* What one group has done with one run. */
typedef struct model_share {
    bool is_booked[DAEMONS];
    bool is_held[STEPS], is_settled[STEPS];
    int finished[STEPS];
    int missed; /* that workers have been told of */
} model_share;

typedef struct model_run {
    int stream, size;
    uint64_t key;
    bool has_straggler; /* rank 1 came when rank 0 had left without a step that could be dealt */
    model_rank ranks[RANKS];
    bool is_gone[STEPS]; /* on some daemon */
    bool is_gone_from[DAEMONS][STEPS];
    model_share shares[GROUPS];
} model_run;

typedef struct model_worker {
    ledger_worker *handles[DAEMONS]; /* NULL unless it is there */
    model_run *run;                  /* of its open step, or NULL */
    int step, missed;
    uint64_t ticket;
} model_worker;

typedef struct rig {
    uint64_t sequence, seed;
    int event, run_count;
    double now;
    config defaults;
    store *stores[DAEMONS];
    ledger *ledgers[DAEMONS];
    model_run runs[RUNS];
    model_worker workers[WORKERS];
} rig;

#define EXPECT(g, condition)                                                                       \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("seed %" PRIu64 ", event %d: %s", (g)->sequence, (g)->event, #condition);     \
    } while (0)

#define EACH_RUN(r, g) for (model_run * (r) = (g)->runs; (r) < (g)->runs + (g)->run_count; (r)++)

static int pick(rig *g, int count) {
    return (int)random_below(&g->seed, (uint64_t)count);
}

static double tell_time(void *context) {
    return ((rig *)context)->now;
}

static void take_notice(void *context, const ledger_notice *notice) {
    EXPECT((rig *)context, !strstr(notice->text, "are lost"));
}

/* The model */

static int group_of(const rig *g, const model_worker *w) {
    return (int)(w - g->workers) % GROUPS;
}

static bool matches(const model_run *r) {
    return stream_names[r->stream][0] == 'm';
}

/* The steps that every rank has ended; on one daemon, or with -1 on all. */
static int whole_steps(const model_run *r, int daemon) {
    int whole = STEPS;
    for (const model_rank *rank = r->ranks; rank < r->ranks + r->size; rank++)
        if ((daemon < 0 || (rank->has_come && rank->daemon == daemon)) && rank->ended < whole)
            whole = rank->ended;
    return whole;
}

static bool is_cut_off(const model_run *r, int step) {
    for (int rank = 0; rank < r->size; rank++)
        if (r->ranks[rank].has_left && r->ranks[rank].ended <= step)
            return true;
    return false;
}

static void book_runs(rig *g) {
    for (const model_worker *w = g->workers; w < g->workers + WORKERS; w++)
        EACH_RUN (r, g)
            for (const model_rank *rank = r->ranks; rank < r->ranks + r->size; rank++)
                r->shares[group_of(g, w)].is_booked[rank->daemon] |=
                    w->handles[0] && rank->has_come && matches(r) &&
                    (!rank->has_left || memchr(r->is_gone, false, (size_t)whole_steps(r, -1)));
}

/* Whether a worker that is free has to get something from this daemon. */
static bool has_ready_step(rig *g, int group, int daemon) {
    EACH_RUN (r, g) {
        const model_share *share = &r->shares[group];
        if (r->ranks[0].daemon != daemon || !r->ranks[0].has_come || !share->is_booked[daemon])
            continue;
        for (int step = 0; step < whole_steps(r, -1); step++)
            if (!r->is_gone[step] && !share->is_settled[step] && !share->is_held[step] &&
                (r->size == 1 || !memchr(share->is_held, true, sizeof share->is_held)))
                return true;
    }
    return false;
}

/* Writers */

static void open_rank(rig *g, model_run *r, int rank) {
    model_rank *own = &r->ranks[rank];
    control_open request = {.nonce = random_next(&g->seed),
                            .rank = (uint32_t)rank,
                            .size = (uint32_t)r->size,
                            .label = 1 + (uint64_t)(r - g->runs)};
    EACH_RUN (other, g)
        if (other->stream == r->stream && other->ranks[rank].handle)
            return;
    snprintf(request.stream, sizeof request.stream, "%s", stream_names[r->stream]);
    request.age_ms = UINT32_MAX;
    assert_ok(ledger_open_writer(g->ledgers[own->daemon], &request, &own->handle, &error));
    own->has_come = true;
    const model_rank *first = &r->ranks[0];
    r->has_straggler |= rank && first->has_left && !memchr(r->is_gone, false, (size_t)first->ended);
    r->key = ledger_writer_standing(own->handle).key;
    book_runs(g);
}

static void write_step(rig *g, model_run *r, int rank) {
    model_rank *own = &r->ranks[rank];
    part *p = part_create(g->stores[own->daemon], (uint32_t)rank, NULL);
    part_set_tile(p, part_add_tiles(p, 1), (stored_tile){.element_size = 1});
    if (!pick(g, 12)) {
        part_fail(p, GSTAGE_MISSED_CANCELLED);
        r->is_gone[own->ended] = true;
        r->is_gone_from[own->daemon][own->ended] = true;
    }
    part_list parts = {0};
    assert_true(VECTOR_PUSH(&parts, p));
    EXPECT(g, ledger_end_step(own->handle, &parts));
    if (!r->is_gone_from[own->daemon][own->ended] &&
        (uint64_t)own->ended < ledger_writer_end(own->handle))
        own->parts[own->ended] = part_describe(p)->id;
    own->ended++;
}

static void end_rank(model_rank *own, bool is_lost) {
    ledger_disconnect_writer(own->handle, is_lost ? WRITER_LOST : WRITER_CLOSED);
    ledger_leave(own->handle, is_lost);
    own->handle = NULL;
    own->has_left = true;
}

/* No step gives way that a group has booked and has yet to finish. */
static void fill_store(rig *g, const model_rank *needy) {
    room_request request = {(uint64_t)needy->ended, 1, true, 0};
    while (ledger_make_room(needy->handle, &request))
        continue;
    EACH_RUN (r, g) {
        for (const model_rank *rank = r->ranks; rank < r->ranks + r->size; rank++) {
            for (int step = 0; rank->daemon == needy->daemon && step < rank->ended; step++) {
                if (store_find_tile(g->stores[rank->daemon], rank->parts[step], 0).element_size)
                    continue;
                for (const model_share *share = r->shares; share < r->shares + GROUPS; share++)
                    EXPECT(g, r->is_gone[step] || is_cut_off(r, step) || share->is_settled[step] ||
                                  !share->is_booked[rank->daemon]);
                r->is_gone[step] = true;
                r->is_gone_from[rank->daemon][step] = true;
            }
        }
    }
}

static void writer_event(rig *g) {
    int index = pick(g, g->run_count + 1);
    if (index == RUNS)
        return;
    model_run *r = &g->runs[index];
    if (index == g->run_count) {
        *r = (model_run){.stream = pick(g, LENGTH(stream_names)), .size = 1 + pick(g, RANKS)};
        for (int rank = 0; rank < RANKS; rank++)
            r->ranks[rank].daemon = pick(g, DAEMONS);
        g->run_count++;
    }
    int rank = pick(g, r->size);
    model_rank *own = &r->ranks[rank];
    int choice = pick(g, 20);
    if (!own->has_come)
        open_rank(g, r, rank);
    else if (own->handle && (!choice || own->ended == STEPS))
        end_rank(own, !pick(g, 3));
    else if (own->handle && choice < 4)
        fill_store(g, own);
    else if (own->handle)
        write_step(g, r, rank);
}

/* Workers */

static void join(rig *g, model_worker *w) {
    work_request request = {.pattern = "m*", .age_ms = UINT32_MAX};
    snprintf(request.group, sizeof request.group, "%s", group_names[group_of(g, w)]);
    for (int daemon = 0; daemon < DAEMONS; daemon++)
        assert_ok(
            ledger_add_worker(g->ledgers[daemon], &request, true, &w->handles[daemon], &error));
    book_runs(g);
}

static void drop_step(rig *g, model_worker *w) {
    if (w->run)
        w->run->shares[group_of(g, w)].is_held[w->step] = false;
    w->run = NULL;
}

static void leave(rig *g, model_worker *w, bool has_died) {
    drop_step(g, w);
    for (int daemon = 0; daemon < DAEMONS; daemon++)
        ledger_remove_worker(w->handles[daemon], has_died);
    *w = (model_worker){0};
}

static void settle(rig *g, model_worker *w, uint32_t fate) {
    model_share *share = &w->run->shares[group_of(g, w)];
    share->is_settled[w->step] = fate != FATE_RETURNED && fate != FATE_POSTPONED;
    share->finished[w->step] += fate == FATE_FINISHED;
    share->missed += fate == FATE_FINISHED ? w->missed : 0;
    deal_report report = {w->ticket, fate, fate == FATE_GONE ? GSTAGE_MISSED_EXPIRED : 0};
    for (int repeats = 1 + pick(g, 2); repeats--;)
        ledger_settle(w->handles[w->run->ranks[0].daemon], report);
    drop_step(g, w);
}

/* Does what a worker does with the other daemon's answer. */
static uint32_t assemble(rig *g, model_worker *w, const deal *given, int daemon) {
    const model_run *r = w->run;
    seek_result own = ledger_find_dealt(w->handles[daemon]).found;
    EXPECT(g, own.step && own.step->number == given->at.step);
    uint32_t ranks = own.answer.ranks;
    EXPECT(g, !given->progress.size == (ranks == (uint32_t)r->size));
    if (!given->progress.size)
        return FATE_OPENED;
    seek_result other = ledger_find_parts(w->handles[!daemon], given->stream, given->at).found;
    if (other.step)
        return FATE_OPENED;
    if (other.answer.kind != ANSWER_ABSENT && other.answer.at.step > given->at.step) {
        EXPECT(g, r->is_gone[w->step]);
        return FATE_GONE;
    }
    if (other.answer.kind >= ANSWER_CLOSED) {
        EXPECT(g, is_cut_off(r, w->step));
        return FATE_CUT_OFF;
    }
    /* A run that has ended and has no steps left may have been forgotten. */
    if (other.answer.kind == ANSWER_ABSENT && r->ranks[1].has_left) {
        EXPECT(g, r->is_gone[w->step] || is_cut_off(r, w->step));
        return is_cut_off(r, w->step) ? FATE_CUT_OFF : FATE_GONE;
    }
    EXPECT(g, r->ranks[1].ended <= w->step);
    return FATE_POSTPONED;
}

/* Returns false if the daemon has nothing for the worker. */
static bool take_deal(rig *g, model_worker *w, int daemon, bool may_die) {
    ledger_worker *handle = w->handles[daemon];
    bool has_supply = ledger_worker_supply(handle);
    EXPECT(g, ledger_deal(handle, false) == has_supply);
    EXPECT(g, has_supply || !has_ready_step(g, group_of(g, w), daemon));
    if (!has_supply)
        return false;
    const deal *given = ledger_worker_deal(handle);
    if (may_die && !pick(g, 10)) { /* before the other daemon has heard anything */
        leave(g, w, true);
        return true;
    }
    if (given->progress.size)
        EXPECT(g, ledger_take_progress(w->handles[!daemon], given->stream, given->at.run,
                                       given->progress));
    if (given->at.step == RUN_END) {
        ledger_settle(handle, (deal_report){given->ticket, FATE_FINISHED, 0});
        return true;
    }
    EACH_RUN (r, g)
        if (r->key == given->at.run && !strcmp(stream_names[r->stream], given->stream))
            w->run = r;
    assert_non_null(w->run);
    model_share *share = &w->run->shares[group_of(g, w)];
    w->step = (int)given->at.step;
    w->ticket = given->ticket;
    w->missed = (int)given->missed;
    EXPECT(g, matches(w->run) && w->run->ranks[0].daemon == daemon);
    EXPECT(g, w->step < whole_steps(w->run, daemon) && !w->run->is_gone_from[daemon][w->step]);
    EXPECT(g, !share->is_held[w->step] && !share->is_settled[w->step]);
    share->is_held[w->step] = true;
    uint32_t fate = assemble(g, w, given, daemon);
    if (fate == FATE_OPENED)
        ledger_settle(handle, (deal_report){w->ticket, fate, 0});
    else
        settle(g, w, fate);
    return true;
}

static void worker_event(rig *g) {
    model_worker *w = &g->workers[pick(g, WORKERS)];
    int choice = pick(g, 20);
    if (!w->handles[0] && choice < 8)
        join(g, w);
    else if (w->handles[0] && choice < 3)
        leave(g, w, choice);
    else if (w->run)
        settle(g, w, choice < 5 ? FATE_RETURNED : FATE_FINISHED);
    else if (w->handles[0])
        take_deal(g, w, pick(g, DAEMONS), true);
}

/* The end */

static void end_writers(rig *g) {
    for (int pass = 0; pass < 2; pass++) {
        EACH_RUN (r, g) {
            for (int rank = 0; rank < r->size; rank++) {
                if (pass && !r->ranks[rank].has_come)
                    open_rank(g, r, rank);
                if (r->ranks[rank].handle)
                    end_rank(&r->ranks[rank], false);
            }
        }
    }
}

static void finish_all(rig *g, model_worker *w) {
    int deals = 0;
    for (bool any = true; any;) {
        any = false;
        for (int daemon = 0; daemon < DAEMONS; daemon++) {
            any |= take_deal(g, w, daemon, false);
            if (w->run)
                settle(g, w, FATE_FINISHED);
        }
        EXPECT(g, deals++ < 4 * RUNS * STEPS);
    }
}

/* Every step has been finished once, or else a worker has been told that it was missed. */
static void check_group(rig *g, model_worker *w) {
    int unfinished = 0;
    int told = 0;
    int most = 0;
    EACH_RUN (r, g) {
        const model_share *share = &r->shares[group_of(g, w)];
        told += share->missed;
        most += matches(r) ? r->ranks[0].ended : 0;
        for (int step = 0; step < STEPS; step++) {
            bool is_due = share->is_booked[r->ranks[0].daemon] && step < whole_steps(r, -1);
            EXPECT(g, share->finished[step] == 1 ||
                          (!share->finished[step] && (!is_due || r->is_gone[step])));
            unfinished += is_due && !share->finished[step];
            most -= share->finished[step];
        }
    }
    buffer outcomes = {0};
    wire out = wire_writer(&outcomes);
    for (int daemon = 0; daemon < DAEMONS; daemon++)
        ledger_write_outcomes(w->handles[daemon], 0, &out);
    for (wire in = wire_reader((span){outcomes.items, outcomes.count}); wire_has_more(&in);) {
        work_outcome outcome = {0};
        wire_work_outcome(&in, &outcome);
        EXPECT(g, !in.failed && outcome.state != OUTCOME_UNFINISHED);
        told += (int)outcome.missed;
    }
    free(outcomes.items);
    EXPECT(g, told >= unfinished && told <= most);
}

/* A run's other daemon hears only of what its dealer has had for the group. */
static bool is_released(const model_run *r, const char *group) {
    return !r->has_straggler &&
           r->shares[!strcmp(group, group_names[1])].is_booked[r->ranks[0].daemon];
}

static void check_nothing_is_owed(void *context, stream_listing *stream) {
    rig *g = context;
    VECTOR_EACH (listed, &stream->runs)
        VECTOR_EACH (each, &listed->claims)
            EACH_RUN (r, g)
                EXPECT(g, r->key != listed->key || !each->holder.is_group || !each->owed_steps ||
                              !is_released(r, each->holder.name));
}

static void conclude(rig *g) {
    for (model_worker *w = g->workers; w < g->workers + WORKERS; w++)
        if (w->handles[0])
            leave(g, w, pick(g, 2));
    for (model_worker *w = g->workers; w < g->workers + GROUPS; w++)
        join(g, w);
    end_writers(g);
    for (model_worker *w = g->workers; w < g->workers + GROUPS; w++) {
        finish_all(g, w);
        check_group(g, w);
        leave(g, w, false);
    }
    for (int daemon = 0; daemon < DAEMONS; daemon++) {
        ledger_list(g->ledgers[daemon], check_nothing_is_owed, g);
        ledger_destroy(g->ledgers[daemon]);
        store_close(g->stores[daemon]);
    }
}

TEST(each_step_is_finished_once_by_each_group) {
    rig *g = must_allocate(sizeof *g);
    for (uint64_t sequence = first_seed; sequence < first_seed + sequences; sequence++) {
        *g = (rig){.sequence = sequence, .seed = sequence, .now = 1};
        assert_ok(config_load(NULL, &g->defaults, &error));
        for (int daemon = 0; daemon < DAEMONS; daemon++) {
            assert_ok(store_open(2 * MIB, GIB, &g->stores[daemon], &error));
            g->ledgers[daemon] = ledger_create(
                &(ledger_setup){g->stores[daemon], &g->defaults, tell_time, take_notice, g});
        }
        for (g->event = 0; g->event < EVENTS; g->event++) {
            pick(g, 5) < 2 ? writer_event(g) : worker_event(g);
            g->now += pick(g, 30) ? 0.01 : 70;
            if (!pick(g, 4))
                ledger_tick(g->ledgers[pick(g, DAEMONS)]);
        }
        conclude(g);
        config_free(&g->defaults);
    }
    free(g);
}

int main(int argc, char **argv) {
    sequences = argc > 1 ? strtoull(argv[1], NULL, 10) : sequences;
    first_seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 0;
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_step_is_finished_once_by_each_group)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
