#include "common/os/process_start.h"

#include "common/os/process.h"
#include "common/util.h"

#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

uint64_t process_start_ticks(uint64_t pid) {
    char text[1024];
    snprintf(text, sizeof text, "/proc/%" PRIu64 "/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    const char *field = strrchr(text, ')'); /* Its name ends the second field. */
    if (!field || !field[1] || field[2] == 'Z')
        return 0;
    for (int number = 2; number < 22 && field; number++)
        field = strchr(field + 1, ' ');
    return field ? strtoull(field, NULL, 10) + 1 : 0;
}

/* The start is rounded up to a tick, so the process is never taken for older than it is. */
double process_age(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    uint64_t ticks = process_start_ticks((uint64_t)process_id());
    double start = (double)ticks / (double)sysconf(_SC_CLK_TCK);
    return ticks ? fmax(0, (double)now.tv_sec + (double)now.tv_nsec * 1e-9 - start) : 0;
}
