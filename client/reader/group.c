/* What the members of a group tell each other. Each asks a share of the daemons; the members then
 * exchange what they heard, and the index of the step that they agree on. They are processes of one
 * program on like machines, so structures go as they are. */
#include "client/reader/internal.h"

typedef struct survey_head {
    gstage_status status;
    uint32_t count, text_size;
} survey_head;

typedef struct index_head {
    contact contact;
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

static report report_of(const source *s) {
    report made = {.answer = s->answer,
                   .in_run = s->in_run,
                   .answered = s->answered,
                   .heard = s->heard,
                   .silent = source_is_silent(s),
                   .lost = s->lost};
    /* What a daemon that is gone last said no longer holds, unless it said how the run ended. */
    made.answered &= !made.silent || s->answer.kind >= ANSWER_CLOSED;
    made.answer.daemon = s->id;
    snprintf(made.node, sizeof made.node, "%.64s", s->contact.node);
    return made;
}

gstage_status group_survey(gstage_reader *r, gstage_status status, report_list *all,
                           gstage_error *error) {
    survey_head head = {status, 0, status ? (uint32_t)strlen(error->text) : 0};
    VECTOR_EACH (each, &r->sources)
        head.count += (*each)->control != NULL;
    buffer mine = {0};
    bool whole = buffer_append(&mine, &head, sizeof head) &&
                 buffer_append(&mine, error->text, head.text_size);
    VECTOR_EACH (each, &r->sources) {
        report made = report_of(*each);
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

static gstage_status take_indexes(gstage_reader *r, gstage_error *error) {
    const buffer *all = &r->index;
    for (size_t at = 0; at < all->count;) {
        index_head head;
        memcpy(&head, all->items + at, sizeof head);
        at += sizeof head;
        source *s;
        TRY(source_add(r, &head.contact, &s, error));
        if (!VECTOR_PUSH(&r->step_sources, s))
            return FAIL_MEMORY(error);
        TRY(catalog_add(&r->catalog, r->step_sources.count - 1, (span){all->items + at, head.size},
                        error));
        at += head.size;
    }
    return catalog_seal(&r->catalog, error);
}

gstage_status group_share_index(gstage_reader *r, position at, gstage_error *error) {
    buffer mine = {0};
    bool whole = true;
    VECTOR_EACH (each, &r->sources) {
        source *s = *each;
        if (!s->control || !report_of(s).answered || s->answer.kind != ANSWER_STEP ||
            position_compare(s->answer.at, at))
            continue;
        const char *end = (const char *)zmq_msg_data(&s->message) + zmq_msg_size(&s->message);
        whole =
            whole &&
            buffer_append(&mine, &(index_head){s->contact, s->parts_size}, sizeof(index_head)) &&
            buffer_append(&mine, end - s->parts_size, s->parts_size);
    }
    mine.count = whole ? mine.count : 0;
    TRY(gather(r, &mine, &r->index, error));
    return whole ? take_indexes(r, error) : FAIL_MEMORY(error);
}
