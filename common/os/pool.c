#include "common/os/pool.h"

#include "common/error.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    task_queue tasks;
    bool stopping;
    int count;
    pthread_t threads[];
};

static bool run_next(pool *p, bool waits) {
    pthread_mutex_lock(&p->lock);
    while (waits && STAILQ_EMPTY(&p->tasks) && !p->stopping)
        pthread_cond_wait(&p->changed, &p->lock);
    task *next = STAILQ_FIRST(&p->tasks);
    if (next)
        STAILQ_REMOVE_HEAD(&p->tasks, link);
    pthread_mutex_unlock(&p->lock);
    if (!next)
        return false;
    next->run(next);
    return true;
}

static void *work(void *context) {
    while (run_next(context, true))
        continue;
    return NULL;
}

int pool_thread_count(const pool *p) {
    return p->count;
}

bool pool_help(pool *p) {
    return run_next(p, false);
}

gstage_status pool_create(int threads, const char *name, pool **result, gstage_error *error) {
    pool *p = calloc(1, sizeof *p + (size_t)threads * sizeof *p->threads);
    if (!p)
        return FAIL_MEMORY(error);
    STAILQ_INIT(&p->tasks);
    pthread_mutex_init(&p->lock, NULL);
    pthread_cond_init(&p->changed, NULL);
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = 0;
    while (p->count < threads && !(failure = pthread_create(&p->threads[p->count], NULL, work, p)))
        pthread_setname_np(p->threads[p->count++], name);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        pool_destroy(p);
        errno = failure;
        return FAIL_ERRNO(error, "cannot start %d threads", threads);
    }
    *result = p;
    return GSTAGE_OK;
}

void pool_submit(pool *p, task *work) {
    pthread_mutex_lock(&p->lock);
    STAILQ_INSERT_TAIL(&p->tasks, work, link);
    pthread_mutex_unlock(&p->lock);
    pthread_cond_signal(&p->changed);
}

void pool_destroy(pool *p) {
    if (!p)
        return;
    pthread_mutex_lock(&p->lock);
    p->stopping = true;
    pthread_mutex_unlock(&p->lock);
    pthread_cond_broadcast(&p->changed);
    for (int i = 0; i < p->count; i++)
        pthread_join(p->threads[i], NULL);
    pthread_cond_destroy(&p->changed);
    pthread_mutex_destroy(&p->lock);
    free(p);
}

int pool_cpu_count(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed))
        return (int)sysconf(_SC_NPROCESSORS_ONLN);
    return CPU_COUNT(&allowed);
}
