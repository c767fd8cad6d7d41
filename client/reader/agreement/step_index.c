#include "client/reader/agreement/step_index.h"

#include "client/reader/agreement/group.h"

#include <assert.h>

/* A member sends this before each daemon's parts. */
typedef struct index_head {
    contact contact;
    uint64_t base;
    size_t size;
} index_head;

struct step_index {
    session *session;
    catalog *catalog;
    buffer bytes; /* that the catalog points into */
    peer_list peers;
};

step_index *step_index_create(session *s, catalog *c) {
    step_index *index = calloc(1, sizeof *index);
    if (index)
        *index = (step_index){.session = s, .catalog = c};
    return index;
}

void step_index_destroy(step_index *index) {
    if (!index)
        return;
    step_index_leave_step(index);
    free((void *)index->peers.items);
    free(index);
}

void step_index_leave_step(step_index *index) {
    catalog_leave_step(index->catalog);
    VECTOR_CLEAR(&index->bytes);
}

void step_index_forget(step_index *index) {
    catalog_forget(index->catalog, ALL_DAEMONS);
    VECTOR_EACH (each, session_links(index->session))
        (*each)->slot = (*each)->base = 0;
    index->peers.count = 0;
}

const peer_list *step_index_peers(const step_index *index) {
    return &index->peers;
}

static gstage_status add_daemon(step_index *index, const index_head *head, span parts,
                                uint64_t number, gstage_error *error) {
    daemon_link *d;
    TRY(session_link_to(index->session, &head->contact, &d, error));
    if (head->base && head->base != d->base)
        return FAIL(error, GSTAGE_CORRUPT, "the daemon of %s sent changes to an unknown index",
                    d->peer.contact.node);
    if (d->slot && !head->base)
        catalog_forget(index->catalog, d->slot - 1);
    if (!d->slot && !VECTOR_PUSH(&index->peers, &d->peer))
        return FAIL_MEMORY(error);
    d->slot = d->slot ? d->slot : index->peers.count;
    assert(index->peers.items[d->slot - 1] == &d->peer);
    d->base = number + 1;
    return catalog_add(index->catalog, d->slot - 1, parts, error);
}

gstage_status step_index_add(step_index *index, const contact *daemon, span parts,
                             gstage_error *error) {
    return add_daemon(index, &(index_head){.contact = *daemon}, parts, 0, error);
}

static gstage_status fill_catalog(step_index *index, uint64_t number, gstage_error *error) {
    const buffer *all = &index->bytes;
    for (size_t at = 0; at < all->count;) {
        index_head head;
        memcpy(&head, all->items + at, sizeof head);
        at += sizeof head;
        TRY(add_daemon(index, &head, (span){all->items + at, head.size}, number, error));
        at += head.size;
    }
    /* A daemon that had parts of the last step and has none of this one has been replaced. */
    VECTOR_EACH (each, session_links(index->session)) {
        daemon_link *d = *each;
        if (!d->slot || d->base == number + 1)
            continue;
        catalog_forget(index->catalog, d->slot - 1);
        index->peers.items[d->slot - 1] = NULL;
        d->slot = d->base = 0;
    }
    return catalog_seal(index->catalog, error);
}

gstage_status step_index_share(step_index *index, const gstage_group *group, position at,
                               gstage_error *error) {
    assert(!index->bytes.items);
    buffer mine = {0};
    bool whole = true;
    VECTOR_EACH (each, session_links(index->session)) {
        span parts;
        if (!daemon_link_offers(*each, at, &parts))
            continue;
        index_head head = {(*each)->peer.contact, (*each)->answer.base, parts.size};
        whole = whole && buffer_append(&mine, &head, sizeof head) &&
                buffer_append(&mine, parts.data, parts.size);
    }
    mine.count = whole ? mine.count : 0;
    TRY(group_gather(group, &mine, &index->bytes, error));
    return whole ? fill_catalog(index, at.step, error) : FAIL_MEMORY(error);
}
