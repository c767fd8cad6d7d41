#include "client/reader/read.h"

#include "client/reader/decode/place.h"
#include "client/reader/handle.h"
#include "client/reader/index/plan.h"
#include "client/reader/transport/transports.h"
#include "common/array/copy.h"

gstage_status reader_find_variable(gstage_reader *r, const char *name, variable **result,
                                   gstage_error *error) {
    TRY(reader_check_step(r, error));
    TRY(name_check("variable", name, error));
    TRY(catalog_find(r->catalog, name, result, error));
    if (*result)
        return GSTAGE_OK;
    char known[400] = "none";
    size_t length = 0;
    const char *other;
    for (size_t i = 0;
         length < sizeof known && !catalog_name_at(r->catalog, i, &other, NULL) && other; i++)
        length += (size_t)snprintf(known + length, sizeof known - length, "%s%s", i ? ", " : "",
                                   text_quote(other).text);
    return FAIL(error, GSTAGE_NOT_FOUND, "step %llu has no variable %s; it has %s%s",
                (unsigned long long)r->step.number, text_quote(name).text, known,
                length < sizeof known ? "" : "...");
}

static gstage_status prepare_target(gstage_reader *r, const gstage_request *request, read_target *t,
                                    read_plan *plan, gstage_error *error) {
    variable *found;
    bool needs_fill;
    TRY(reader_find_variable(r, request->name, &found, error));
    TRY(plan_request(found, request, t, plan, &needs_fill, error));
    return needs_fill ? place_fill_value(t, request->selection.fill, error) : GSTAGE_OK;
}

transfer reader_transfer(gstage_reader *r, tile_fetch_list *fetches) {
    const peer_list *peers = r->playback ? &(peer_list){0} : step_index_peers(r->index);
    return (transfer){.fetches = fetches->items,
                      .count = fetches->count,
                      .peers = peers->items,
                      .peer_count = peers->count,
                      .carried = catalog_describe(r->catalog).carried,
                      .recording = r->playback ? playback_files(r->playback) : NULL,
                      .decoder = r->decoder,
                      .tuning = &r->tuning,
                      .deadline = r->deadline,
                      .step = r->step.number,
                      .first_turn = (size_t)r->state.group.rank,
                      .is_lost = session_check_lost,
                      .context = r->session};
}

static gstage_status fetch_tiles(gstage_reader *r, tile_fetch_list *fetches, gstage_error *error) {
    transfer t = reader_transfer(r, fetches);
    gstage_status status = transports_fetch(&t, error);
    r->data_bytes += t.bytes;
    return status;
}

/* Whether a target wants all elements in a box of its variable. */
static bool wants_all(const read_target *t, const box *place) {
    box wanted;
    return read_target_select(t, place, &wanted) &&
           box_volume(t->ndim, wanted.count) == box_volume(t->ndim, place->count);
}

static void count_whole_tiles(gstage_reader *r, const tile_fetch_list *fetches) {
    bool wants_slab = false;
    VECTOR_EACH (each, fetches) {
        if (each == fetches->items || each->slab != each[-1].slab ||
            each->target != each[-1].target)
            wants_slab = wants_all(each->target, &each->slab->place);
        if (wants_slab) {
            tuning_count_tile(&r->tuning, 1, 1);
            continue;
        }
        box wanted = {{0}, {0}};
        fetch_request request = tile_fetch_request(each, &wanted);
        int ndim = (int)each->slab->ndim;
        tuning_count_tile(&r->tuning, box_volume(ndim, wanted.count),
                          box_volume(ndim, request.shape));
    }
}

gstage_status gstage_read_many(gstage_reader *r, const gstage_request *requests, size_t count,
                               gstage_error *error) {
    TRY(reader_check_step(r, error));
    if (count && !requests)
        return FAIL(error, GSTAGE_INVALID, "the requests are NULL");
    read_target *targets = calloc(count + 1, sizeof *targets);
    read_plan plan = {0};
    gstage_status status = targets ? GSTAGE_OK : FAIL_MEMORY(error);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count && !status; i++) {
        const gstage_array *to = &requests[i].destination;
        if (!(status = prepare_target(r, &requests[i], &targets[i], &plan, error)))
            bytes += box_volume(to->ndim, to->count) * gstage_type_size(to->type);
    }
    for (size_t i = 0; i < count && !status; i++)
        targets[i].past_cache = bytes >= COPY_PAST_CACHE_BYTES;
    VECTOR_EACH (each, &plan.parts)
        (*each)->past_cache = bytes >= COPY_PAST_CACHE_BYTES;
    count_whole_tiles(r, &plan.fetches);
    if (!status && plan.fetches.count)
        status = fetch_tiles(r, &plan.fetches, error);
    plan_free(&plan);
    free(targets);
    r->has_failed = status;
    return status;
}

gstage_status gstage_read(gstage_reader *r, const char *name, const gstage_selection *selection,
                          const gstage_array *destination, gstage_error *error) {
    variable *found;
    TRY(reader_check(r, error));
    r->has_failed = true; /* until the read is done */
    TRY(reader_find_variable(r, name, &found, error));
    if (!destination)
        return FAIL(error, GSTAGE_INVALID, "%s: the destination is NULL", text_quote(name).text);
    const gstage_variable *about = &found->about;
    if (!selection && destination->ndim == about->ndim &&
        memcmp(destination->count, about->shape, (size_t)about->ndim * sizeof(uint64_t)) != 0)
        return FAIL(error, GSTAGE_INVALID, "%s has shape %.200s, but the destination has %.200s",
                    text_quote(name).text, text_tuple(about->ndim, about->shape).text,
                    text_tuple(about->ndim, destination->count).text);
    gstage_request request = {name, selection ? *selection : (gstage_selection){.fill = NULL},
                              *destination};
    return gstage_read_many(r, &request, 1, error);
}
