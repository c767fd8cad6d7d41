#ifndef BENCH_READING_H
#define BENCH_READING_H

/* Reads and checks the plan's steps, and prints how they arrived as one line of JSON. */
void reading_run(void);

#endif
