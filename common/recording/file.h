/* Whole reads and writes, which the system may do in pieces. */
#ifndef COMMON_RECORDING_FILE_H
#define COMMON_RECORDING_FILE_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

/* Something else under a file's name, such as a pipe, must not make the open wait. */
static inline int file_open_to_read(const char *path) {
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

/* Returns fewer bytes only at the end of the file, and -1 with errno. */
static inline ssize_t file_read(int fd, void *to, size_t size, uint64_t offset) {
    size_t done = 0;
    while (done < size) {
        ssize_t more = pread(fd, (char *)to + done, size - done, (off_t)(offset + done));
        if (more < 0 && errno != EINTR)
            return -1;
        if (!more)
            break;
        done += more > 0 ? (size_t)more : 0;
    }
    return (ssize_t)done;
}

/* False with errno. */
static inline bool file_write(int fd, const void *from, size_t size, uint64_t offset) {
    for (size_t done = 0; done < size;) {
        ssize_t more = pwrite(fd, (const char *)from + done, size - done, (off_t)(offset + done));
        if (more < 0 && errno != EINTR)
            return false;
        done += more > 0 ? (size_t)more : 0;
    }
    return true;
}

#endif
