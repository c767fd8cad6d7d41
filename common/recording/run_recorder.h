/* Adds one run to a log. It repeats the run's entry now and then, so that damage to one costs
 * nothing, and keeps each step's list short however many attributes the run has. */
#ifndef COMMON_RECORDING_RUN_RECORDER_H
#define COMMON_RECORDING_RUN_RECORDER_H

#include "common/recording/appender.h"

typedef struct run_recorder run_recorder;

/* `serial` is above 0, and no other run of the log has it. NULL if memory ran out. After a commit
 * that has failed, the caller makes a new recorder with the same serial. */
run_recorder *run_recorder_create(appender *a, uint64_t serial);
void run_recorder_destroy(run_recorder *r); /* safe on NULL */

/* To be called before the first step, and whenever a rank comes or the run ends. */
void run_recorder_describe(run_recorder *r, const recorded_run *run);

/* `parts` has the step's own parts, and the versions that have changed since this recorder's last
 * step, in any order. The step needs the blobs that are returned, and those of all its versions. */
recorded_step run_recorder_add_step(run_recorder *r, uint64_t number, uint32_t ranks,
                                    const listed_part *parts, size_t count);

/* The next step is given with all of its versions, as it has to be if it is no later than the last.
 * It then needs no list of an earlier step. */
void run_recorder_forget_versions(run_recorder *r);

#endif
