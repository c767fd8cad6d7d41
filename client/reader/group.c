/* What the members of a group tell each other. Each asks a share of the daemons; the members then
 * exchange what they heard, and the index of the step that they agree on. They are processes of one
 * program on like machines, so structures go as they are. */
#include "client/reader/internal.h"

typedef struct survey_head {
    gstage_status status;
    lateness late;
    uint32_t count, text_size;
} survey_head;

typedef struct index_head {
    contact contact;
    uint64_t base;
    size_t size;
} index_head;

static gstage_status gather(gstage_reader *r, buffer *mine, buffer *all, gstage_error *error) {
    if (r->group.size == 1) {
        *all = *mine;
        return GSTAGE_OK;
    }
    void *joined = NULL;
    size_t size = 0;
    gstage_status status =
        r->group.gather(r->group.context, mine->items, mine->count, &joined, &size, error);
    free(mine->items);
    *all = (buffer){joined, size, size};
    return status;
}

gstage_status group_meet(gstage_reader *r, gstage_error *error) {
    buffer all = {0};
    gstage_status status = gather(r, &(buffer){0}, &all, error);
    free(all.items);
    return status;
}

static report report_of(const gstage_reader *r, const source *s) {
    report made = {.answer = s->answer,
                   .in_run = s->in_run,
                   .answered = s->answered,
                   .heard = s->heard,
                   .awaited = source_is_awaited(s),
                   .confirmed = s->confirmed >= r->confirmations,
                   .listed = s->listed,
                   .had_step = s->slot,
                   .silent = source_is_silent(s),
                   .lost = s->lost};
    /* Members share no clock, so times go as ages. */
    uint64_t since = (uint64_t)((clock_now() - s->answered_at) * 1e3);
    made.answer.age_ms += since;
    made.answer.newest.age_ms += since;
    made.answer.marks.counted_ms += made.answer.marks.counted_ms ? since : 0;
    made.answer.uptime_ms = (uint64_t)((clock_now() - s->started_at) * 1e3);
    /* What a daemon that is gone last said no longer holds, unless it said how the run ended. */
    made.answered &= !made.silent || s->answer.kind >= ANSWER_CLOSED;
    made.answer.daemon = s->id;
    snprintf(made.node, sizeof made.node, "%.64s", s->contact.node);
    return made;
}

gstage_status group_survey(gstage_reader *r, gstage_status status, lateness *late, report_list *all,
                           gstage_error *error) {
    survey_head head = {status, *late, 0, status ? (uint32_t)strlen(error->text) : 0};
    VECTOR_EACH (each, &r->sources)
        head.count += (*each)->control != NULL;
    buffer mine = {0};
    bool whole = buffer_append(&mine, &head, sizeof head) &&
                 buffer_append(&mine, error->text, head.text_size);
    VECTOR_EACH (each, &r->sources) {
        report made = report_of(r, *each);
        whole = whole && (!(*each)->control || buffer_append(&mine, &made, sizeof made));
    }
    mine.count = whole ? mine.count : 0;
    buffer joined = {0};
    status = gather(r, &mine, &joined, error);
    all->count = 0;
    int members = 0;
    for (const char *at = joined.items; !status && at && at < joined.items + joined.count;
         members++) {
        memcpy(&head, at, sizeof head);
        at += sizeof head;
        *late = head.late > *late ? head.late : *late;
        if (head.status)
            status = FAIL(error, head.status, "%.*s", (int)head.text_size, at);
        else if (!VECTOR_RESERVE(all, head.count + 1))
            status = FAIL_MEMORY(error);
        else
            memcpy(all->items + all->count, at, head.count * sizeof(report));
        all->count += status ? 0 : head.count;
        at += head.text_size + head.count * sizeof(report);
    }
    free(joined.items);
    return !status && members != r->group.size ? FAIL_MEMORY(error) : status;
}

static void forget_source(gstage_reader *r, source *s) {
    catalog_forget(&r->catalog, s->slot - 1);
    r->step_sources.items[s->slot - 1] = NULL;
    s->slot = s->base = 0;
}

void group_forget_index(gstage_reader *r) {
    catalog_forget(&r->catalog, ALL_SOURCES);
    VECTOR_EACH (each, &r->sources)
        (*each)->slot = (*each)->base = 0;
    r->step_sources.count = 0;
}

static gstage_status take_index(gstage_reader *r, const index_head *head, span parts,
                                uint64_t number, gstage_error *error) {
    source *s;
    TRY(source_add(r, &head->contact, &s, error));
    if (head->base && head->base != s->base)
        return FAIL(error, GSTAGE_CORRUPT, "the daemon of %s sent changes to an unknown index",
                    s->contact.node);
    if (s->slot && !head->base)
        catalog_forget(&r->catalog, s->slot - 1);
    if (!s->slot && !VECTOR_PUSH(&r->step_sources, s))
        return FAIL_MEMORY(error);
    s->slot = s->slot ? s->slot : r->step_sources.count;
    s->base = number + 1;
    return catalog_add(&r->catalog, s->slot - 1, parts, error);
}

static gstage_status take_indexes(gstage_reader *r, uint64_t number, gstage_error *error) {
    const buffer *all = &r->index;
    for (size_t at = 0; at < all->count;) {
        index_head head;
        memcpy(&head, all->items + at, sizeof head);
        at += sizeof head;
        TRY(take_index(r, &head, (span){all->items + at, head.size}, number, error));
        at += head.size;
    }
    VECTOR_EACH (each, &r->step_sources) /* Its ranks have gone on with another daemon. */
        if (*each && (*each)->base != number + 1)
            forget_source(r, *each);
    return catalog_seal(&r->catalog, error);
}

gstage_status group_share_index(gstage_reader *r, position at, gstage_error *error) {
    buffer mine = {0};
    bool whole = true;
    VECTOR_EACH (each, &r->sources) {
        source *s = *each;
        if (!s->control || !report_of(r, s).answered || s->answer.kind != ANSWER_STEP ||
            !position_equals(s->answer.at, at))
            continue;
        const char *end = (const char *)zmq_msg_data(&s->message) + zmq_msg_size(&s->message);
        whole = whole &&
                buffer_append(&mine, &(index_head){s->contact, s->answer.base, s->parts_size},
                              sizeof(index_head)) &&
                buffer_append(&mine, end - s->parts_size, s->parts_size);
    }
    mine.count = whole ? mine.count : 0;
    TRY(gather(r, &mine, &r->index, error));
    return whole ? take_indexes(r, at.step, error) : FAIL_MEMORY(error);
}
