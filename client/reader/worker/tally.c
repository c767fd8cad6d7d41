#include "client/reader/worker/tally.h"

bool outcomes_add(outcome_list *list, const buffer *bytes) {
    for (wire in = wire_reader((span){bytes->items, bytes->count}); wire_has_more(&in);) {
        work_outcome next = {0};
        wire_work_outcome(&in, &next);
        if (!in.failed && !VECTOR_PUSH(list, next))
            return false;
    }
    return true;
}

static int compare_streams(const work_outcome *a, const work_outcome *b) {
    int order = compare_u64(a->stream.size, b->stream.size);
    return order ? order : memcmp(a->stream.data, b->stream.data, a->stream.size);
}

/* Of several reports on one run, the furthest comes first. */
static int compare_outcomes(const void *left, const void *right) {
    const work_outcome *a = left;
    const work_outcome *b = right;
    int order = compare_streams(a, b);
    order = order ? order : compare_u64(a->id, b->id);
    return order ? order : compare_u64(b->state, a->state);
}

static void count_stream(stream_tally *tally, const work_outcome *first, const work_outcome *end) {
    bool is_unfinished = false;
    bool was_closed = false;
    bool is_old = false;
    for (const work_outcome *each = first; each < end; each++) {
        if (each > first && each->id == each[-1].id)
            continue;
        is_unfinished |= each->state == OUTCOME_UNFINISHED;
        was_closed |= each->state == OUTCOME_ENDED;
        is_old |= each->state == OUTCOME_ENDED && each->is_old;
        tally->missed += each->missed;
        tally->missed_because |= each->missed ? each->missed_because : 0;
    }
    tally->old += is_old;
    tally->unfinished += is_unfinished;
    tally->ended += !is_unfinished;
    if (!is_unfinished && !was_closed && !tally->cut_short++)
        memcpy(tally->first_cut_short, first->stream.data, first->stream.size);
}

stream_tally outcomes_count(outcome_list *list) {
    stream_tally tally = {0};
    VECTOR_SORT(list, compare_outcomes);
    for (size_t first = 0, end = 0; first < list->count; first = end) {
        while (end < list->count && !compare_streams(&list->items[first], &list->items[end]))
            end++;
        count_stream(&tally, list->items + first, list->items + end);
    }
    return tally;
}
