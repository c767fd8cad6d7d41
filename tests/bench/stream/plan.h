/* The order of a measurement's steps, which writers and readers have to agree on.
 *
 * Steps come in stretches. All processes meet before and after each, and readers check values only
 * while the writers wait for that. So checking costs neither time nor rate, and no writer gets
 * ahead by it. */
#ifndef BENCH_PLAN_H
#define BENCH_PLAN_H

#include "common/util.h"
#include "tests/bench/stream/settings.h"

typedef struct plan {
    size_t warm, rounds; /* the rounds that are not timed, and those after them that are */
    size_t steps;        /* in a round's stretch */
    double pause;        /* seconds for which a writer sleeps after each step */
    double compute;      /* seconds for which it simulates after each step */
    bool stored;         /* readers begin only when the stretch is in the store */
    bool has_lone_step;  /* a round begins with one step alone, which times the way to the reader */
} plan;

static inline plan plan_from_settings(void) {
    plan p = {.warm = setting_number("warm", 1),
              .rounds = setting_number("rounds", 3),
              .steps = setting_number("steps", 8),
              .pause = setting_real("pause_ms", 0) * 1e-3,
              .compute = setting_real("compute_ms", 0) * 1e-3,
              .stored = setting_number("stored", 0)};
    p.has_lone_step = p.steps > 1 && p.pause <= 0 && p.compute <= 0 && !p.stored;
    return p;
}

static inline double cpu_seconds(clockid_t clock) {
    struct timespec used = {0};
    clock_gettime(clock, &used);
    return (double)used.tv_sec + (double)used.tv_nsec * 1e-9;
}

#endif
