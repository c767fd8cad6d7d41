/* One process of a stream benchmark: `PROGRAM write|read KEY=VALUE...` prints one line of JSON.
 * tests/bench/streams.py starts these, and describes the settings. */
#include "tests/bench/stream/board.h"
#include "tests/bench/stream/reading.h"
#include "tests/bench/stream/settings.h"
#include "tests/bench/stream/writing.h"

#include <stdio.h>
#include <string.h>

/* It is exported for Python, which loads these files as a library. */
__attribute__((visibility("default"))) int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    settings_use(argv + 2);
    board_open();
    strcmp(argv[1], "write") ? reading_run() : writing_run();
    return fflush(stdout) != 0;
}
