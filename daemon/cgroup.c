#include "daemon/cgroup.h"

#include "common/util.h"
#include "daemon/kernel_file.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

/* The limit that one group sets. Its directory has the files of one version, or none. */
typedef uint64_t (*limit_reader)(const char *group);

static uint64_t read_limit(const char *group, const char *file, const char *label) {
    uint64_t limit;
    return kernel_file_numbers(group, file, label, 1, &limit) ? limit : UINT64_MAX;
}

static uint64_t read_memory_limit(const char *group) {
    uint64_t v2 =
        min_u64(read_limit(group, "memory.max", ""), read_limit(group, "memory.high", ""));
    /* The second also tells of the ancestors that a container hides. */
    uint64_t v1 = min_u64(read_limit(group, "memory.limit_in_bytes", ""),
                          read_limit(group, "memory.stat", "hierarchical_memory_limit "));
    return min_u64(v1, v2);
}

static uint64_t read_cpu_limit(const char *group) {
    uint64_t time[2]; /* the quota, and its period */
    bool is_set = kernel_file_numbers(group, "cpu.max", "", 2, time) ||
                  (kernel_file_numbers(group, "cpu.cfs_quota_us", "", 1, &time[0]) &&
                   kernel_file_numbers(group, "cpu.cfs_period_us", "", 1, &time[1]));
    return is_set && time[1] ? divide_up(time[0], time[1]) : UINT64_MAX;
}

/* In a container the path may name groups that are not there, and the root is its own group. */
static uint64_t smallest_up_to_root(const char *hierarchy, const char *path, limit_reader read) {
    char group[PATH_MAX];
    snprintf(group, sizeof group, CGROUP_ROOT "/%s%s", hierarchy, path);
    char *below_root = group + strlen(CGROUP_ROOT "/") + strlen(hierarchy);
    uint64_t smallest = read(group);
    for (char *slash; (slash = strrchr(below_root, '/'));) {
        *slash = '\0';
        smallest = min_u64(smallest, read(group));
    }
    return smallest;
}

static bool list_has(char *list, const char *name) {
    for (const char *item; (item = strsep(&list, ","));)
        if (!strcmp(item, name))
            return true;
    return false;
}

/* Each line is ID:CONTROLLERS:PATH. That of version 2 names no controllers. */
static uint64_t smallest_limit(const char *controller, limit_reader read) {
    uint64_t smallest = UINT64_MAX;
    FILE *memberships = fopen("/proc/self/cgroup", "re");
    if (!memberships)
        return smallest;
    for (char line[PATH_MAX]; fgets(line, sizeof line, memberships);) {
        line[strcspn(line, "\n")] = '\0';
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        bool is_v2 = path && !*controllers;
        if (is_v2 || (path && list_has(controllers, controller)))
            smallest = min_u64(smallest, smallest_up_to_root(is_v2 ? "" : controller, path, read));
    }
    fclose(memberships);
    return smallest;
}

uint64_t cgroup_memory_limit(void) {
    return smallest_limit("memory", read_memory_limit);
}

uint64_t cgroup_cpu_limit(void) {
    return smallest_limit("cpu", read_cpu_limit);
}
