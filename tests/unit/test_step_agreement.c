/* What a reader makes of its daemons' answers: single cases, and seeded runs against a model. */
#include "client/reader/agreement/step_agreement.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"

#include <gstage/reader.h>
#include <stdio.h>

enum { RUN = 7, OTHER_RUN = 9, MOST_DAEMONS = 5, STEPS = 12 };

/* A daemon that has `ranks` of the run's `size` ranks. */
static daemon_report answer(uint32_t kind, uint64_t step, uint32_t ranks, uint32_t size) {
    static unsigned nodes;
    daemon_report made = {.answer = {.kind = kind, .at = {RUN, step}, .size = size, .ranks = ranks},
                          .in_run = RUN,
                          .answered = true,
                          .heard = true,
                          .awaited = true,
                          .listed = true};
    snprintf(made.node, sizeof made.node, "node%u", nodes++);
    return made;
}

static daemon_report offer(uint64_t run, uint32_t reason, uint64_t age_ms, uint64_t from) {
    daemon_report made = answer(ANSWER_ABSENT, 0, 0, 0);
    made.in_run = 0;
    made.answer.at.run = run;
    made.answer.from = (position){run, from};
    made.answer.offer = reason;
    made.answer.age_ms = age_ms;
    return made;
}

static daemon_report silent(daemon_report was) {
    was.answered = was.awaited = false;
    was.silent = true;
    return was;
}

static step_agreement reach_two(const daemon_report *two, position target, uint32_t aim) {
    return step_agreement_reach(two, 2, &(seek_request){.target = target, .aim = aim});
}

#define assert_agreement(call, expected_kind, run_key, number)                                     \
    do {                                                                                           \
        step_agreement got = (call);                                                               \
        assert_int_equal(got.kind, expected_kind);                                                 \
        assert_int_equal(got.at.run, run_key);                                                     \
        assert_int_equal(got.at.step, number);                                                     \
    } while (0)

static const position third = {RUN, 3};

TEST(a_step_needs_every_rank) {
    daemon_report two[] = {answer(ANSWER_STEP, 3, 3, 4), answer(ANSWER_WAIT, 3, 1, 4)};
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WAIT, RUN, 3);
    assert_int_equal(reach_two(two, third, SEEK_FIRST).ranks, 3);
    two[1].answer.kind = ANSWER_STEP;
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_STEP, RUN, 3);
    two[1].answered = false;
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WAIT, RUN, 3);
}

TEST(different_offers_lead_to_a_step_that_both_can_have) {
    daemon_report two[] = {answer(ANSWER_STEP, 4, 1, 2), answer(ANSWER_STEP, 6, 1, 2)};
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_ASK, RUN, 6);
    assert_agreement(reach_two(two, third, SEEK_NEWEST), AGREEMENT_ASK, RUN, 4);
}

TEST(a_run_is_closed_only_if_all_ranks_close_after_the_same_step) {
    daemon_report two[] = {answer(ANSWER_CLOSED, 3, 1, 2), answer(ANSWER_WAIT, 3, 1, 2)};
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WAIT, RUN, 3);
    two[1] = answer(ANSWER_CLOSED, 3, 1, 2);
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_CLOSED, RUN, 3);
    two[1] = answer(ANSWER_STEP, 3, 1, 2);
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WRITER_LOST, RUN, 3);
    two[1] = answer(ANSWER_LOST, 3, 1, 2);
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WRITER_LOST, RUN, 3);
    assert_ptr_equal(reach_two(two, third, SEEK_FIRST).cause, &two[1]);
}

TEST(the_best_offer_is_chosen_once_all_have_answered) {
    const position none = {0, 0};
    daemon_report two[] = {offer(RUN, OFFER_UNREAD, 10, 2), offer(OTHER_RUN, OFFER_LIVE, 90, 0)};
    assert_agreement(reach_two(two, none, SEEK_FIRST), AGREEMENT_ASK, RUN, 2);
    two[1].answer.offer = OFFER_UNREAD;
    assert_agreement(reach_two(two, none, SEEK_FIRST), AGREEMENT_ASK, OTHER_RUN, 0);
    assert_agreement(step_agreement_reach(two, 2, &(seek_request){.latest = true}), AGREEMENT_ASK,
                     RUN, 2);
    two[1] = offer(RUN, OFFER_LIVE, 10, 5);
    assert_agreement(reach_two(two, none, SEEK_FIRST), AGREEMENT_ASK, RUN, 5);
    two[1].answered = false;
    assert_int_equal(reach_two(two, none, SEEK_FIRST).kind, AGREEMENT_WAIT);
}

TEST(a_run_is_gone_once_all_have_denied_it) {
    daemon_report two[] = {offer(0, OFFER_NONE, 0, 0), offer(OTHER_RUN, OFFER_LIVE, 1, 0)};
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_RUN_GONE, OTHER_RUN, 0);
    two[0].answered = false;
    assert_int_equal(reach_two(two, third, SEEK_FIRST).kind, AGREEMENT_WAIT);
}

TEST(a_silent_daemon_is_reported_once_and_only_if_it_had_the_run) {
    daemon_report two[] = {answer(ANSWER_STEP, 3, 1, 2), silent(answer(ANSWER_WAIT, 3, 1, 2))};
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_DAEMON_LOST, RUN, 3);
    assert_ptr_equal(reach_two(two, third, SEEK_FIRST).cause, &two[1]);
    two[1].lost = true;
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WAIT, RUN, 3);
    two[1] = silent(offer(0, OFFER_NONE, 0, 0));
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WAIT, RUN, 3);
}

TEST(ranks_of_two_runs_are_never_taken_for_one) {
    daemon_report two[] = {answer(ANSWER_STEP, 3, 2, 2), answer(ANSWER_STEP, 3, 1, 2)};
    assert_true(reach_two(two, third, SEEK_FIRST).miscounted);
    two[1].answer.marks.resumed = true; /* so the first may be a dead daemon */
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WAIT, RUN, 3);
    two[0] = answer(ANSWER_STEP, 3, 1, 2);
    two[0].answer.uptime_ms = two[0].answer.marks.counted_ms = 5000;
    two[1].answer.uptime_ms = 1000;
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_STEP, RUN, 3);
    two[1].answer.marks.resumed = false;
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WRITER_LOST, RUN, 3);
    assert_true(reach_two(two, third, SEEK_FIRST).miscounted);
}

TEST(a_run_with_missing_ranks_ends_when_a_later_one_is_whole) {
    daemon_report two[] = {answer(ANSWER_STEP, 3, 1, 2), offer(0, OFFER_NONE, 0, 0)};
    two[0].answer.deserted = true;
    two[0].answer.steps = 5;
    for (size_t i = 0; i < LENGTH(two); i++) {
        assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WAIT, RUN, 3);
        two[i].answer.newest.run = OTHER_RUN;
        two[i].answer.newest.size = 2;
        two[i].answer.newest.ranks = 1;
    }
    assert_agreement(reach_two(two, third, SEEK_FIRST), AGREEMENT_WRITER_LOST, RUN, 5);
    assert_int_equal(reach_two(two, third, SEEK_FIRST).missed_because, GSTAGE_MISSED_DAEMON_LOST);
}

TEST(a_run_has_its_given_id_only_if_all_daemons_say_so) {
    daemon_report two[] = {answer(ANSWER_STEP, 3, 1, 2), answer(ANSWER_STEP, 3, 1, 2)};
    two[0].answer.marks = (run_marks){.nonce = 100, .given_id = 42};
    two[1].answer.marks = (run_marks){.nonce = 11, .given_id = 42};
    assert_int_equal(reach_two(two, third, SEEK_FIRST).run_id, 42);
    two[1].answer.marks.given_id = 0;
    assert_int_equal(reach_two(two, third, SEEK_FIRST).run_id, run_id_from(111));
}

/* A daemon of a run that has ended. It has dropped the steps whose bits are not in `kept`. */
typedef struct model {
    uint64_t steps, kept;
    uint32_t ranks;
    bool lost;
} model;

static daemon_report ask_model(const model *m, uint32_t size, uint64_t step) {
    while (step < m->steps && !(m->kept >> step & 1))
        step++;
    return step < m->steps
               ? answer(ANSWER_STEP, step, m->ranks, size)
               : answer(m->lost ? ANSWER_LOST : ANSWER_CLOSED, m->steps, m->ranks, size);
}

/* The daemons answer in a random order, and the reader acts on the first agreement that is no wait.
 */
static step_agreement ask_models(const model *models, size_t count, uint32_t size, uint64_t step,
                                 uint64_t *seed) {
    daemon_report reports[MOST_DAEMONS];
    for (size_t i = 0; i < count; i++) {
        reports[i] = ask_model(&models[i], size, step);
        reports[i].answered = false;
    }
    step_agreement found = {.kind = AGREEMENT_WAIT};
    for (size_t left = count; left && found.kind == AGREEMENT_WAIT;) {
        daemon_report *next = &reports[random_below(seed, count)];
        left -= !next->answered;
        next->answered = true;
        found = step_agreement_reach(reports, count, &(seek_request){.target = {RUN, step}});
    }
    found.cause = NULL;
    return found;
}

TEST(a_reader_gets_exactly_the_steps_that_every_daemon_keeps) {
    uint64_t seed = 0;
    for (int round = 0; round < 5000; round++) {
        model models[MOST_DAEMONS] = {0};
        size_t count = 1 + random_below(&seed, MOST_DAEMONS);
        uint32_t size = 0;
        uint64_t whole = UINT64_MAX;
        bool is_clean = true;
        for (model *m = models; m < models + count; m++) {
            *m = (model){.ranks = 1 + (uint32_t)random_below(&seed, 3), .steps = STEPS};
            m->steps -= random_below(&seed, 6) ? 0 : random_below(&seed, STEPS + 1);
            m->lost = !random_below(&seed, 10);
            for (uint64_t step = 0; step < m->steps; step++)
                m->kept |= (uint64_t)(random_below(&seed, 8) != 0) << step;
            size += m->ranks;
            whole &= m->kept;
            is_clean &= !m->lost && m->steps == models->steps;
        }
        uint64_t got = 0;
        uint64_t step = 0;
        step_agreement found = ask_models(models, count, size, step, &seed);
        while (found.kind == AGREEMENT_STEP || found.kind == AGREEMENT_ASK) {
            got |= (uint64_t)(found.kind == AGREEMENT_STEP) << found.at.step;
            uint64_t next = found.at.step + (found.kind == AGREEMENT_STEP);
            assert_true(next > step);
            found = ask_models(models, count, size, step = next, &seed);
        }
        assert_int_equal(got, whole);
        assert_int_equal(found.kind, is_clean ? AGREEMENT_CLOSED : AGREEMENT_WRITER_LOST);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_needs_every_rank),
        cmocka_unit_test(different_offers_lead_to_a_step_that_both_can_have),
        cmocka_unit_test(a_run_is_closed_only_if_all_ranks_close_after_the_same_step),
        cmocka_unit_test(the_best_offer_is_chosen_once_all_have_answered),
        cmocka_unit_test(a_run_is_gone_once_all_have_denied_it),
        cmocka_unit_test(a_silent_daemon_is_reported_once_and_only_if_it_had_the_run),
        cmocka_unit_test(ranks_of_two_runs_are_never_taken_for_one),
        cmocka_unit_test(a_run_with_missing_ranks_ends_when_a_later_one_is_whole),
        cmocka_unit_test(a_run_has_its_given_id_only_if_all_daemons_say_so),
        cmocka_unit_test(a_reader_gets_exactly_the_steps_that_every_daemon_keeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
