/* What the ledger holds, as plain data for `gstage status` and `gstage streams`. */
#include "daemon/ledger/entries.h"

static claim_listing list_claim(const claim *c) {
    claim_listing made = {c->holder,           c->state, c->latest, c->viewer, c->finished,
                          claim_count_owed(c), 0};
    groups_list_claim(c, &made);
    return made;
}

static run_listing list_run(const entry *e) {
    const run_facts *facts = entry_facts(e);
    run_listing made = {.key = e->key,
                        .age_ms = (uint64_t)((entry_now(e) - e->opened_at) * 1e3),
                        .marks = e->marks,
                        .size = facts->size,
                        .ranks = facts->ranks,
                        .live = facts->writing,
                        .cut_short = facts->has_lost_rank || facts->counts.cut,
                        .read = e->read,
                        .left_behind = e->left_behind,
                        .steps = facts->whole,
                        .kept_steps = facts->kept,
                        .owed_steps = entry_count_owed(e, claim_holds),
                        .bytes = facts->bytes,
                        .disk_steps = facts->on_disk};
    snprintf(made.stream, sizeof made.stream, "%s", e->stream->name);
    VECTOR_EACH (each, &e->claims) {
        const claim *c = *each;
        if (c->reader ? c->phase != CLAIM_DONE : claim_holds(c) && !claim_is_spent(c))
            must(VECTOR_PUSH(&made.claims, list_claim(c)));
    }
    return made;
}

static claim_listing list_reader(const ledger_reader *reader) {
    claim_listing made = {reader->holder, HOLDER_ATTACHED, reader->latest, reader->viewer, 0, 0, 0};
    made.next_step = reader->current ? reader->current->finished : 0;
    VECTOR_EACH (each, &reader->claims)
        made.owed_steps += claim_count_owed(*each);
    return made;
}

static void add_holder(claim_listings *readers, const claim_listing *claim_of_run) {
    VECTOR_EACH (each, readers) {
        if (each->holder.name[0] && !strcmp(each->holder.name, claim_of_run->holder.name) &&
            each->holder.is_group == claim_of_run->holder.is_group) {
            each->owed_steps += claim_of_run->owed_steps;
            return;
        }
    }
    must(VECTOR_PUSH(readers, *claim_of_run));
}

typedef struct listing {
    void (*visit)(void *context, stream_listing *stream);
    void *context;
} listing;

/* A group that waits for streams is listed under its pattern. */
static void list_idle_group(void *context, const char *pattern, claim_listing *idle) {
    const listing *to = context;
    if (idle)
        to->visit(to->context, &(stream_listing){.name = pattern, .readers = {idle, 1, 1}});
}

void ledger_list(const ledger *l, void (*visit)(void *context, stream_listing *stream),
                 void *context) {
    const stream *s;
    TAILQ_FOREACH (s, &l->streams, link) {
        stream_listing made = {.name = s->name, .totals = s->totals, .counts = s->counts};
        const entry *latest = s->entries.count ? s->entries.items[s->entries.count - 1] : NULL;
        made.drops = latest ? latest->drops : config_drops(l->setup.settings, s->name);
        made.records = latest ? latest->records : config_records(l->setup.settings, s->name);
        made.coding = latest ? latest->coding : config_coding(l->setup.settings, s->name, NULL);
        made.destination = stream_destination(s, latest);
        VECTOR_EACH (each, &s->readers)
            if (!(*each)->dismissal)
                must(VECTOR_PUSH(&made.readers, list_reader(*each)));
        VECTOR_EACH (each, &s->entries)
            must(VECTOR_PUSH(&made.runs, list_run(*each)));
        VECTOR_EACH (listed, &made.runs)
            VECTOR_EACH (each, &listed->claims)
                if (each->holder.is_group ||
                    (each->state != HOLDER_FIRST && each->state != HOLDER_ATTACHED &&
                     each->state != HOLDER_RECORDING))
                    add_holder(&made.readers, each);
        if (made.runs.count || made.readers.count)
            visit(context, &made);
        VECTOR_EACH (listed, &made.runs)
            free(listed->claims.items);
        free(made.runs.items);
        free(made.readers.items);
    }
    groups_visit_staffed(l, list_idle_group, &(listing){visit, context});
}
