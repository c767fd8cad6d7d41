/* Error bounds: what applies to a slab, and the surveys that turn a relative bound
 * into an absolute one. */
#include "daemon/ingest/ingest.h"

#include <float.h>
#include <math.h>

/* Of a larger block only pieces are read. Their range is no wider than the block's, so the bound
 * that follows is no looser than the one asked for. */
enum { WHOLE_BYTES = 32 << 20, MOST_THINNING = 16, PIECE_BYTES = 64 << 10, SURVEY_SLABS = 8192 };

/* A slab is not rounded if it has a missing value that the backend cannot keep exact. */
static void keep_missing_exact(item *slab) {
    const missing_set *missing = &slab->record.meaning.missing;
    gstage_type type = slab->record.info.type;
    slab->has_fill = missing_count_encoded(missing, type);
    if (slab->has_fill)
        slab->fill = element_bits(type, missing->values[0]);
    if (slab->codec == GSTAGE_CODEC_BOUNDED &&
        missing->count > missing_count_encoded(missing, type)) {
        slab->codec = GSTAGE_CODEC_LOSSLESS;
        slab->error_bound = slab->relative_bound = 0;
    }
}

static bool is_complex_scalar(const slab_info *info) {
    return !info->ndim && info->type >= GSTAGE_COMPLEX64;
}

void bounds_choose(const writer *w, item *slab) {
    const slab_info *info = &slab->record.info;
    coding wanted = config_coding(w->settings, w->stream, info->name);
    fill_describe(w, &slab->record, wanted.fill);
    slab->codec = is_complex_scalar(info) ? GSTAGE_CODEC_NONE : wanted.codec;
    if (slab->codec == GSTAGE_CODEC_BOUNDED) {
        if (info->type < GSTAGE_FLOAT16 || !info->ndim || !slab->segment) {
            slab->codec = GSTAGE_CODEC_LOSSLESS;
        } else {
            slab->error_bound = wanted.error_bound > 0 ? wanted.error_bound : DBL_MAX;
            slab->relative_bound = wanted.relative_bound;
        }
    }
    keep_missing_exact(slab);
}

void bounds_end_step(writer *w) {
    if (!w->declared_in_step)
        return;
    w->declared_in_step = false;
    item *first = w->undispatched;
    for (item *each = first; each; each = each->next)
        first = each->kind == ITEM_END_STEP ? each->next : first;
    for (item *each = first; each; each = each->next) {
        if (each->kind != ITEM_SLAB || each->tiles_given || each->surveyed)
            continue;
        fill_add_late(w, &each->record);
        keep_missing_exact(each);
    }
}

void bounds_note_scalar(slab_record *record, const void *chunk, size_t chunk_size) {
    size_t size = gstage_type_size(record->info.type);
    if (is_complex_scalar(&record->info) && chunk_size >= size) /* it is stored as it is */
        memcpy(record->meaning.scalar, (const char *)chunk + chunk_size - size, size);
}

typedef struct survey {
    encode_job job;
    writer *writer;
    VECTOR(gstage_tile) pieces;
    VECTOR(item *) slabs;
    VECTOR(size_t) ends; /* of each slab's pieces */
} survey;

static void list_pieces(survey *s, const item *slab) {
    const slab_info *info = &slab->record.info;
    size_t size = gstage_type_size(info->type);
    uint64_t bytes = slab_bytes(slab);
    uint64_t thinning =
        min_u64(divide_up(box_volume((int)info->ndim, info->block.count) * size, WHOLE_BYTES),
                MOST_THINNING);
    uint64_t length = thinning > 1 ? PIECE_BYTES : GSTAGE_TILE_BYTES;
    for (uint64_t i = 0; i * thinning * length < bytes; i++) {
        uint64_t scrambled = (uint32_t)(i * 0x9E3779B9) * thinning >> 32; /* favours no period */
        uint64_t start = (i * thinning + scrambled) * length;
        if (start >= bytes)
            break;
        must(VECTOR_PUSH(&s->pieces,
                         (gstage_tile){.data = slab->data + start,
                                       .type = info->type,
                                       .operation = GSTAGE_OP_FINITE_RANGE,
                                       .ndim = 1,
                                       .count = {(uint32_t)(min_u64(length, bytes - start) / size)},
                                       .pitch = {1},
                                       .has_fill = slab->has_fill,
                                       .fill = slab->fill}));
    }
    must(VECTOR_PUSH(&s->ends, s->pieces.count));
}

static void settle(item *slab, const gstage_range *range) {
    double half = range->known ? range->max.f / 2 - range->min.f / 2 : 0;
    /* The last factor makes up for rounding in this line. */
    slab->error_bound = fmin(slab->error_bound, half * slab->relative_bound * (2 - 0x1p-49));
    slab->relative_bound = 0;
    slab->jobs--;
    slab->readers--;
    if (slab->error_bound < DBL_MIN) {
        slab->codec = GSTAGE_CODEC_LOSSLESS;
        slab->error_bound = 0;
    }
}

/* If the backend has failed, no range is known, and the slabs are to be lossless. */
static void survey_finished(encode_job *done) {
    survey *s = (survey *)done;
    writer *w = s->writer;
    for (size_t i = 0, settled = 0, next = 0; i < s->slabs.count; i++) {
        const slab_info *info = &s->slabs.items[i]->record.info;
        if (info->block_id != w->surveyed_block)
            w->surveyed_range = (gstage_range){0};
        w->surveyed_block = info->block_id;
        for (; next < s->ends.items[i] && !done->error.status; next++)
            range_merge(info->type, &w->surveyed_range, &s->pieces.items[next].range);
        if (i + 1 < s->slabs.count && s->slabs.items[i + 1]->record.info.block_id == info->block_id)
            continue;
        while (settled <= i)
            settle(s->slabs.items[settled++], &w->surveyed_range);
    }
    free(s->pieces.items);
    free((void *)s->slabs.items);
    free(s->ends.items);
    free(s);
}

void bounds_survey(writer *w, item *first) {
    survey *s = must_allocate(sizeof *s);
    engine *on = first->engine;
    for (item *each = first; each && each->kind != ITEM_END_STEP && s->slabs.count < SURVEY_SLABS;
         each = each->next) {
        if (each->kind != ITEM_SLAB || each->relative_bound <= 0 || each->jobs ||
            each->engine != on || !slab_is_ready(w, each))
            continue;
        each->surveyed = true;
        each->jobs++;
        each->readers++;
        must(VECTOR_PUSH(&s->slabs, each));
        list_pieces(s, each);
    }
    s->writer = w;
    s->job.engine = on;
    s->job.finished = survey_finished;
    s->job.work = (gstage_job){.tiles = s->pieces.items, .tile_count = s->pieces.count};
    encoder_submit(w->owner->encoder, &s->job);
}
