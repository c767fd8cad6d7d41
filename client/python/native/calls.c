#include "calls.h"

static LIST_HEAD(, call) under_way;
static _Thread_local call *innermost;

static bool should_interrupt(void *unused) {
    (void)unused;
    if (!Py_IsInitialized()) /* a daemon thread can outlive the interpreter */
        return true;
    PyGILState_STATE held = PyGILState_Ensure();
    bool raised = PyErr_Occurred() || PyErr_CheckSignals() || (innermost && innermost->close);
    PyGILState_Release(held);
    return raised;
}

const gstage_interrupt check_signals = {should_interrupt, NULL};

void call_begin(call *own, void *object) {
    *own = (call){.object = object, .outer = innermost};
    LIST_INSERT_HEAD(&under_way, own, link);
    innermost = own;
}

bool call_defer_close(void *object, closer *close) {
    bool any = false;
    call *each;
    LIST_FOREACH (each, &under_way, link) {
        if (!object || each->object != object)
            continue;
        each->close = close;
        any = true;
    }
    return any;
}

gstage_status call_end(call *own, gstage_status status, gstage_error *error) {
    LIST_REMOVE(own, link);
    innermost = own->outer;
    if (!own->close)
        return status;
    if (!call_defer_close(own->object, own->close))
        own->close(own->object);
    *error = (gstage_error){GSTAGE_BAD_STATE, "it was closed while this call was under way"};
    return GSTAGE_BAD_STATE;
}
