/* Passes the calls on to staging.py, which loads this library and fills in the table. */
#include "tests/bench/stream/staging.h"

__attribute__((visibility("default"))) struct {
    void (*open_writer)(const workload *w);
    void (*write)(const char *values);
    void (*flush)(void);
    void (*close_writer)(void);
    void (*open_reader)(const workload *w);
    char *(*read)(char *values);
    void (*close_reader)(void);
} staging_table;

void staging_open_writer(const workload *w) {
    staging_table.open_writer(w);
}

void staging_write(const workload *w, const char *values) {
    (void)w;
    staging_table.write(values);
}

void staging_flush(const workload *w) {
    (void)w;
    staging_table.flush();
}

void staging_close_writer(void) {
    staging_table.close_writer();
}

void staging_open_reader(const workload *w) {
    staging_table.open_reader(w);
}

char *staging_read(const workload *w, char *values) {
    (void)w;
    return staging_table.read(values);
}

void staging_close_reader(void) {
    staging_table.close_reader();
}
