/* The calls that are under way. A signal handler, or another thread, may close a writer or reader
 * in the middle of one. That ends its wait, and the last call to return does the closing. All of
 * this is guarded by the GIL. */
#ifndef NATIVE_CALLS_H
#define NATIVE_CALLS_H

#include "convert.h"

#include <sys/queue.h>

typedef void closer(void *object);

/* A call on a writer or a reader, while it runs without the GIL. */
typedef struct call {
    void *object;
    closer *close;      /* set if the object is to be closed after the call */
    struct call *outer; /* the one on this thread whose signal handler has made this call */
    LIST_ENTRY(call) link;
} call;

void call_begin(call *own, void *object);
gstage_status call_end(call *own, gstage_status status, gstage_error *error);

/* True if calls on the object are under way, the last of which is then going to close it. */
bool call_defer_close(void *object, closer *close);

/* Runs a gstage call without the GIL. It can use `&error`; its status is left in `status`. */
#define WITHOUT_GIL(object, action)                                                                \
    gstage_error error;                                                                            \
    call running;                                                                                  \
    call_begin(&running, object);                                                                  \
    PyThreadState *saved = PyEval_SaveThread();                                                    \
    gstage_status status = (action);                                                               \
    PyEval_RestoreThread(saved);                                                                   \
    status = call_end(&running, status, &error)

/* Runs Python's signal handlers. */
extern const gstage_interrupt check_signals;

#endif
