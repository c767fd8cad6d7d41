#include "daemon/ingest/slab.h"

#include <math.h>

#define TO(state) (1U << SLAB_##state)

static const unsigned transitions[SLAB_STATES] = {
    [SLAB_NEW] = TO(NEEDS_RANGE) | TO(READY),
    /* A missing value that is declared late can make a slab lossless, and so ready. */
    [SLAB_NEEDS_RANGE] = TO(SCANNING) | TO(DOWNLOADING) | TO(READY) | TO(DROPPED),
    [SLAB_SCANNING] = TO(READY) | TO(DROPPED),
    [SLAB_DOWNLOADING] = TO(NEEDS_RANGE) | TO(READY) | TO(DROPPED),
    [SLAB_READY] = TO(DOWNLOADING) | TO(PARTLY_SUBMITTED) | TO(SUBMITTED) | TO(DROPPED),
    [SLAB_PARTLY_SUBMITTED] = TO(PARTLY_SUBMITTED) | TO(SUBMITTED) | TO(DROPPED),
    [SLAB_SUBMITTED] = TO(CONSUMED),
    [SLAB_DROPPED] = TO(CONSUMED),
    [SLAB_CONSUMED] = TO(DONE),
};

bool slab_transition_is_legal(slab_state from, slab_state to) {
    return transitions[from] >> to & 1;
}

/* The state to which the slab's job counts move it on; or its own, if it has to stay. */
static slab_state state_after_jobs(const slab *s) {
    if ((s->state == SLAB_SUBMITTED || s->state == SLAB_DROPPED) && !s->reading_jobs)
        return SLAB_CONSUMED;
    return s->state == SLAB_CONSUMED && !s->jobs ? SLAB_DONE : s->state;
}

/* A backend that finds bounds itself would count the ghost cells. */
static bool needs_scan(const slab *s) {
    return s->relative_bound > 0 &&
           (s->block_has_ghosts || !engine_describe(s->engine)->finds_bounds);
}

void slab_set_state(slab *s, slab_state next) {
    do {
        assert(slab_transition_is_legal(s->state, next));
        s->state = next;
        assert(!slab_is_waiting(s) || (!s->jobs && !s->submitted_tiles));
        assert(next != SLAB_READY || !needs_scan(s));
        assert(next != SLAB_SUBMITTED || s->submitted_tiles == s->tile_count);
    } while ((next = state_after_jobs(s)) != s->state);
}

void slab_set_waiting(slab *s) {
    slab_state next = needs_scan(s) ? SLAB_NEEDS_RANGE : SLAB_READY;
    if (next != s->state)
        slab_set_state(s, next);
}

void slab_begin_job(slab *s, slab_state during) {
    assert(s->engine && slab_has_arrived(s));
    s->jobs++;
    s->reading_jobs++;
    s->placing_jobs++;
    slab_set_state(s, during);
}

void slab_end_placing(slab *s) {
    assert(s->placing_jobs);
    s->placing_jobs--;
}

void slab_end_reading(slab *s) {
    assert(s->reading_jobs);
    s->reading_jobs--;
    if (state_after_jobs(s) != s->state)
        slab_set_state(s, state_after_jobs(s));
}

void slab_end_job(slab *s) {
    assert(s->jobs > s->reading_jobs && s->jobs > s->placing_jobs);
    s->jobs--;
    if (s->state == SLAB_SCANNING || s->state == SLAB_DOWNLOADING)
        slab_set_waiting(s);
    else if (state_after_jobs(s) != s->state)
        slab_set_state(s, state_after_jobs(s));
}

void slab_describe_tile(slab *s, uint64_t number, const gstage_tile *tile) {
    assert(number < s->tile_count);
    if (!s->rows) {
        s->rows = must_allocate(s->tile_count * (sizeof *s->rows + sizeof *s->moments));
        s->moments = (moment_row *)(s->rows + s->tile_count);
    }
    const gstage_moments *taken = &tile->moments;
    s->rows[number] = tile_row_make(&tile->range, tile->chunk_size);
    s->moments[number] = (moment_row){taken->mean, taken->squares, (uint32_t)taken->count};
    s->lacks_moments |= tile->range.known && !taken->count;
    if (tile->codec == GSTAGE_CODEC_BOUNDED)
        s->applied_bound = fmax(s->applied_bound, tile->error_bound);
}
