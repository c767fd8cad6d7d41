/* Writes nested figures as text for people, as JSON, or as Prometheus metrics. Keys that end in
 * _bytes or _seconds are shown with units. Every section, list and item needs an outline_end. */
#ifndef DAEMON_OUTLINE_H
#define DAEMON_OUTLINE_H

#include <gstage/daemon.h>

typedef struct outline outline;

outline *outline_create(gstage_format format);

/* Frees the outline. The caller frees the text. */
char *outline_finish(outline *o);

void outline_section(outline *o, const char *name);
void outline_list(outline *o, const char *name);

/* An item of a list, which is a `what`, and is told from the others by the value of `key`. */
void outline_item(outline *o, const char *what, const char *key, const char *value);
void outline_end(outline *o);

void outline_text(outline *o, const char *key, const char *value);
void outline_number(outline *o, const char *key, uint64_t value);
void outline_real(outline *o, const char *key, double value);

#endif
