#include "common/os/job.h"

#include "common/codec/chunk.h"
#include "common/util.h"

#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

void job_ignore_warnings(void) {
    static const int warnings[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU};
    for (size_t i = 0; i < LENGTH(warnings); i++)
        signal(warnings[i], SIG_IGN);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        signal(number, SIG_IGN);
}

static bool is_a_rank(void) {
    static const char *const ranks[] = {
        "OMPI_COMM_WORLD_RANK", "PMI_RANK",    "PMI_ID",         "PMIX_RANK",
        "SLURM_PROCID",         "PALS_RANKID", "FLUX_TASK_RANK", "ALPS_APP_PE",
        "MV2_COMM_WORLD_RANK",
    };
    for (size_t i = 0; i < LENGTH(ranks); i++)
        if (getenv(ranks[i]))
            return true;
    return false;
}

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value ? value : "";
}

uint64_t job_current(void) {
    const char *name = variable(JOB_VARIABLE);
    return *name ? chunk_checksum(name, strlen(name)) | 1 : 0;
}

/* The number of processes that a launcher has started together with this one, or 0. */
static unsigned long launch_size(void) {
    static const char *const sizes[] = {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE",
                                        "SLURM_STEP_NUM_TASKS"};
    for (size_t i = 0; i < LENGTH(sizes); i++)
        if (*variable(sizes[i]))
            return strtoul(variable(sizes[i]), NULL, 10);
    return 0;
}

/* Whether `gstage run` has made up the job's name, which then differs from node to node. */
static bool is_named_by_run(void) {
    return !strncmp(variable(JOB_VARIABLE), JOB_PREFIX, strlen(JOB_PREFIX));
}

uint64_t job_of_other_ranks(void) {
    bool is_command = is_named_by_run() &&
                      strtol(variable(JOB_VARIABLE) + strlen(JOB_PREFIX), NULL, 10) == getppid();
    return is_command || launch_size() > 1 ? 0 : job_current();
}

/* A number for the launch, if a launcher has started exactly `size` processes; or 0. */
static uint64_t launch_of(uint32_t size) {
    char name[1024];
    if (launch_size() != size)
        return 0;
    /* An MPI launcher's own variables come first: it may run inside a batch system's step. */
    if (*variable("PMIX_NAMESPACE") || *variable("FLUX_JOB_ID"))
        snprintf(name, sizeof name, "%s %s", variable("PMIX_NAMESPACE"), variable("FLUX_JOB_ID"));
    else if (strtoul(variable("SLURM_STEP_NUM_TASKS"), NULL, 10) == size)
        snprintf(name, sizeof name, "%s.%s", variable("SLURM_JOB_ID"), variable("SLURM_STEP_ID"));
    else
        return 0;
    return chunk_checksum(name, strlen(name)) | 1;
}

uint64_t job_launch(uint32_t size) {
    uint64_t launch = launch_of(size);
    return launch || is_named_by_run() ? launch : job_current();
}

/* Joins masks such as 0x0F,0xF0. */
static void join_masks(const char *list, cpu_set_t *cpus) {
    CPU_ZERO(cpus);
    size_t lowest = 0; /* the CPU of the next digit's lowest bit */
    for (size_t at = strlen(list); at-- > 0; lowest = list[at] == ',' ? 0 : lowest + 4) {
        long digit = strtol((char[]){list[at], '\0'}, NULL, 16);
        for (size_t bit = 0; bit < 4; bit++)
            if (digit >> bit & 1)
                CPU_SET(lowest + bit, cpus);
    }
}

/* srun lists the masks of the step's tasks on this node. The list is of no use if this process is
 * not within it: another launcher has then bound it since. */
static bool find_slurm_cpus(cpu_set_t *cpus) {
    const char *type = getenv("SLURM_CPU_BIND_TYPE");
    const char *list = getenv("SLURM_CPU_BIND_LIST");
    cpu_set_t own;
    if (!type || !list || strncmp(type, "mask_cpu", 8) != 0 ||
        sched_getaffinity(0, sizeof own, &own))
        return false;
    join_masks(list, cpus);
    CPU_OR(&own, &own, cpus);
    return CPU_EQUAL(&own, cpus);
}

void job_widen_affinity(void) {
    if (!is_a_rank())
        return;
    cpu_set_t cpus;
    if (!find_slurm_cpus(&cpus))
        memset(&cpus, 0xff, sizeof cpus); /* The kernel cuts this down to the job's cpuset. */
    sched_setaffinity(0, sizeof cpus, &cpus);
}
