/* What batch systems and launchers do to the processes of a job. */
#ifndef COMMON_OS_JOB_H
#define COMMON_OS_JOB_H

#include <stdint.h>

/* `gstage run` names its job in this variable, as JOB_PREFIX, its pid, and random digits; unless
 * the user has set another name, which several `gstage run`s and other programs then share. */
#define JOB_VARIABLE "GSTAGE_JOB"
#define JOB_PREFIX "run-"

/* A number for the job that this process belongs to, or 0. */
uint64_t job_current(void);

/* The same number, or 0 if the job cannot have other ranks of this process's writer. That is so if
 * this process is the job's whole command, or if a launcher has started one job for each rank. */
uint64_t job_of_other_ranks(void);

/* A number that all `size` ranks of a writer share, on any node, or 0 if there is none. It stands
 * for their launch, if a launcher has started exactly that many; or else for the job, if the user
 * has named that. */
uint64_t job_launch(uint32_t size);

/* Ignores the signals with which a batch system tells a program that its time is running out. They
 * reach every process of the job, and would end those that have no use for them. Programs that are
 * started afterwards inherit this. */
void job_ignore_warnings(void);

/* A launcher binds each rank to a core or so, which is no place for the node's daemon. In a rank,
 * this lets the calling thread run on all the CPUs that the job has on the node. */
void job_widen_affinity(void);

#endif
