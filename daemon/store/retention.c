/* To whom steps are owed, and which gives way when the store is full. */
#include "daemon/store/store.h"

bool step_is_owed_to(const run *r, uint64_t number, const cursor *reader) {
    return cursor_holds_steps(reader) && number % reader->every == 0 &&
           position_compare(reader->owed_from, (position){r->id, number}) <= 0;
}

/* With `unbroken`, counts only the readers that are owed every step from there on. */
static uint64_t first_owed(const run *r, bool unbroken) {
    uint64_t first = r->stream->had_reader ? r->whole : 0;
    VECTOR_EACH (each, &r->stream->cursors) {
        const cursor *reader = *each;
        if (cursor_holds_steps(reader) && reader->owed_from.run <= r->id &&
            (!unbroken || reader->every == 1))
            first = min_u64(first, reader->owed_from.run == r->id ? reader->owed_from.step : 0);
    }
    return first;
}

uint64_t run_first_owed(const run *r) {
    return first_owed(r, false);
}

static const cursor *creditor(const run *r, uint64_t number) {
    VECTOR_EACH (each, &r->stream->cursors)
        if (step_is_owed_to(r, number, *each))
            return *each;
    return NULL;
}

uint64_t stream_owed(const stream *owner, const cursor *reader) {
    uint64_t count = 0;
    VECTOR_EACH (each, &owner->runs) {
        const run *r = *each;
        size_t end = run_find_step(r, r->whole);
        for (size_t i = run_find_step(r, run_first_owed(r)); i < end; i++) {
            uint64_t number = r->steps.items[i].number;
            count += reader ? step_is_owed_to(r, number, reader)
                            : !r->stream->had_reader || creditor(r, number);
        }
    }
    return count;
}

/* A viewer is looking at it, or would get it next. */
static bool is_in_view(const run *r, size_t index) {
    position place = {r->id, r->steps.items[index].number};
    VECTOR_EACH (each, &r->stream->cursors)
        for (size_t i = 0; i < LENGTH((*each)->leases); i++)
            if (!position_compare((*each)->leases[i], place))
                return true;
    return r->writing && index + 1 == run_find_step(r, r->whole);
}

typedef struct victim {
    run *run;
    size_t index;
} victim;

static victim older(victim a, victim b) {
    if (!a.run || !b.run)
        return a.run ? a : b;
    return a.run->steps.items[a.index].age < b.run->steps.items[b.index].age ? a : b;
}

static victim oldest_unowed(const stream *owner, bool spare_views) {
    VECTOR_EACH (each, &owner->runs) {
        run *r = *each;
        size_t end = run_find_step(r, first_owed(r, true));
        for (size_t i = r->oldest; i < end; i++)
            if (!creditor(r, r->steps.items[i].number) && !(spare_views && is_in_view(r, i)))
                return (victim){r, i};
    }
    return (victim){0};
}

static victim oldest_whole(const stream *owner, bool spare_views) {
    VECTOR_EACH (each, &owner->runs) {
        size_t end = run_find_step(*each, (*each)->whole);
        for (size_t i = (*each)->oldest; i < end; i++)
            if (!spare_views || !is_in_view(*each, i))
                return (victim){*each, i};
    }
    return (victim){0};
}

bool store_make_room(store *s, stream *dropper) {
    victim chosen = {0};
    for (int spare_views = 1; spare_views >= 0 && !chosen.run; spare_views--)
        VECTOR_EACH (each, &s->streams)
            chosen = older(chosen, oldest_unowed(*each, spare_views));
    unsigned cause = chosen.run ? GSTAGE_MISSED_EXPIRED : GSTAGE_MISSED_DROPPED;
    for (int spare_views = 1; dropper && spare_views >= 0 && !chosen.run; spare_views--)
        chosen = oldest_whole(dropper, spare_views);
    if (chosen.run)
        run_remove_step(s, chosen.run, chosen.index, cause);
    return chosen.run;
}

bool store_explain(const store *s, char *text, size_t size) {
    victim oldest = {0};
    VECTOR_EACH (each, &s->streams)
        oldest = older(oldest, oldest_whole(*each, false));
    if (!oldest.run)
        return false;
    uint64_t number = oldest.run->steps.items[oldest.index].number;
    const cursor *reader = creditor(oldest.run, number);
    const char *who = reader ? "a reader without a name" : "its first reader, which has not come";
    snprintf(text, size, "step %" PRIu64 " of stream %s is kept for %s%s%s", number,
             text_quote(oldest.run->stream->name).text, reader && reader->name ? "reader " : who,
             reader && reader->name ? text_quote(reader->name).text : "",
             reader && !reader->attached ? ", which is not attached" : "");
    return true;
}
