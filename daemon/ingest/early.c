#include "daemon/ingest/early.h"

#include "daemon/ingest/bounds.h"

void early_choose(const ingest_context *shared, const queue *q, uint64_t step_bytes) {
    const share_table *shares = store_shares(shared->store);
    for (item *each = queue_after_last_end(q, false); each; each = item_next(each)) {
        slab *s = item_slab(each);
        if (!s || each->key || !slab_is_waiting(s) || !slab_is_on_gpu(s))
            continue;
        s->is_published_early =
            step_bytes >= engine_describe(s->engine)->slow_bytes && s->codec == GSTAGE_CODEC_NONE &&
            !s->host_encodes && !is_complex_scalar(&s->record.info) &&
            shares_gpu_is_wanted(shares, engine_describe(s->engine)->about.uuid) &&
            shares_arena_at(shares, s->data);
    }
}

void early_end(const ingest_context *shared, slab *s) {
    VECTOR_EACH (each, &s->landed)
        piece_end_landing(shared->store, *each, true);
    VECTOR_CLEAR(&s->landed);
}
