#include "client/reader/agreement/group.h"

/* A member sends this, then the text of its failure, and then its reports. */
typedef struct reports_head {
    gstage_status status;
    lateness late;
    uint32_t count, text_size;
} reports_head;

gstage_status group_gather(const gstage_group *group, buffer *mine, buffer *all,
                           gstage_error *error) {
    if (group->size == 1) {
        *all = *mine;
        return GSTAGE_OK;
    }
    void *joined = NULL;
    size_t size = 0;
    gstage_status status =
        group->gather(group->context, mine->items, mine->count, &joined, &size, error);
    free(mine->items);
    *all = (buffer){joined, size, size};
    return status;
}

gstage_status group_barrier(const gstage_group *group, gstage_error *error) {
    buffer all = {0};
    gstage_status status = group_gather(group, &(buffer){0}, &all, error);
    free(all.items);
    return status;
}

gstage_status group_share_failure(const gstage_group *group, const gstage_error *own,
                                  gstage_error *error) {
    buffer mine = {0};
    buffer all = {0};
    if (own->status)
        buffer_append(&mine, own, sizeof *own);
    gstage_status status = group_gather(group, &mine, &all, error);
    gstage_error first = *own;
    if (all.count >= sizeof first)
        memcpy(&first, all.items, sizeof first);
    free(all.items);
    return status || !first.status ? status : FAIL(error, first.status, "%s", first.text);
}

gstage_status group_exchange_reports(const session *s, const session_state *state,
                                     gstage_status status, lateness *late, report_list *all,
                                     gstage_error *error) {
    reports_head head = {status, *late, 0, status ? (uint32_t)strlen(error->text) : 0};
    VECTOR_EACH (each, session_links(s))
        head.count += (*each)->control != NULL;
    buffer mine = {0};
    bool whole = buffer_append(&mine, &head, sizeof head) &&
                 buffer_append(&mine, error->text, head.text_size);
    VECTOR_EACH (each, session_links(s)) {
        daemon_report made = daemon_link_report(*each, state);
        whole = whole && (!(*each)->control || buffer_append(&mine, &made, sizeof made));
    }
    /* A member that is out of memory sends nothing, which the count of members then shows. */
    mine.count = whole ? mine.count : 0;
    buffer joined = {0};
    status = group_gather(&state->group, &mine, &joined, error);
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
            memcpy(all->items + all->count, at, head.count * sizeof(daemon_report));
        all->count += status ? 0 : head.count;
        at += head.text_size + head.count * sizeof(daemon_report);
    }
    free(joined.items);
    return !status && members != state->group.size ? FAIL_MEMORY(error) : status;
}
