/* The stream benchmark's settings, and the arrays that they describe. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "tests/bench/stream.h"

extern char **settings; /* KEY=VALUE, up to a NULL */
const char *setting(const char *key, const char *fallback);
size_t number(const char *key, const char *fallback);

/* With huge pages, as NumPy asks for them, and touched. */
char *allocate(size_t size);
workload make_workload(void);

/* Moves the values to where a simulation with this layout would hold them. */
void lay_out(workload *w, const char *layout);

#endif
