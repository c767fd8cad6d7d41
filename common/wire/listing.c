#include "common/wire/listing.h"

#include <inttypes.h>

const char *const holder_state_names[] = {"first",  "expected", "attached",
                                          "closed", "failed",   "recording"};

static void wire_claim_listing(wire *w, claim_listing *value) {
    wire_text(w, value->holder.name, sizeof value->holder.name);
    wire_process_name(w, &value->holder.process);
    wire_u32(w, &value->state, HOLDER_RECORDING);
    wire_bool(w, &value->latest);
    wire_bool(w, &value->viewer);
    wire_u64(w, &value->next_step);
    wire_u64(w, &value->owed_steps);
    wire_bool(w, &value->holder.is_group);
    wire_u64(w, &value->workers);
}

void wire_run_listing(wire *w, run_listing *value) {
    wire_text(w, value->stream, sizeof value->stream);
    wire_u64(w, &value->key);
    wire_u64(w, &value->age_ms);
    wire_u64(w, &value->marks.nonce);
    wire_u64(w, &value->marks.given_id);
    wire_u32(w, &value->size, MAX_RANKS);
    wire_u32(w, &value->ranks, MAX_RANKS);
    wire_bool(w, &value->live);
    wire_bool(w, &value->cut_short);
    wire_bool(w, &value->read);
    wire_bool(w, &value->left_behind);
    wire_u64(w, &value->steps);
    wire_u64(w, &value->kept_steps);
    wire_u64(w, &value->owed_steps);
    wire_u64(w, &value->bytes);
    wire_u64(w, &value->disk_steps);
    uint64_t count = value->claims.count;
    wire_u64(w, &count);
    for (uint64_t i = 0; i < count && !w->failed; i++) {
        wire_require(w, w->out || VECTOR_PUSH(&value->claims, (claim_listing){0}));
        if (!w->failed)
            wire_claim_listing(w, &value->claims.items[i]);
    }
}

phrase holder_label(const holder_name *holder) {
    phrase label;
    if (holder->name[0])
        snprintf(label.text, sizeof label.text, "%s", holder->name);
    else
        snprintf(label.text, sizeof label.text, "%s:%" PRIu64, holder->process.host,
                 holder->process.pid);
    return label;
}

void holder_describe(const holder_name *holder, holder_state state, char *text, size_t size) {
    static const char *const endings[] = {", which has not come", ", which has not come", "",
                                          ", which has closed",   ", which has failed",   ""};
    const process_name *process = &holder->process;
    char where[300] = "";
    if (process->pid)
        snprintf(where, sizeof where, " (%.100s, pid %" PRIu64 " on %.100s)",
                 text_quote(process->program).text, process->pid, text_quote(process->host).text);
    const char *who = state == HOLDER_FIRST       ? "its first reader"
                      : state == HOLDER_RECORDING ? "its recording"
                                                  : "a reader without a name";
    snprintf(text, size, "%s%.270s%s%s",
             holder->is_group  ? "group "
             : holder->name[0] ? "reader "
                               : who,
             holder->name[0] ? text_quote(holder->name).text : "", where, endings[state]);
}
