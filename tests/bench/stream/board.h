/* What the processes of one measurement share: a barrier, and what each has done when. */
#ifndef BENCH_BOARD_H
#define BENCH_BOARD_H

#include <stdint.h>

/* Maps the file that the setting `board` names, for `parties` processes. Without that setting, this
 * process is alone. */
void board_open(void);

/* Waits for all processes, and returns the time at which the last one came. */
double board_meet(void);

/* The time at which the first writer began a step. Only the latest steps are remembered. */
void board_stamp_step(uint64_t step, double time);
double board_step_time(uint64_t step);

/* Every reader counts every step that has arrived in its array. */
void board_count_arrival(void);
uint64_t board_arrivals(void);

#endif
