/* gstage_streams and gstage_discard: one request to every daemon of the directory. */
#include "client/reader/agreement/session.h"
#include "common/wire/listing.h"

#include <inttypes.h>

/* A daemon that is silent for this long is taken for dead. */
#define ANSWER_SECONDS 3.0

typedef struct run_row {
    run_listing run;
    size_t daemons;
    size_t place; /* in the replies, where each daemon lists its older runs first */
} run_row;

typedef struct daemon_replies {
    VECTOR(run_row) rows;
    bool found; /* for a discard */
    uint64_t steps;
    size_t answers;
    buffer silent; /* the names of the nodes that gave no answer, each with a NUL byte */
} daemon_replies;

static void take_reply(daemon_replies *all, uint32_t kind, wire *message) {
    while (kind == PROTOCOL_LISTING && wire_has_more(message)) {
        wire_require(message,
                     VECTOR_PUSH(&all->rows, (run_row){.daemons = 1, .place = all->rows.count}));
        if (!message->failed)
            wire_run_listing(message, &all->rows.items[all->rows.count - 1].run);
    }
    if (kind != PROTOCOL_DISCARDED)
        return;
    bool found = false;
    uint64_t steps = 0;
    wire_bool(message, &found);
    wire_u64(message, &steps);
    all->found |= found;
    all->steps = max_u64(all->steps, steps);
}

static gstage_status await_reply(const daemon_link *d, double end, daemon_replies *all,
                                 gstage_error *error) {
    const char *node = d->peer.contact.node;
    net_message reply;
    net_message_init(&reply);
    while (!connection_receive(d->control, &reply)) {
        if (clock_now() >= end) {
            net_message_close(&reply);
            return buffer_append(&all->silent, node, strlen(node) + 1) ? GSTAGE_OK
                                                                       : FAIL_MEMORY(error);
        }
        network_watch(d->peer.network, d->control);
        network_wait(d->peer.network, clock_wait_ms(end, DEADLINE_SLICE_MS));
    }
    wire message = wire_reader(net_message_bytes(&reply));
    uint32_t kind = 0;
    uint64_t id = 0;
    wire_u32(&message, &kind, UINT32_MAX);
    wire_u64(&message, &id);
    wire_require(&message, id == d->id);
    take_reply(all, kind, &message);
    net_message_close(&reply);
    all->answers++;
    return message.failed
               ? FAIL(error, GSTAGE_CORRUPT, "the answer of the daemon of %s is malformed", node)
               : GSTAGE_OK;
}

/* `stream` is NULL for a listing. */
static gstage_status ask_all(const char *directory, const char *stream, const char *reader,
                             daemon_replies *all, gstage_error *error) {
    session_state state = {.group.size = 1};
    session *s = session_create(&state);
    if (!s)
        return FAIL_MEMORY(error);
    const daemon_link_list *links = session_links(s);
    gstage_status status = session_start(s, directory, 1, error);
    if (!status)
        status = session_scan(s, error);
    for (size_t i = 0; !status && i < links->count; i++) {
        buffer out = {0};
        wire message = wire_writer(&out);
        wire_kind(&message, stream ? PROTOCOL_DISCARD : PROTOCOL_LIST);
        if (stream) {
            wire_text(&message, (char *)stream, sizeof(name_buffer));
            wire_text(&message, (char *)reader, sizeof(name_buffer));
        }
        connection_send(links->items[i]->control, &out);
    }
    double end = clock_now() + ANSWER_SECONDS;
    for (size_t i = 0; !status && i < links->count; i++)
        status = await_reply(links->items[i], end, all, error);
    if (!status && !all->answers)
        status = FAIL(error, GSTAGE_NOT_FOUND, "no daemon answers in the contact directory %s",
                      text_quote(state.directory.path).text);
    if (!status && state.unreachable[0] &&
        !buffer_append(&all->silent, state.unreachable, strlen(state.unreachable) + 1))
        status = FAIL_MEMORY(error);
    session_destroy(s);
    return status;
}

static void daemon_replies_free(daemon_replies *all) {
    VECTOR_EACH (each, &all->rows)
        free(each->run.claims.items);
    free(all->rows.items);
    free(all->silent.items);
}

static bool is_same_holder(const claim_listing *a, const claim_listing *b) {
    return a->state == b->state && a->latest == b->latest && a->viewer == b->viewer &&
           a->holder.is_group == b->holder.is_group &&
           !strcmp(holder_label(&a->holder).text, holder_label(&b->holder).text);
}

/* A step is whole only as far as every daemon has it, and owed as long as any keeps it. */
static bool merge_run(run_listing *into, run_listing *other) {
    into->age_ms = max_u64(into->age_ms, other->age_ms);
    run_marks_merge(&into->marks, &other->marks);
    into->ranks += other->ranks;
    into->live |= other->live;
    into->cut_short |= other->cut_short;
    into->read |= other->read;
    into->left_behind |= other->left_behind;
    into->steps = min_u64(into->steps, other->steps);
    into->kept_steps = min_u64(into->kept_steps, other->kept_steps);
    into->owed_steps = max_u64(into->owed_steps, other->owed_steps);
    into->bytes += other->bytes;
    into->disk_steps = max_u64(into->disk_steps, other->disk_steps);
    size_t known = into->claims.count;
    bool whole = true;
    VECTOR_EACH (each, &other->claims) {
        size_t at = 0;
        while (at < known && !is_same_holder(&into->claims.items[at], each))
            at++;
        if (at == known)
            whole = whole && VECTOR_PUSH(&into->claims, *each);
        else if (each->owed_steps > into->claims.items[at].owed_steps)
            into->claims.items[at] = *each;
    }
    VECTOR_CLEAR(&other->claims);
    return whole;
}

static int compare_keys(const void *left, const void *right) {
    const run_listing *a = left;
    const run_listing *b = right;
    int order = strcmp(a->stream, b->stream);
    return order ? order : compare_u64(b->key, a->key);
}

static int compare_ages(const void *left, const void *right) {
    const run_row *a = left;
    const run_row *b = right;
    int order = strcmp(a->run.stream, b->run.stream);
    order = order ? order : compare_u64(b->run.age_ms, a->run.age_ms);
    return order ? order : compare_u64(a->place, b->place);
}

/* Leaves one row for each run, oldest first. A row without a run stays only if it is alone. */
static bool merge_rows(daemon_replies *all) {
    VECTOR_SORT(&all->rows, compare_keys);
    size_t kept = 0;
    bool whole = true;
    VECTOR_EACH (each, &all->rows) {
        run_row *last = kept ? &all->rows.items[kept - 1] : NULL;
        bool same_stream = last && !strcmp(last->run.stream, each->run.stream);
        if (same_stream && last->run.key == each->run.key) {
            whole &= merge_run(&last->run, &each->run);
            last->daemons++;
            last->place = min_u64(last->place, each->place);
        } else if (same_stream && !each->run.key) {
            free(each->run.claims.items);
        } else {
            all->rows.items[kept++] = *each;
        }
    }
    all->rows.count = kept;
    VECTOR_SORT(&all->rows, compare_ages);
    return whole;
}

static const char *state_of(const run_listing *r) {
    return r->left_behind ? "left behind" : r->live ? "live" : r->cut_short ? "cut short" : "ended";
}

static void print_member(FILE *out, const char *key, const char *text) {
    fprintf(out, "\"%s\": ", key);
    if (*text)
        text_print_quoted(out, text);
    else
        fputs("null", out);
    fputs(", ", out);
}

static void print_json_claims(FILE *out, const claim_listings *claims) {
    fputs("\"readers\": [", out);
    VECTOR_EACH (c, claims) {
        const process_name *process = &c->holder.process;
        fputs(c == claims->items ? "{" : ", {", out);
        print_member(out, "reader",
                     c->state == HOLDER_FIRST || c->state == HOLDER_RECORDING
                         ? ""
                         : holder_label(&c->holder).text);
        print_member(out, "name", c->holder.name);
        print_member(out, "host", process->host);
        print_member(out, "program", process->program);
        print_member(out, "state", holder_state_names[c->state]);
        print_member(out, "mode", c->holder.is_group ? "group" : c->latest ? "latest" : "all");
        if (c->holder.is_group)
            fprintf(out, "\"workers\": %" PRIu64 ", ", c->workers);
        fprintf(out, process->pid ? "\"pid\": %" PRIu64 : "\"pid\": null", process->pid);
        fprintf(out, ", \"viewer\": %s, \"next_step\": %" PRIu64 ", \"owed_steps\": %" PRIu64 "}",
                c->viewer ? "true" : "false", c->next_step, c->owed_steps);
    }
    fputc(']', out);
}

static void print_json_stream(FILE *out, const run_row *first, const run_row *end) {
    fputc('{', out);
    print_member(out, "name", first->run.stream);
    print_json_claims(out, first->run.key ? &(claim_listings){0} : &first->run.claims);
    fputs(", \"runs\": [", out);
    for (const run_row *row = first; row < end && row->run.key; row++) {
        const run_listing *r = &row->run;
        fprintf(out, "%s{\"run\": %" PRIu64 ", ", row == first ? "" : ", ", run_listing_id(r));
        print_member(out, "state", state_of(r));
        fprintf(
            out,
            "\"read\": %s, \"age_seconds\": %.3f, \"ranks\": %u, \"size\": %u, \"daemons\": %zu, "
            "\"steps\": %" PRIu64 ", \"kept_steps\": %" PRIu64 ", \"owed_steps\": %" PRIu64
            ", \"disk_steps\": %" PRIu64 ", \"bytes\": %" PRIu64 ", ",
            r->read ? "true" : "false", (double)r->age_ms / 1e3, r->ranks, r->size, row->daemons,
            r->steps, r->kept_steps, r->owed_steps, r->disk_steps, r->bytes);
        print_json_claims(out, &r->claims);
        fputc('}', out);
    }
    fputs("]}", out);
}

static void print_text_stream(FILE *out, const run_row *first, const run_row *end) {
    fprintf(out, "stream %s\n", text_quote(first->run.stream).text);
    for (const run_row *row = first; row < end; row++) {
        const run_listing *r = &row->run;
        char on_disk[64] = "";
        if (r->disk_steps)
            snprintf(on_disk, sizeof on_disk, " of memory, with %" PRIu64 " on the disk",
                     r->disk_steps);
        if (r->key)
            fprintf(out,
                    "  run %" PRIu64 ": %s, %s, begun %" PRIu64
                    " s ago, %u of %u ranks\n    %" PRIu64 " steps, of which %" PRIu64
                    " are kept in %s%s\n",
                    run_listing_id(r), state_of(r), r->read ? "read" : "unread", r->age_ms / 1000,
                    r->ranks, r->size, r->steps, r->kept_steps, text_size(r->bytes).text, on_disk);
        else
            fputs("  no run has begun\n", out);
        VECTOR_EACH (c, &r->claims) {
            char who[700];
            holder_describe(&c->holder, c->state, who, sizeof who);
            if (c->workers)
                snprintf(who + strlen(who), 64, ", which has %" PRIu64 " worker%s", c->workers,
                         c->workers > 1 ? "s" : "");
            if (c->latest || !r->key)
                fprintf(out, "    %s by %s\n", r->key ? "viewed" : "awaited", who);
            else
                fprintf(out, "    %" PRIu64 " steps are owed to %s\n", c->owed_steps, who);
        }
    }
}

static void print_streams(FILE *out, const daemon_replies *all, bool json) {
    fputs(json ? "{\"streams\": [" : all->rows.count ? "" : "there are no streams\n", out);
    for (size_t first = 0, end = 0; first < all->rows.count; first = end) {
        const run_row *rows = all->rows.items;
        while (end < all->rows.count && !strcmp(rows[end].run.stream, rows[first].run.stream))
            end++;
        fputs(json && first ? ", " : "", out);
        (json ? print_json_stream : print_text_stream)(out, rows + first, rows + end);
    }
    fputs(json ? "], \"silent_nodes\": [" : "", out);
    for (size_t at = 0; at < all->silent.count; at += strlen(all->silent.items + at) + 1) {
        fputs(!json ? "no answer came from the daemon of " : at ? ", " : "", out);
        text_print_quoted(out, all->silent.items + at);
        fputs(json ? "" : "\n", out);
    }
    fputs(json ? "]}\n" : "", out);
}

gstage_status gstage_streams(const char *directory, bool json, char **listing,
                             gstage_error *error) {
    if (!listing)
        return FAIL(error, GSTAGE_INVALID, "the place for the listing is NULL");
    daemon_replies all = {0};
    gstage_status status = ask_all(directory, NULL, NULL, &all, error);
    size_t size;
    FILE *out = !status && merge_rows(&all) ? open_memstream(listing, &size) : NULL;
    if (out)
        print_streams(out, &all, json);
    if (!status && (!out || fclose(out)))
        status = FAIL_MEMORY(error);
    daemon_replies_free(&all);
    return status;
}

gstage_status gstage_discard(const char *directory, const char *stream, const char *reader,
                             uint64_t *steps, gstage_error *error) {
    TRY(name_check("stream", stream, error));
    if (reader)
        TRY(name_check("reader", reader, error));
    daemon_replies all = {0};
    gstage_status status = ask_all(directory, stream, reader ? reader : "", &all, error);
    if (!status && !all.found)
        status = FAIL(error, GSTAGE_NOT_FOUND,
                      "no daemon has a %s%s%sstream %s; `gstage streams` lists what they have",
                      reader ? "reader " : "", reader ? text_quote(reader).text : "",
                      reader ? " of " : "", text_quote(stream).text);
    if (steps)
        *steps = all.steps;
    daemon_replies_free(&all);
    return status;
}
