/* The small files of /proc and /sys. */
#ifndef DAEMON_KERNEL_FILE_H
#define DAEMON_KERNEL_FILE_H

#include <ctype.h>
#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Reads the first `count` numbers of the first line that starts with `label`. False if they are not
 * there: the file may be missing, or have a word such as "max" or "-1" in their place. */
static inline bool kernel_file_numbers(const char *directory, const char *name, const char *label,
                                       int count, uint64_t *numbers) {
    char text[PATH_MAX + 64];
    snprintf(text, sizeof text, "%s/%s", directory, name);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    bool found = false;
    while (!found && fgets(text, sizeof text, file))
        found = !strncmp(text, label, strlen(label));
    fclose(file);
    char *next = text + strlen(label);
    for (int i = 0; found && i < count; i++) {
        next += strspn(next, " \t");
        found = isdigit((unsigned char)*next);
        numbers[i] = strtoull(next, &next, 10);
    }
    return found;
}

#endif
