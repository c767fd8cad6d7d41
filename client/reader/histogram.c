/* Histograms. The index settles the tiles that it can, and their daemons count the others. Tiles
 * that are here already, are in a recording, or count only in part, are counted by the reader. */
#include "client/reader/handle.h"
#include "client/reader/index/plan.h"
#include "client/reader/index/summary.h"
#include "client/reader/read.h"
#include "client/reader/scan.h"
#include "client/reader/transport/remote_count.h"
#include "common/wire/bins.h"

#include <math.h>

/* Returns true if the tile need not be decoded: it has nothing for the bins, or all of it lies in
 * one, to which it has now been added. Without bins, the histogram's two edges are values that the
 * extremes are known to reach. */
static bool settle(const variable *v, const tile_fetch *tile, bool is_whole, histogram *h) {
    double low;
    double high;
    if (!summary_bounds(tile->slab, tile->tile, &low, &high))
        return true;
    if (!h->bins)
        return low > h->edges[0] && high < h->top;
    ptrdiff_t bin = histogram_find_bin(h, low);
    if (bin != histogram_find_bin(h, high))
        return false;
    if (bin < 0 || bin == (ptrdiff_t)h->bins)
        return true;
    gstage_moments moments;
    if (!is_whole || !summary_moments(v, tile->slab, tile->tile, &moments))
        return false;
    h->counts[bin] += moments.count;
    return true;
}

static bool is_for_daemon(const slab *s) {
    return (!s->carried || s->located) && !s->chunks.size;
}

/* Keeps in the list the tiles that daemons are to count, and moves those for the reader to `own`.
 */
static bool divide_tiles(const variable *v, histogram *h, tile_fetch_list *tiles,
                         region_list *own) {
    size_t kept = 0;
    VECTOR_EACH (each, tiles) {
        gstage_region part;
        bool is_whole = tile_fetch_part(each, &part);
        if (settle(v, each, is_whole, h))
            continue;
        if (is_whole && is_for_daemon(each->slab))
            tiles->items[kept++] = *each;
        else if (!VECTOR_PUSH(own, part))
            return false;
    }
    tiles->count = kept;
    return true;
}

static gstage_status count_variable(gstage_reader *r, const variable *v, histogram *h,
                                    gstage_error *error) {
    read_target target;
    read_plan plan = {0};
    region_list own = {0};
    gstage_status status = plan_region(v, NULL, &target, &plan, error);
    if (!status && !divide_tiles(v, h, &plan.fetches, &own))
        status = FAIL_MEMORY(error);
    if (!status && plan.fetches.count) {
        transfer t = reader_transfer(r, &plan.fetches);
        status = remote_count(&t, &v->missing, h, error);
        r->has_failed = status;
        r->data_bytes += t.bytes;
    }
    if (!status)
        status = scan_boxes(r, v, &own, histogram_take, h, error);
    plan_free(&plan);
    free(own.items);
    return status;
}

static gstage_status find_for_bins(gstage_reader *r, const char *name, size_t bins, bool has_arrays,
                                   variable **v, gstage_error *error) {
    TRY(reader_find_variable(r, name, v, error));
    if (!bins || bins > GSTAGE_MAX_BINS)
        return FAIL(error, bins ? GSTAGE_TOO_LARGE : GSTAGE_INVALID,
                    "%s: a histogram has 1 to %d bins, not %zu", text_quote(name).text,
                    GSTAGE_MAX_BINS, bins);
    return has_arrays ? GSTAGE_OK
                      : FAIL(error, GSTAGE_INVALID, "%s: the edges or the counts are NULL",
                             text_quote(name).text);
}

gstage_status gstage_histogram(gstage_reader *r, const char *name, size_t bins, const double *edges,
                               uint64_t *counts, gstage_error *error) {
    variable *v;
    TRY(find_for_bins(r, name, bins, edges && counts, &v, error));
    for (size_t i = 0; i < bins; i++)
        if (!(edges[i] <= edges[i + 1]))
            return FAIL(error, GSTAGE_INVALID, "%s: the edges must rise, but %g is followed by %g",
                        text_quote(name).text, edges[i], edges[i + 1]);
    memset(counts, 0, bins * sizeof *counts);
    /* If the bins are too many for one request, each stretch of them takes a pass. */
    for (size_t first = 0; first < bins; first += COUNT_MOST_BINS) {
        size_t end = min_u64(first + COUNT_MOST_BINS, bins);
        double top = end == bins ? edges[end] : nextafter(edges[end], -INFINITY);
        histogram some = {.bins = end - first, edges + first, top, counts + first};
        if (end == bins || edges[first] < edges[end])
            TRY(count_variable(r, v, &some, error));
    }
    return GSTAGE_OK;
}

/* The least and the greatest number that a read gives. They are the ends of the range, unless the
 * values were rounded; then the tiles near those ends are searched. */
static gstage_status find_extremes(gstage_reader *r, const variable *v, double ends[2],
                                   gstage_error *error) {
    gstage_variable about;
    TRY(gstage_find_variable(r, v->about.name, &about, error));
    ends[0] = about.range.known ? gstage_value_as_double(about.type, about.range.min) : 0;
    ends[1] = about.range.known ? gstage_value_as_double(about.type, about.range.max) : 1;
    if (isinf(ends[0]) || isinf(ends[1]))
        return FAIL(error, GSTAGE_INVALID, "%s has infinite values, so its bins need a range",
                    text_quote(about.name).text);
    double reached = ends[0] + summary_margin(about.type, about.error_bound, ends[0]);
    double top = ends[1] - summary_margin(about.type, about.error_bound, ends[1]);
    if (!about.range.known || (reached == ends[0] && top == ends[1]))
        return GSTAGE_OK;
    histogram extremes = {0, &reached, top, NULL, INFINITY, -INFINITY};
    TRY(count_variable(r, v, &extremes, error));
    ends[0] = extremes.least;
    ends[1] = extremes.most;
    return GSTAGE_OK;
}

static double rounded(double number, bool to_float) {
    volatile double result = to_float ? (float)number : number; /* which no compiler may fuse */
    return result;
}

gstage_status gstage_find_edges(gstage_reader *r, const char *name, const double *range,
                                size_t bins, double *edges, gstage_error *error) {
    variable *v;
    TRY(find_for_bins(r, name, bins, edges, &v, error));
    double ends[2];
    if (range)
        memcpy(ends, range, sizeof ends);
    else
        TRY(find_extremes(r, v, ends, error));
    /* NumPy's edges of float32 values are float32, and so is its arithmetic on their extremes. */
    bool is_float = v->about.type == GSTAGE_FLOAT32;
    bool in_floats = is_float && !range && v->about.range.known;
    double widening = ends[0] == ends[1] ? 0.5 : 0;
    double low = rounded(ends[0] - widening, in_floats);
    double high = rounded(ends[1] + widening, in_floats);
    double width = rounded(rounded(high - low, in_floats) / (double)bins, in_floats);
    for (size_t i = 0; i <= bins; i++) {
        double edge = !i ? low : i < bins ? low + rounded((double)i * width, in_floats) : high;
        edges[i] = rounded(edge, is_float);
        if (!isfinite(edges[i]) || (i && edges[i] <= edges[i - 1]))
            return FAIL(error, GSTAGE_INVALID, "%s: %.17g to %.17g cannot be cut into %zu bins",
                        text_quote(name).text, ends[0], ends[1], bins);
    }
    return GSTAGE_OK;
}
