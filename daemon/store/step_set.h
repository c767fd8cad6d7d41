/* A set of step numbers, at two bits for each if they lie close together. All zero is empty. */
#ifndef DAEMON_STEP_SET_H
#define DAEMON_STEP_SET_H

#include "daemon/base.h"

#define NO_STEP UINT64_MAX

/* The numbers are divided into windows of this many, and each window has a word of bits. */
enum { WINDOW_STEPS = 64 };

typedef struct step_word {
    uint64_t window, bits;
} step_word;

typedef struct step_set {
    VECTOR(step_word) words; /* by window, from `first` on; none of them is without bits */
    size_t first;
    uint64_t count;
} step_set;

static inline uint64_t step_bit(uint64_t number) {
    return (uint64_t)1 << number % WINDOW_STEPS;
}

/* The lowest and the highest step of a word that has bits. */
static inline uint64_t step_word_first(step_word word) {
    return word.window * WINDOW_STEPS + (uint64_t)__builtin_ctzll(word.bits);
}

static inline uint64_t step_word_last(step_word word) {
    return word.window * WINDOW_STEPS + WINDOW_STEPS - 1 - (uint64_t)__builtin_clzll(word.bits);
}

void step_set_clear(step_set *set);
void step_set_add(step_set *set, uint64_t number);
void step_set_remove(step_set *set, uint64_t number);

/* The bits of one window. */
uint64_t step_set_word(const step_set *set, uint64_t window);
bool step_set_has(const step_set *set, uint64_t number);

/* The first step from this number on, and the last below it; or NO_STEP. */
uint64_t step_set_from(const step_set *set, uint64_t number);
uint64_t step_set_below(const step_set *set, uint64_t number);

/* The number of its steps from `first` up to `end`. */
uint64_t step_set_count(const step_set *set, uint64_t first, uint64_t end);

#endif
