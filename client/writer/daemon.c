/* The calls of <gstage/daemon.h>. */
#include "client/writer/daemon_hold.h"

#include <gstage/daemon.h>

struct gstage_hold {
    daemon_hold held;
};

gstage_status gstage_daemon_report(const char *directory, gstage_format format, char **report,
                                   gstage_error *error) {
    if (!report || (unsigned)format > GSTAGE_FORMAT_PROMETHEUS)
        return FAIL(error, GSTAGE_INVALID, "the report is NULL, or the format is unknown");
    channel link;
    TRY(connect_path(directory, &link, error));
    wire message = connect_greeting(&link, CONTROL_REPORT);
    wire_kind(&message, format);
    span text = {"", 0};
    gstage_status status = connect_await_reply(&link, &text, error);
    if (!status && !(*report = strndup(text.data, text.size)))
        status = FAIL_MEMORY(error);
    channel_close(&link);
    return status;
}

gstage_status gstage_daemon_hold(const char *directory, gstage_hold **hold, gstage_error *error) {
    if (!hold)
        return FAIL(error, GSTAGE_INVALID, "the place for the hold is NULL");
    gstage_hold *made = malloc(sizeof *made);
    if (!made)
        return FAIL_MEMORY(error);
    gstage_status status = daemon_hold_open(&made->held, directory, &(control_hold){0}, error);
    if (status)
        free(made);
    else
        *hold = made;
    return status;
}

gstage_status gstage_daemon_release(gstage_hold *hold, gstage_error *error) {
    if (!hold)
        return GSTAGE_OK;
    daemon_hold *held = &hold->held;
    daemon_hold_release(held, false);
    while (daemon_hold_poll(held, NULL))
        channel_wait(held->link.fd, channel_backlog(&held->link), -1);
    gstage_error outcome = held->outcome;
    channel_close(&held->link);
    free(hold);
    return outcome.status ? FAIL(error, outcome.status, "%s", outcome.text) : GSTAGE_OK;
}
