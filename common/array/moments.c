#include "common/array/moments.h"

#include <math.h>

/* This is the pairwise update of Chan, Golub and LeVeque, which subtracts no large numbers. */
void moment_total_add(moment_total *total, const gstage_moments *more) {
    if (!more->count)
        return;
    uint64_t before = total->count;
    total->count += more->count;
    if (!before || !isfinite(total->mean) || !isfinite(more->mean)) {
        total->mean += more->mean;
        total->squares += more->squares;
        return;
    }
    long double distance = more->mean - total->mean;
    long double shift = distance * more->count / total->count;
    total->mean += shift;
    total->squares += more->squares + distance * shift * before;
}

/* The first pass finds the mean as a distance from one of the numbers, which makes it exact if they
 * are all equal. */
void moment_total_take(void *context, const double *numbers, size_t count) {
    gstage_moments own = {0};
    double origin = 0;
    for (size_t i = 0; i < count; i++) {
        if (isnan(numbers[i]))
            continue;
        if (!own.count++ && isfinite(numbers[i]))
            origin = numbers[i];
        own.mean += numbers[i] - origin;
    }
    own.mean = origin + own.mean / (double)own.count;
    for (size_t i = 0; i < count; i++)
        own.squares += isnan(numbers[i]) ? 0 : (numbers[i] - own.mean) * (numbers[i] - own.mean);
    moment_total_add(context, &own);
}
