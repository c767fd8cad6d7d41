#include "client/reader/worker/round.h"

#include "common/codec/chunk.h"
#include "common/os/process_start.h"

#include <math.h>
#include <stdatomic.h>

#define POLL_SECONDS 1.0

/* When rounds were over in this process, by their groups' checksums. */
static _Atomic double rounds_over_at[256];

static _Atomic double *last_round_of(const char *group) {
    return &rounds_over_at[chunk_checksum(group, strlen(group)) % LENGTH(rounds_over_at)];
}

double round_find_start(const char *group) {
    double over_at = *last_round_of(group);
    double began = clock_now() - process_age();
    return over_at > 0 ? fmax(over_at, began) : began;
}

static void add_up(work_round *r, dealers *all) {
    outcome_list list = {0};
    bool is_whole = outcomes_add(&list, &all->legacy);
    DEALERS_EACH(each, all)
    is_whole = is_whole && outcomes_add(&list, &each->outcomes);
    all->is_out_of_memory |= !is_whole;
    r->tally = is_whole ? outcomes_count(&list) : (stream_tally){0};
    free(list.items);
    all->has_news = false;
}

/* Before the round can be over, some daemon has to count its even share of the streams that are
 * left. So none has to report sooner. */
static void set_thresholds(const work_round *r, dealers *all) {
    uint64_t daemons = 0;
    DEALERS_EACH(each, all)
    daemons += dealer_is_awaited(each);
    uint64_t share = divide_up(r->expect - r->tally.ended, max_u64(daemons, 1));
    DEALERS_EACH(each, all) {
        if (each->wanted_endings && each->wanted_endings <= each->endings + share)
            continue;
        each->wanted_endings = each->endings + share;
        dealer_repeat(all, each);
    }
}

/* The whole outcomes at the front that fit into one message. */
static span first_outcomes(span rest) {
    wire in = wire_reader(rest);
    while (wire_has_more(&in) && rest.size - in.in.size < WORK_MAX_PAYLOAD - KIB)
        wire_work_outcome(&in, &(work_outcome){0});
    return (span){rest.data, rest.size - in.in.size};
}

/* Other workers may never have met a daemon that has gone, so one that stays gets its outcomes. */
static void pass_on_legacy(work_round *r, dealers *all) {
    dealer *keeper = NULL;
    DEALERS_EACH(each, all)
    if (dealer_is_usable(each) && (!keeper || each->link->id == r->keeper))
        keeper = each;
    if (!keeper)
        return;
    if (keeper->link->id != r->keeper)
        r->kept_bytes = 0;
    r->keeper = keeper->link->id;
    while (r->kept_bytes < all->legacy.count) {
        span next = first_outcomes(
            (span){all->legacy.items + r->kept_bytes, all->legacy.count - r->kept_bytes});
        dealer_ask_with(all, keeper, WANT_KEEPING, next);
        r->kept_bytes += next.size;
    }
}

static bool count_afresh(work_round *r, dealers *all, deadline *limit) {
    bool is_done = dealers_ask_all(all, WANT_OUTCOMES, limit);
    add_up(r, all);
    all->has_news = true; /* The thresholds have to be set again. */
    return is_done;
}

/* A poll is spared the list of all runs. */
bool round_refresh(work_round *r, dealers *all, deadline *limit) {
    r->knows_unfinished = r->expect && limit->seconds >= POLL_SECONDS;
    if (r->knows_unfinished)
        return count_afresh(r, all, limit);
    DEALERS_EACH(each, all)
    each->wanted_endings = r->expect ? each->endings + 1 : 0;
    return dealers_ask_all(all, WANT_NOTHING, limit);
}

static void forget_outcomes(work_round *r, dealers *all) {
    all->legacy.count = r->kept_bytes = 0;
    map_clear(&all->legacy_ids);
    DEALERS_EACH(each, all)
    each->outcomes.count = 0;
}

gstage_status round_review(work_round *r, dealers *all, deadline *limit) {
    if (!r->expect || !all->has_news)
        return GSTAGE_OK;
    pass_on_legacy(r, all);
    add_up(r, all);
    if (r->tally.old >= r->expect) {
        bool is_told = dealers_ask_all(all, WANT_FORGETTING, limit);
        forget_outcomes(r, all);
        if (!is_told || !count_afresh(r, all, limit))
            return GSTAGE_INTERRUPTED;
    }
    /* A stream that has ended may have begun again since. */
    if (r->tally.ended >= r->expect && !count_afresh(r, all, limit))
        return GSTAGE_INTERRUPTED;
    if (r->tally.ended < r->expect) {
        all->has_news = false;
        set_thresholds(r, all);
        return GSTAGE_OK;
    }
    pass_on_legacy(r, all);
    if (!dealers_ask_all(all, WANT_ROUND_OVER, limit))
        return GSTAGE_INTERRUPTED;
    *last_round_of(all->identity.group) = all->started_at = clock_now();
    forget_outcomes(r, all);
    return GSTAGE_END_OF_STREAM;
}
