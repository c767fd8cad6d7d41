#ifndef BENCH_WRITING_H
#define BENCH_WRITING_H

/* Writes the plan's steps, and prints what that cost as one line of JSON. */
void writing_run(void);

#endif
