/* Writes nested figures as text for people, as JSON, or as Prometheus metrics. Keys that end in
 * _bytes or _seconds are shown with units. Every section, list and item needs a report_end. */
#ifndef DAEMON_REPORT_WRITER_H
#define DAEMON_REPORT_WRITER_H

#include <gstage/daemon.h>

typedef struct report_writer report_writer;

report_writer *report_writer_create(gstage_format format);

/* Frees the report_writer. The caller frees the text. */
char *report_writer_finish(report_writer *w);

void report_section(report_writer *w, const char *name);
void report_list(report_writer *w, const char *name);

/* An item of a list, which is a `what`, and is told from the others by the value of `key`. */
void report_item(report_writer *w, const char *what, const char *key, const char *value);
void report_end(report_writer *w);

void report_text(report_writer *w, const char *key, const char *value);
void report_number(report_writer *w, const char *key, uint64_t value);
void report_real(report_writer *w, const char *key, double value);

#endif
