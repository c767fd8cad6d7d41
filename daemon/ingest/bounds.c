#include "daemon/ingest/bounds.h"

#include "common/codec/relative_bound.h"

#include <float.h>

static void make_lossless(slab *s) {
    s->codec = GSTAGE_CODEC_LOSSLESS;
    s->error_bound = s->relative_bound = 0;
}

/* A slab is not rounded if it has a missing value that the backend cannot keep exact. */
static void keep_missing_exact(slab *s) {
    const missing_set *missing = &s->record.meaning.missing;
    gstage_type type = s->record.info.type;
    s->has_fill = missing_count_encoded(missing, type);
    if (s->has_fill)
        s->fill = element_bits(type, missing->values[0]);
    if (s->codec == GSTAGE_CODEC_BOUNDED && missing->count > missing_count_encoded(missing, type))
        make_lossless(s);
}

/* Ghost cells may never have been set, and so must not widen a relative bound. */
static void find_interior(slab *s, const declarations *declared) {
    const slab_info *info = &s->record.info;
    int ndim = (int)info->ndim;
    box inner = declarations_find_interior(declared, info);
    s->block_has_ghosts = box_volume(ndim, inner.count) < box_volume(ndim, info->block.count);
    for (int axis = 0; axis < ndim; axis++)
        inner.start[axis] -= info->block.start[axis];
    if (!box_intersect(ndim, &inner, &info->slab, &s->interior))
        make_lossless(s);
    for (int axis = 0; axis < ndim; axis++)
        s->interior.start[axis] -= info->slab.start[axis];
}

void bounds_choose(slab *s, const coding *wanted, const declarations *declared) {
    const slab_info *info = &s->record.info;
    declarations_apply(declared, &s->record, wanted->fill);
    s->codec = is_complex_scalar(info) ? GSTAGE_CODEC_NONE : wanted->codec;
    if (s->codec == GSTAGE_CODEC_BOUNDED) {
        s->error_bound = wanted->error_bound > 0 ? wanted->error_bound : DBL_MAX;
        s->relative_bound = wanted->relative_bound;
        if (info->type < GSTAGE_FLOAT16 || !info->ndim || !s->engine)
            make_lossless(s);
    }
    if (s->relative_bound > 0)
        find_interior(s, declared);
    keep_missing_exact(s);
    slab_set_waiting(s);
}

void bounds_revise(slab *s, const declarations *declared) {
    if (!slab_is_waiting(s) || s->was_scanned)
        return;
    declarations_apply_late(declared, &s->record);
    keep_missing_exact(s);
    slab_set_waiting(s);
}

void bounds_apply_range(slab *s, const gstage_range *range) {
    s->error_bound = relative_bound_apply(s->error_bound, s->relative_bound, range);
    s->relative_bound = 0;
    s->was_scanned = true;
    if (s->error_bound <= 0)
        make_lossless(s);
}
