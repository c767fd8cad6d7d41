/* A writer's attributes. They travel on the control socket. The writer keeps a copy of each, so
 * that it sends only changes, and can send them all again to a daemon that has been restarted. */
#ifndef WRITER_ATTRIBUTE_H
#define WRITER_ATTRIBUTE_H

#include "client/writer/connection.h"

typedef struct attribute_set attribute_set;

/* NULL if memory runs out; and destroying is safe on NULL. */
attribute_set *attributes_create(void);
void attributes_destroy(attribute_set *set);

/* Checks the arguments of gstage_put_shaped_attribute, and fills `record`. It needs no lock. */
gstage_status attribute_check_arguments(const char *variable, const char *name, gstage_type type,
                                        const void *values, size_t count, const gstage_form *form,
                                        attribute_record *record, gstage_error *error);

gstage_status attributes_put(attribute_set *set, connection *c, step_state *step,
                             attribute_record *record, gstage_error *error);

/* Notes that the daemon has to be sent them all, which attributes_send_unsent then does. */
void attributes_mark_unsent(attribute_set *set);
gstage_status attributes_send_unsent(attribute_set *set, connection *c, step_state *step,
                                     gstage_error *error);

#endif
