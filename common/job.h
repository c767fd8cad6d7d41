/* What batch systems and launchers do to the processes of a job. */
#ifndef COMMON_JOB_H
#define COMMON_JOB_H

/* Ignores the signals with which a batch system tells a program that its time is running out. They
 * reach every process of the job, and would end those that have no use for them. Programs that are
 * started afterwards inherit this. */
void job_ignore_warnings(void);

/* A launcher binds each rank to a core or so, which is no place for the node's daemon. In a rank,
 * this lets the calling thread run on all the CPUs that the job has on the node. */
void job_widen_affinity(void);

#endif
