/* gstage discard. The user has asked for it, so it is no failure of any job. */
#include "daemon/ledger/entries.h"

static bool has_label(const holder_name *holder, const char *label) {
    holder_name nameless = {.process = holder->process};
    return !strcmp(holder->name, label) ||
           (holder->process.pid && !strcmp(holder_label(&nameless).text, label));
}

static bool discard_reader(stream *s, const char *label, uint64_t *steps) {
    bool found = false;
    VECTOR_EACH (each, &s->readers) {
        if ((*each)->dismissal || !has_label(&(*each)->holder, label))
            continue;
        reader_dismiss(*each, "it was removed with `gstage discard`");
        found = true;
    }
    VECTOR_EACH (each, &s->entries) {
        for (size_t i = (*each)->claims.count; i-- > 0;) {
            claim *c = (*each)->claims.items[i];
            if (!has_label(&c->holder, label))
                continue;
            found = true;
            *steps += claim_count_owed(c);
            claim_destroy(c);
        }
    }
    return found;
}

/* Readers that are attached are told of the gap, and go on. */
static uint64_t discard_run(entry *e) {
    uint64_t owed = entry_count_owed(e, claim_holds);
    if (owed)
        entry_tell(e, "%" PRIu64 " steps of stream %s were given up with `gstage discard`", owed,
                   text_quote(e->stream->name).text);
    for (size_t i = e->claims.count; i-- > 0;)
        if (claim_is_absent(e->claims.items[i]))
            claim_destroy(e->claims.items[i]);
    for (uint64_t number; (number = run_step_from(e->run, 0)) != NO_STEP;)
        run_remove_step(e->run, number, GSTAGE_MISSED_DISCARDED);
    e->read = e->read_by_own_job = true;
    entry_changed(e);
    return owed;
}

static bool discard_stream(stream *s, const char *reader, uint64_t *steps) {
    s->version++;
    if (*reader)
        return discard_reader(s, reader, steps);
    VECTOR_EACH (each, &s->entries)
        *steps += discard_run(*each);
    return s->entries.count;
}

/* A name that no stream has is taken as a pattern. */
bool ledger_discard(ledger *l, const char *name, const char *reader, uint64_t *steps) {
    *steps = 0;
    bool found = groups_discard(l, name, reader);
    stream *s = stream_find(l, name);
    if (s)
        return discard_stream(s, reader, steps) || found;
    TAILQ_FOREACH (s, &l->streams, link)
        found |= pattern_matches(name, s->name) && discard_stream(s, reader, steps);
    return found;
}
