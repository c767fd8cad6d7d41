/* cmocka, with what it needs first, and a check for gstage calls. */
#ifndef TESTS_UNIT_H
#define TESTS_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* The call can use `&error`. */
#define assert_status(expected, call)                                                              \
    do {                                                                                           \
        gstage_error error = {GSTAGE_OK, ""};                                                      \
        gstage_status got = (call);                                                                \
        if (got != (expected))                                                                     \
            fail_msg("status %d, not %d: %s", (int)got, (int)(expected), error.text);              \
    } while (0)

#define assert_ok(call) assert_status(GSTAGE_OK, call)
#define TEST(name) static void name(void **state __attribute__((unused)))

#endif
