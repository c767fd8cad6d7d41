/* The program's arguments, which have the form KEY=VALUE. The first with a key counts. */
#ifndef BENCH_SETTINGS_H
#define BENCH_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The list ends with NULL. */
void settings_use(char **words);

const char *setting_text(const char *key, const char *fallback);
size_t setting_number(const char *key, size_t fallback);
double setting_real(const char *key, double fallback);
bool setting_is(const char *key, const char *value);

/* Prints the message, and ends the program with a failure. */
__attribute__((noreturn, format(printf, 1, 2))) void bench_fail(const char *format, ...);

#ifdef __cplusplus
}
#endif

#endif
