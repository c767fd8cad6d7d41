#include "tests/bench/stream/board.h"

#include "common/util.h"
#include "tests/bench/stream/settings.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STAMPS = 4096 };

/* It starts as all zeros, so that no process has to come first and set it up. */
static struct {
    _Atomic uint32_t entries, meetings;
    double met_at;
    _Atomic uint64_t arrivals;
    _Atomic double stamps[STAMPS];
} *board;

static uint32_t parties;

void board_open(void) {
    const char *path = setting_text("board", NULL);
    parties = path ? (uint32_t)setting_number("parties", 2) : 1;
    int file = path ? open(path, O_RDWR | O_CREAT, 0600) : memfd_create("board", 0);
    if (file < 0 || ftruncate(file, sizeof *board) ||
        (board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) ==
            MAP_FAILED)
        bench_fail("the board cannot be mapped");
    close(file);
}

double board_meet(void) {
    uint32_t before = board->meetings;
    if (++board->entries % parties == 0) {
        board->met_at = clock_now();
        board->meetings++;
        syscall(SYS_futex, &board->meetings, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
    while (board->meetings == before)
        syscall(SYS_futex, &board->meetings, FUTEX_WAIT, before, NULL, NULL, 0);
    return board->met_at;
}

void board_stamp_step(uint64_t step, double time) {
    board->stamps[step % STAMPS] = time;
}

double board_step_time(uint64_t step) {
    return board->stamps[step % STAMPS];
}

void board_count_arrival(void) {
    board->arrivals++;
}

uint64_t board_arrivals(void) {
    return board->arrivals;
}
