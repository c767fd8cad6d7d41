#include "client/reader/recording/matching.h"

#include "common/error.h"
#include "common/wire/protocol.h"

/* The clocks of two nodes are allowed to differ by this much. */
enum { SLACK_MS = 1000 };

bool shares_overlap(const run_share *a, const run_share *b) {
    for (size_t i = 0, j = 0; i < a->ranks.count && j < b->ranks.count;) {
        int order = compare_u64(a->ranks.items[i], b->ranks.items[j]);
        if (!order)
            return true;
        i += order < 0;
        j += order > 0;
    }
    return false;
}

static int compare_keys(const recorded_run *a, const recorded_run *b) {
    int order = strcmp(a->stream, b->stream);
    order = order ? order : compare_u64(a->key, b->key);
    return order ? order : compare_u64(a->size, b->size);
}

/* A daemon that takes a run over works out when it was opened, and may come to a time just before
 * that of the share which it continues. */
static uint64_t begun_ms(const run_share *share) {
    return max_u64(share->about.opened_ms, share->about.resumed ? share->log->first_ms : 0);
}

static int compare_openings(const run_share *a, const run_share *b) {
    int order = compare_u64(begun_ms(a), begun_ms(b));
    return order ? order : compare_u64(a->number, b->number);
}

static int compare_shares(const void *left, const void *right) {
    const run_share *a = *(run_share *const *)left;
    const run_share *b = *(run_share *const *)right;
    int order = compare_keys(&a->about, &b->about);
    return order ? order : compare_openings(a, b);
}

static int compare_runs(const void *left, const void *right) {
    const matched_run *a = left;
    const matched_run *b = right;
    int order = strcmp(matched_about(a)->stream, matched_about(b)->stream);
    return order ? order : compare_openings(a->shares.items[0], b->shares.items[0]);
}

/* The run that is being put together from the shares of one key. */
typedef struct gathering {
    matched_runs *runs;
    bool needs_same_time; /* a share joins only if its daemon ran while one of the others did */
    uint8_t *has_rank;    /* a bit for each */
    run_marks marks;
    uint64_t daemons_ms, active_ms; /* until when its daemons ran, and added to it */
    bool is_closed;                 /* on all of them */
} gathering;

static size_t count_new_ranks(const gathering *g, const run_share *share) {
    size_t count = 0;
    VECTOR_EACH (rank, &share->ranks)
        count += !(g->has_rank[*rank / 8] >> *rank % 8 & 1);
    return count;
}

/* Ranks keep their nonces when they go to another daemon, and do not go on once they have closed.
 */
static bool continues_run(const matched_run *run, const run_share *share) {
    size_t bytes = share->ranks.count * sizeof *share->ranks.items;
    VECTOR_EACH (each, &run->shares) {
        const run_share *earlier = *each;
        bool has_same_ranks = earlier->ranks.count == share->ranks.count &&
                              !memcmp(earlier->ranks.items, share->ranks.items, bytes);
        if (has_same_ranks
                ? earlier->about.nonce != share->about.nonce
                : earlier->about.state == RECORDED_CLOSED && shares_overlap(earlier, share))
            return false;
    }
    return true;
}

static bool belongs_to_run(const gathering *g, const matched_run *run, const run_share *share) {
    if (count_new_ranks(g, share) < share->ranks.count)
        return share->about.resumed && continues_run(run, share);
    bool is_contemporary =
        share->log->first_ms <= g->daemons_ms || share->log->first_ms - g->daemons_ms <= SLACK_MS;
    return is_contemporary || (g->is_closed && !g->needs_same_time);
}

static bool add_share(gathering *g, matched_run *run, run_share *share) {
    size_t added = count_new_ranks(g, share);
    run_marks marks = {.nonce = share->about.nonce, .given_id = share->about.given_id};
    if (!run->ranks)
        g->marks = marks;
    else if (added)
        run_marks_merge(&g->marks, &marks);
    VECTOR_EACH (rank, &share->ranks)
        g->has_rank[*rank / 8] |= (uint8_t)(1 << *rank % 8);
    run->id = run_marks_id(&g->marks);
    run->ranks += (uint32_t)added;
    run->has_overlap |= added < share->ranks.count;
    g->daemons_ms = max_u64(g->daemons_ms, share->log->is_alive ? UINT64_MAX : share->log->last_ms);
    g->active_ms = max_u64(g->active_ms, share->last_ms);
    g->is_closed &= share->about.state == RECORDED_CLOSED;
    return VECTOR_PUSH(&run->shares, share);
}

static void forget_ranks(gathering *g, const matched_run *run) {
    VECTOR_EACH (share, &run->shares)
        VECTOR_EACH (rank, &(*share)->ranks)
            g->has_rank[*rank / 8] = 0;
}

static bool has_all_ranks(const run_share *share) {
    return share->ranks.count == share->about.size;
}

/* Two runs of one key that were written at the same time, each on several daemons, may have had
 * their shares in any order. */
static bool begin_run(gathering *g, matched_run *before, const run_share *share) {
    bool is_ambiguous = before && share->about.opened_ms < g->active_ms && !has_all_ranks(share) &&
                        !has_all_ranks(before->shares.items[0]);
    if (before) {
        before->is_ambiguous |= is_ambiguous;
        forget_ranks(g, before);
    }
    g->daemons_ms = g->active_ms = 0;
    g->is_closed = true;
    return VECTOR_PUSH(g->runs, (matched_run){.is_ambiguous = is_ambiguous});
}

/* The shares have one key, and are in the order of their opening. */
static bool gather_runs(gathering *g, run_share *const *shares, size_t count) {
    matched_run *run = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!(run && belongs_to_run(g, run, shares[i])) && !begin_run(g, run, shares[i]))
            return false;
        run = &g->runs->items[g->runs->count - 1];
        if (!add_share(g, run, shares[i]))
            return false;
    }
    if (run)
        forget_ranks(g, run);
    return true;
}

static void drop_runs(matched_runs *runs, size_t first) {
    while (runs->count > first)
        free((void *)runs->items[--runs->count].shares.items);
}

/* Nodes may have written one after the other. But if that leaves some run without all of its ranks,
 * it may as well have joined the shares of two jobs, and only those of one time are joined. */
static bool match_key(gathering *g, run_share *const *shares, size_t count) {
    size_t first = g->runs->count;
    g->needs_same_time = false;
    if (!gather_runs(g, shares, count))
        return false;
    for (size_t i = first; i < g->runs->count; i++)
        g->needs_same_time |= g->runs->items[i].ranks < shares[0]->about.size;
    if (!g->needs_same_time)
        return true;
    drop_runs(g->runs, first);
    return gather_runs(g, shares, count);
}

/* Two jobs may have given their runs the same id, which then stays with the first. */
static bool make_ids_differ(matched_runs *runs) {
    map taken = {0};
    bool whole = true;
    VECTOR_EACH (run, runs) {
        if (matching_begins_stream(runs, run))
            map_clear(&taken);
        if (map_get(&taken, run->id))
            run->id = run_id_from(matched_about(run)->nonce + matched_about(run)->opened_ms);
        whole &= map_put(&taken, run->id, run);
    }
    map_clear(&taken);
    return whole;
}

gstage_status matching_find_runs(const survey *s, matched_runs *runs, gstage_error *error) {
    drop_runs(runs, 0);
    share_list shares = {0};
    uint32_t most_ranks = 0;
    bool whole = true;
    VECTOR_EACH (each, &s->shares) {
        const recorded_run *about = &(*each)->about;
        most_ranks = (uint32_t)max_u64(most_ranks, about->size);
        if (about->size && (!s->stream[0] || !strcmp(s->stream, about->stream)))
            whole &= VECTOR_PUSH(&shares, *each);
    }
    VECTOR_SORT(&shares, compare_shares);
    gathering g = {.runs = runs, .has_rank = calloc(most_ranks / 8 + 1, 1)};
    whole = whole && g.has_rank;
    for (size_t first = 0, end = 0; whole && first < shares.count; first = end) {
        while (end < shares.count &&
               !compare_keys(&shares.items[first]->about, &shares.items[end]->about))
            end++;
        whole = match_key(&g, shares.items + first, end - first);
    }
    free(g.has_rank);
    free((void *)shares.items);
    if (whole)
        VECTOR_SORT(runs, compare_runs);
    if (whole && make_ids_differ(runs))
        return GSTAGE_OK;
    drop_runs(runs, 0);
    return FAIL_MEMORY(error);
}

void matching_clear(matched_runs *runs) {
    drop_runs(runs, 0);
    VECTOR_CLEAR(runs);
}
