#include "common/array/histogram.h"

/* The bin of a number that lies in one. */
static size_t search(const histogram *h, double number) {
    size_t first = 0;
    for (size_t left = h->bins; left > 1; left -= left / 2)
        first += h->edges[first + left / 2] <= number ? left / 2 : 0;
    return first;
}

ptrdiff_t histogram_find_bin(const histogram *h, double number) {
    if (number < h->edges[0])
        return -1;
    return (ptrdiff_t)(number > h->top ? h->bins : search(h, number));
}

static void widen(histogram *h, double least, double most) {
    h->least = least < h->least ? least : h->least;
    h->most = most > h->most ? most : h->most;
}

/* Each number's bin is first guessed as if all bins had one width. The edges then decide. */
static void count_numbers(histogram h, const double *numbers, size_t count) {
    double low = h.edges[0];
    double scale = (double)h.bins / (h.top - low);
    ptrdiff_t last = (ptrdiff_t)h.bins - 1;
    for (size_t i = 0; i < count; i++) {
        double number = numbers[i];
        if (!(number >= low && number <= h.top))
            continue;
        double guess = (number - low) * scale;
        ptrdiff_t bin = guess < (double)last ? (ptrdiff_t)guess : last;
        if (number < h.edges[bin] || (bin < last && number >= h.edges[bin + 1]))
            bin = (ptrdiff_t)search(&h, number);
        h.counts[bin]++;
    }
}

void histogram_take(void *context, const double *numbers, size_t count) {
    histogram *h = context;
    if (h->bins) {
        count_numbers(*h, numbers, count);
        return;
    }
    histogram own = *h;
    for (size_t i = 0; i < count; i++)
        widen(&own, numbers[i], numbers[i]);
    *h = own;
}

void histogram_merge(histogram *h, const histogram *other) {
    widen(h, other->least, other->most);
    for (size_t i = 0; i < h->bins; i++)
        h->counts[i] += other->counts[i];
}
