#include "daemon/store/versions.h"

#include "common/map.h"

typedef struct version {
    part *part;            /* NULL once it is pruned */
    uint64_t since, until; /* `until` is UINT64_MAX while it is current */
} version;

typedef struct dated {
    uint64_t step;
    version *version;
} dated;

typedef VECTOR(dated) timeline;

struct versions {
    store *store;
    map current;
    timeline by_since, by_until; /* the second has only those that were replaced */
    size_t pruned;               /* that still stand in both */
    size_t first_unpruned;       /* in `by_until` */
    uint64_t last_change;
};

versions *versions_create(store *s) {
    versions *all = must_allocate(sizeof *all);
    all->store = s;
    return all;
}

static void count_current(const versions *all, const version *v, int64_t sign) {
    store_count_persistent(all->store, sign * (int64_t)part_describe(v->part)->index_bytes);
}

void versions_destroy(versions *all) {
    if (!all)
        return;
    VECTOR_EACH (each, &all->by_since) {
        version *v = each->version;
        if (v->until == UINT64_MAX)
            count_current(all, v, -1);
        if (v->part)
            part_destroy(v->part);
        free(v);
    }
    map_clear(&all->current);
    free(all->by_since.items);
    free(all->by_until.items);
    free(all);
}

const part *versions_current(const versions *all, uint64_t key) {
    const version *found = map_get(&all->current, key);
    return found ? found->part : NULL;
}

void versions_add(versions *all, part *p, uint64_t step) {
    assert(step >= all->last_change);
    uint64_t key = part_describe(p)->key;
    version *replaced = map_get(&all->current, key);
    if (replaced) {
        replaced->until = step;
        count_current(all, replaced, -1);
        must(VECTOR_PUSH(&all->by_until, (dated){step, replaced}));
    }
    version *added = must_allocate(sizeof *added);
    *added = (version){p, step, UINT64_MAX};
    count_current(all, added, 1);
    must(map_put(&all->current, key, added) && VECTOR_PUSH(&all->by_since, (dated){step, added}));
    all->last_change = step;
}

static void drop_pruned(timeline *line, bool frees) {
    size_t kept = 0;
    VECTOR_EACH (each, line) {
        if (each->version->part)
            line->items[kept++] = *each;
        else if (frees)
            free(each->version);
    }
    line->count = kept;
}

void versions_prune(versions *all, uint64_t first, uint64_t end) {
    while (all->first_unpruned < all->by_until.count &&
           !all->by_until.items[all->first_unpruned].version->part)
        all->first_unpruned++;
    for (size_t i = VECTOR_PLACE(&all->by_until, all->first_unpruned, first + 1);
         i < all->by_until.count && all->by_until.items[i].step <= end; i++) {
        version *v = all->by_until.items[i].version;
        if (!v->part || v->since < first)
            continue;
        part_destroy(v->part);
        v->part = NULL;
        all->pruned++;
    }
    if (2 * all->pruned <= all->by_since.count)
        return;
    drop_pruned(&all->by_until, false);
    drop_pruned(&all->by_since, true);
    all->pruned = all->first_unpruned = 0;
}

bool versions_changed_after(const versions *all, uint64_t step) {
    return all->last_change > step;
}

void versions_visit(const versions *all, uint64_t since, uint64_t step, part_visitor *visit,
                    void *context) {
    for (size_t i = VECTOR_PLACE(&all->by_since, 0, since);
         i < all->by_since.count && all->by_since.items[i].step <= step; i++) {
        const version *v = all->by_since.items[i].version;
        if (v->part && v->until > step)
            visit(context, v->part);
    }
}
