/* A way to get steps from writers to readers: gstage in one of its languages, or a peer. Each
 * program is linked with one. Every function ends the program if it fails. */
#ifndef BENCH_STAGING_H
#define BENCH_STAGING_H

#include "tests/bench/stream/workload.h"

#ifdef __cplusplus
extern "C" {
#endif

void staging_open_writer(const workload *w);
void staging_write(const workload *w, const char *values);

/* Waits until the steps are in the store; or, with a recording, in its files. */
void staging_flush(const workload *w);

void staging_close_writer(void);

void staging_open_reader(const workload *w);

/* Reads the next step, and returns where its values are: in `values`, or else in memory of the
 * staging's own that lasts until the next call. Returns NULL at the end. */
char *staging_read(const workload *w, char *values);

void staging_close_reader(void);

#ifdef __cplusplus
}
#endif

#endif
