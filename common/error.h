/* Reporting an error where it is found. */
#ifndef COMMON_ERROR_H
#define COMMON_ERROR_H

#include <errno.h>
#include <gstage/types.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 4, 5))) static inline void
error_format(gstage_error *error, gstage_status status, int number, const char *format, ...) {
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    if (number && length >= 0 && (size_t)length < sizeof error->text)
        snprintf(error->text + length, sizeof error->text - (size_t)length, ": %s",
                 strerror(number));
    error->status = status;
}

/* Each fills `error`, which may be NULL, and evaluates to the status. */
#define FAIL(error, status, ...) (error_format(error, status, 0, __VA_ARGS__), status)
#define FAIL_ERRNO(error, ...)                                                                     \
    (error_format(error, GSTAGE_SYSTEM_ERROR, errno, __VA_ARGS__), GSTAGE_SYSTEM_ERROR)
#define FAIL_MEMORY(error) FAIL(error, GSTAGE_SYSTEM_ERROR, "out of memory")

/* Returns the call's status from the enclosing function unless it is GSTAGE_OK. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        gstage_status tried = (call);                                                              \
        if (tried != GSTAGE_OK)                                                                    \
            return tried;                                                                          \
    } while (0)

#endif
