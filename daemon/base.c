#include "daemon/base.h"

static int threshold = LOG_INFO;

void log_set_level(int level) {
    threshold = level;
}

void log_line(enum log_level level, const char *format, ...) {
    static const char *const names[] = {"error", "warning", "info", "debug"};
    if ((int)level > threshold)
        return;
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char when[32];
    struct tm parts;
    strftime(when, sizeof when, "%F %T", localtime_r(&(time_t){time(NULL)}, &parts));
    fprintf(stderr, "%s gstaged %s: %s\n", when, names[level], text);
}

void must(bool allocated) {
    if (allocated)
        return;
    log_line(LOG_ERROR, "out of memory; lower memory.host or raise the job's memory limit");
    abort();
}

void *must_allocate(size_t size) {
    void *memory = calloc(1, size ? size : 1);
    must(memory);
    return memory;
}

char *must_copy(const char *text) {
    char *copy = strdup(text);
    must(copy);
    return copy;
}
