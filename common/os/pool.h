/* Threads that run tasks in the order given. They block every signal. */
#ifndef COMMON_OS_POOL_H
#define COMMON_OS_POOL_H

#include <gstage/types.h>
#include <sys/queue.h>

/* Embed this as the first member of the struct that `run` works on. The pool does not touch it once
 * `run` has started, so `run` may free it. */
typedef struct task {
    void (*run)(struct task *self);
    STAILQ_ENTRY(task) link;
} task;

typedef STAILQ_HEAD(task_queue, task) task_queue;

typedef struct pool pool;

gstage_status pool_create(int threads, const char *name, pool **result, gstage_error *error);
void pool_submit(pool *p, task *work);

int pool_thread_count(const pool *p);

/* Runs the next task on the calling thread. False if none is waiting. */
bool pool_help(pool *p);

/* Runs what is queued, then joins the threads. Safe on NULL. */
void pool_destroy(pool *p);

/* The number of CPUs that this process may use. */
int pool_cpu_count(void);

#endif
