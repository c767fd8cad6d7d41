#include "daemon/store/step_set.h"

#include "daemon/vector.h"

void step_set_clear(step_set *set) {
    free(set->words.items);
    *set = (step_set){0};
}

static size_t find_word(const step_set *set, uint64_t window) {
    return VECTOR_PLACE(&set->words, set->first, window);
}

uint64_t step_set_word(const step_set *set, uint64_t window) {
    size_t index = find_word(set, window);
    bool is_there = index < set->words.count && set->words.items[index].window == window;
    return is_there ? set->words.items[index].bits : 0;
}

bool step_set_has(const step_set *set, uint64_t number) {
    return step_set_word(set, number / WINDOW_STEPS) & step_bit(number);
}

void step_set_add(step_set *set, uint64_t number) {
    uint64_t window = number / WINDOW_STEPS;
    size_t index = find_word(set, window);
    if (index == set->words.count || set->words.items[index].window != window)
        VECTOR_INSERT(&set->words, index, (step_word){window, 0});
    set->count += !(set->words.items[index].bits & step_bit(number));
    set->words.items[index].bits |= step_bit(number);
}

void step_set_remove(step_set *set, uint64_t number) {
    if (!step_set_has(set, number))
        return;
    size_t index = find_word(set, number / WINDOW_STEPS);
    set->count--;
    if (!(set->words.items[index].bits &= ~step_bit(number)))
        VECTOR_REMOVE_NEAR_FRONT(&set->words, &set->first, index);
}

/* The word at `index`, without the steps below `first` and those from `end` on. */
static step_word trim_word(const step_set *set, size_t index, uint64_t first, uint64_t end) {
    step_word word = set->words.items[index];
    if (word.window == first / WINDOW_STEPS)
        word.bits &= ~(step_bit(first) - 1);
    if (word.window >= end / WINDOW_STEPS)
        word.bits &= word.window == end / WINDOW_STEPS ? step_bit(end) - 1 : 0;
    return word;
}

uint64_t step_set_from(const step_set *set, uint64_t number) {
    for (size_t index = find_word(set, number / WINDOW_STEPS); index < set->words.count; index++) {
        step_word word = trim_word(set, index, number, NO_STEP);
        if (word.bits)
            return step_word_first(word);
    }
    return NO_STEP;
}

uint64_t step_set_below(const step_set *set, uint64_t number) {
    for (size_t index = find_word(set, number / WINDOW_STEPS + 1); index-- > set->first;) {
        step_word word = trim_word(set, index, 0, number);
        if (word.bits)
            return step_word_last(word);
    }
    return NO_STEP;
}

uint64_t step_set_count(const step_set *set, uint64_t first, uint64_t end) {
    uint64_t count = 0;
    for (size_t index = find_word(set, first / WINDOW_STEPS);
         index < set->words.count && set->words.items[index].window <= end / WINDOW_STEPS; index++)
        count += (uint64_t)__builtin_popcountll(trim_word(set, index, first, end).bits);
    return count;
}
