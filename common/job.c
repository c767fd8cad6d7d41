#include "common/job.h"

#include "common/util.h"

#include <sched.h>
#include <signal.h>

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
