/* <gstage/daemon.h> */
#include "client/writer/dial.h"

#include <gstage/daemon.h>
#include <math.h>

#define ANSWER_SECONDS 10.0

struct gstage_hold {
    channel link;
};

static gstage_status await_reply(channel *link, double seconds, span *text, gstage_error *error) {
    patience p = patience_start((patience){.seconds = seconds});
    wire reply;
    TRY(dial_await(link, CONTROL_REPLY, &p, &reply, error));
    gstage_error outcome = {0};
    wire_error(&reply, &outcome);
    wire_bytes(&reply, text);
    if (reply.failed)
        return FAIL(error, GSTAGE_CORRUPT, "the daemon's answer is malformed");
    return outcome.status ? FAIL(error, outcome.status, "%s", outcome.text) : GSTAGE_OK;
}

static gstage_status dial(const char *path, channel *link, gstage_error *error) {
    contact_directory directory;
    TRY(contact_locate(path, &directory, error));
    return dial_local(&directory, link, error);
}

gstage_status gstage_daemon_report(const char *directory, gstage_format format, char **report,
                                   gstage_error *error) {
    if (!report || (unsigned)format > GSTAGE_FORMAT_PROMETHEUS)
        return FAIL(error, GSTAGE_INVALID, "the report is NULL, or the format is unknown");
    channel link;
    TRY(dial(directory, &link, error));
    wire message = dial_greeting(&link, CONTROL_REPORT);
    wire_kind(&message, format);
    span text = {"", 0};
    gstage_status status = await_reply(&link, ANSWER_SECONDS, &text, error);
    if (!status && !(*report = strndup(text.data, text.size)))
        status = FAIL_MEMORY(error);
    channel_close(&link);
    return status;
}

gstage_status gstage_daemon_hold(const char *directory, gstage_hold **hold, gstage_error *error) {
    if (!hold)
        return FAIL(error, GSTAGE_INVALID, "the place for the hold is NULL");
    channel link;
    TRY(dial(directory, &link, error));
    dial_greeting(&link, CONTROL_HOLD);
    gstage_status status = await_reply(&link, ANSWER_SECONDS, &(span){0}, error);
    if (!status && !(*hold = malloc(sizeof **hold)))
        status = FAIL_MEMORY(error);
    if (status)
        channel_close(&link);
    else
        (*hold)->link = link;
    return status;
}

gstage_status gstage_daemon_release(gstage_hold *hold, gstage_error *error) {
    if (!hold)
        return GSTAGE_OK;
    channel_message(&hold->link, CONTROL_RELEASE);
    gstage_status status = await_reply(&hold->link, INFINITY, &(span){0}, error);
    channel_close(&hold->link);
    free(hold);
    return status == GSTAGE_NOT_FOUND ? FAIL(error, GSTAGE_DAEMON_LOST, "the daemon died") : status;
}
