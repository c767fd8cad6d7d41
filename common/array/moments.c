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
