#include "client/writer/holding.h"

gstage_status holding_open(holding *held, const char *directory, control_hold *request,
                           gstage_error *error) {
    *held = (holding){0};
    TRY(dial_path(directory, &held->link, error));
    wire message = dial_greeting(&held->link, CONTROL_HOLD);
    wire_control_hold(&message, request);
    gstage_status status = dial_await_reply(&held->link, &(span){0}, error);
    if (status)
        channel_close(&held->link);
    return status;
}

void holding_release(holding *held, bool interrupted) {
    wire message = channel_message(&held->link, CONTROL_RELEASE);
    wire_bool(&message, &interrupted);
}

static void receive(holding *held, wire *message, FILE *notices) {
    uint32_t kind = 0;
    span text = {"", 0};
    wire_u32(message, &kind, UINT32_MAX);
    if (kind == CONTROL_AT_RISK) {
        wire_bool(message, &held->at_risk);
    } else if (kind == CONTROL_NOTICE) {
        wire_bytes(message, &text);
        if (notices)
            fprintf(notices, "gstage: %.*s\n", (int)text.size, text.data);
    } else {
        wire_error(message, &held->outcome);
        held->is_over = true;
    }
}

bool holding_listen(holding *held, FILE *notices) {
    span frame;
    channel_flush(&held->link);
    while (!held->is_over && channel_receive(&held->link, &frame))
        for (wire message = wire_reader(frame); !held->is_over && wire_has_more(&message);)
            receive(held, &message, notices);
    if (held->link.closed && !held->is_over && held->at_risk)
        error_format(&held->outcome, GSTAGE_DAEMON_LOST, 0,
                     "the daemon went away with steps that were owed to readers");
    held->is_over |= held->link.closed;
    return !held->is_over;
}
