/* Where each reader of a stream stands, and what it gets next. */
#include "daemon/store/store.h"

/* The longest that it takes to notice that a reader has vanished. */
#define NOTICE_SECONDS 5.0

cursor *cursor_create(stream *owner, const char *name) {
    VECTOR_EACH (each, &owner->cursors) {
        const cursor *old = *each;
        /* A nameless reader that vanished is replaced by the next nameless one. */
        if (*name ? old->name && !strcmp(old->name, name) : !old->name && !old->attached)
            return *each;
    }
    cursor *added = must_allocate(sizeof *added);
    *added = (cursor){.name = *name ? must_copy(name) : NULL, .every = 1};
    must(VECTOR_PUSH(&owner->cursors, added));
    return added;
}

void cursor_destroy(stream *owner, cursor *reader) {
    for (size_t i = 0; i < owner->cursors.count; i++)
        if (owner->cursors.items[i] == reader)
            VECTOR_REMOVE(&owner->cursors, i, 1);
    free(reader->name);
    free(reader);
}

bool cursor_holds_steps(const cursor *reader) {
    return !reader->latest && (reader->attached || reader->configured || reader->held_until > 0);
}

/* The oldest run that nobody has read, or else the newest. */
static position starting_point(const stream *owner, const seek_request *request) {
    if (!owner->runs.count)
        return (position){0, 0};
    VECTOR_EACH (each, &owner->runs)
        if (!(*each)->was_seen && !request->latest)
            return (position){(*each)->id, 0};
    const run *newest = owner->runs.items[owner->runs.count - 1];
    return (position){newest->id + (request->skip_ended && newest->was_seen && !newest->writing),
                      0};
}

static void make_room_for_cursor(stream *owner) {
    for (size_t i = 0; i < owner->cursors.count && owner->cursors.count >= MAX_CURSORS; i++) {
        cursor *old = owner->cursors.items[i];
        if (!old->attached && !old->configured && !cursor_holds_steps(old))
            cursor_destroy(owner, old);
    }
}

gstage_status cursor_attach(stream *owner, const seek_request *request, cursor **result,
                            gstage_error *error) {
    make_room_for_cursor(owner);
    size_t known = owner->cursors.count;
    cursor *reader = NULL;
    if (request->latest && !request->name[0]) { /* a viewer replaces nobody */
        reader = must_allocate(sizeof *reader);
        must(VECTOR_PUSH(&owner->cursors, reader));
    } else {
        reader = cursor_create(owner, request->name);
    }
    if (owner->cursors.count > max_u64(known, MAX_CURSORS)) {
        cursor_destroy(owner, reader);
        return FAIL(error, GSTAGE_TOO_LARGE, "stream %s has %d readers, which is the limit",
                    text_quote(owner->name).text, MAX_CURSORS);
    }
    if (request->finished.run)
        reader->finished = request->finished;
    else if (owner->cursors.count > known || !reader->name)
        reader->finished = starting_point(owner, request);
    reader->owed_from = reader->finished;
    reader->latest = request->latest;
    reader->every = request->every;
    reader->attached = owner->had_reader = true;
    reader->attached_at = clock_now();
    reader->held_until = 0;
    VECTOR_EACH (each, &owner->runs)
        (*each)->was_seen = true;
    *result = reader;
    return GSTAGE_OK;
}

/* Its replacement may have come before it was missed. */
static bool was_replaced(const stream *owner, const cursor *reader) {
    VECTOR_EACH (each, &owner->cursors) {
        const cursor *other = *each;
        if (other != reader && !reader->name && !other->name && !other->latest &&
            other->attached_at > clock_now() - NOTICE_SECONDS)
            return true;
    }
    return false;
}

void cursor_detach(store *s, stream *owner, cursor *reader, bool vanished) {
    reader->attached = false;
    memset(reader->leases, 0, sizeof reader->leases);
    if (!reader->latest && (vanished || reader->name) && !was_replaced(owner, reader))
        reader->held_until = clock_now() + s->settings->reader_timeout;
    else if (!reader->name)
        cursor_destroy(owner, reader);
}

bool cursors_expire(stream *owner) {
    bool more = false;
    for (size_t i = owner->cursors.count; i-- > 0;) {
        cursor *reader = owner->cursors.items[i];
        more |= reader->held_until > clock_now();
        if (reader->held_until <= 0 || reader->held_until > clock_now())
            continue;
        reader->held_until = 0;
        if (!reader->name)
            cursor_destroy(owner, reader);
    }
    return more;
}

void cursor_finish(stream *owner, cursor *reader, position finished, position passed) {
    passed = position_compare(passed, finished) > 0 ? passed : finished;
    if (position_compare(passed, reader->owed_from) > 0)
        reader->owed_from = passed;
    if (position_compare(finished, reader->finished) <= 0)
        return;
    reader->finished = finished;
    for (size_t i = owner->runs.count; i-- > 0 && owner->runs.items[i]->id >= finished.run;)
        owner->runs.items[i]->confirmed |=
            owner->runs.items[i]->id == finished.run && finished.step;
}

static const step *find_wanted(const run *r, uint64_t from, uint64_t every, bool newest) {
    size_t first = run_find_step(r, round_up(from, every));
    size_t end = run_find_step(r, r->whole);
    for (size_t i = 0; first + i < end; i++) {
        const step *candidate = &r->steps.items[newest ? end - 1 - i : first + i];
        if (candidate->number % every == 0)
            return candidate;
    }
    return NULL;
}

/* A rank that closed while others went on has cut the run short, just as a lost one has. */
static void describe_end(const run *r, seek_answer *answer) {
    bool uneven = false;
    VECTOR_EACH (each, &r->members)
        uneven |= each->sealed > r->end;
    answer->kind = r->writing ? ANSWER_WAIT : ANSWER_CLOSED;
    answer->at.step = r->end;
    VECTOR_EACH (each, &r->members) {
        if (each->state == MEMBER_WRITING || each->sealed != r->end)
            continue;
        if (answer->kind != ANSWER_LOST)
            answer->lost_rank = each->rank;
        if (uneven || each->state == MEMBER_LOST)
            answer->kind = ANSWER_LOST;
    }
}

const step *stream_seek(const stream *owner, const cursor *reader, const seek_request *request,
                        seek_answer *answer, const run **found) {
    position target = request->target.run ? request->target : reader->finished;
    *answer = (seek_answer){.kind = ANSWER_ABSENT, .from = reader->finished};
    const run *r = NULL;
    for (size_t i = owner->runs.count; i-- > 0 && owner->runs.items[i]->id >= target.run;)
        r = owner->runs.items[i];
    if (!r)
        return NULL;
    answer->at.run = r->id;
    answer->superseded = owner->last_run > target.run;
    if (r->id != request->target.run)
        return NULL;
    *found = r;
    answer->kind = ANSWER_WAIT;
    answer->at.step = target.step;
    answer->size = r->size;
    answer->steps = r->whole;
    /* Their last steps may still wait for room, which only this reader's moving on makes. */
    answer->deserted = true;
    VECTOR_EACH (each, &r->members)
        answer->deserted &= !each->connected;
    answer->ranks = (uint32_t)r->members.count;
    const step *wanted =
        find_wanted(r, target.step, request->aim == SEEK_NUMBER ? 1 : request->every,
                    request->aim == SEEK_NEWEST);
    if (wanted) {
        answer->kind = ANSWER_STEP;
        answer->at.step = wanted->number;
    } else if (r->whole >= r->end) {
        describe_end(r, answer);
    } else if (request->aim == SEEK_NUMBER) {
        answer->at.step = max_u64(target.step, r->whole);
    }
    uint64_t since =
        reader->finished.run == r->id ? min_u64(reader->finished.step, target.step) : 0;
    for (int cause = 0; cause < MISSED_CAUSES && answer->kind != ANSWER_WAIT; cause++)
        if (r->gone[cause].first < answer->at.step && r->gone[cause].end > since)
            answer->missed_because |= 1U << cause;
    return wanted;
}
