#include "client/writer/daemon_hold.h"

gstage_status daemon_hold_open(daemon_hold *hold, const char *directory, control_hold *request,
                               gstage_error *error) {
    *hold = (daemon_hold){0};
    TRY(connect_path(directory, &hold->link, error));
    wire message = connect_greeting(&hold->link, CONTROL_HOLD);
    wire_control_hold(&message, request);
    gstage_status status = connect_await_reply(&hold->link, &(span){0}, error);
    if (status)
        channel_close(&hold->link);
    return status;
}

void daemon_hold_release(daemon_hold *hold, bool interrupted) {
    wire message = channel_message(&hold->link, CONTROL_RELEASE);
    wire_bool(&message, &interrupted);
}

static void receive(daemon_hold *hold, wire *message, FILE *notices) {
    uint32_t kind = 0;
    span text = {"", 0};
    wire_u32(message, &kind, UINT32_MAX);
    if (kind == CONTROL_AT_RISK) {
        wire_bool(message, &hold->at_risk);
    } else if (kind == CONTROL_NOTICE) {
        wire_bytes(message, &text);
        if (notices)
            fprintf(notices, "gstage: %.*s\n", (int)text.size, text.data);
    } else {
        wire_error(message, &hold->outcome);
        hold->is_over = true;
    }
}

bool daemon_hold_poll(daemon_hold *hold, FILE *notices) {
    span frame;
    channel_flush(&hold->link);
    while (!hold->is_over && channel_receive(&hold->link, &frame))
        for (wire message = wire_reader(frame); !hold->is_over && wire_has_more(&message);)
            receive(hold, &message, notices);
    if (hold->link.closed && !hold->is_over && hold->at_risk)
        error_format(&hold->outcome, GSTAGE_DAEMON_LOST, 0,
                     "the daemon went away with steps that were owed to readers");
    hold->is_over |= hold->link.closed;
    return !hold->is_over;
}
