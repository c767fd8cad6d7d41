#include "client/writer/hold.h"

#include <stdatomic.h>
#include <sys/mman.h>

/* Memory that the last of its users frees: the writer, or a hold. */
typedef struct shared_memory {
    atomic_size_t users;
    segment home; /* for a segment, it is filled in once the writer has let go */
    const gpu_api *api;
    int busy_on; /* a GPU, plus 1, whose work may use it at any time; or 0 */
} shared_memory;

struct gstage_span_hold {
    atomic_int users; /* the caller, and the writer until the step has ended */
    pid_t pid;
    shared_memory *memory;
    /* The rest is the writer's. */
    slab whole;
    char *data;
    bool is_copied; /* into the step, since it is no longer among the writer's spans */
    uint64_t done;  /* elements */
};

/* What is known of the n-th held span of every step. */
typedef struct habit {
    bool is_kept;          /* it has outlived its step once */
    shared_memory *own[2]; /* two, since a caller lets go of one as it gets the next */
} habit;

typedef struct hold_list {
    VECTOR(gstage_span_hold *) open; /* of this step */
    size_t committed;                /* of those */
    VECTOR(habit) habits;
} hold_list;

static void unmap(const gpu_api *api, const segment *s) {
    if (s->arena == HOST_ARENA)
        host_memory_unmap(api, &s->memory);
    else
        api->unmap(s->arena - 1, s->mapped, s->memory.data, s->memory.size);
}

static gstage_status await_idle(const shared_memory *memory, gstage_error *error) {
    return memory->busy_on ? memory->api->wait(memory->busy_on - 1, GSTAGE_EVERY_STREAM, error)
                           : GSTAGE_OK;
}

/* Memory that a GPU may yet write to stays mapped: taking it away would ruin the context. */
static void memory_release(shared_memory *memory) {
    if (!memory || --memory->users)
        return;
    if (!await_idle(memory, NULL))
        unmap(memory->api, &memory->home);
    free(memory);
}

void segment_memory_drop(const connection *c, const segment *s) {
    if (!s->shared) {
        unmap(c->gpu, s);
        return;
    }
    s->shared->home = *s;
    s->shared->api = c->gpu;
    memory_release(s->shared);
}

void gstage_span_release(gstage_span_hold *hold) {
    /* A forked process must leave its parent's GPUs alone. */
    if (!hold || hold->pid != getpid() || --hold->users)
        return;
    memory_release(hold->memory);
    free(hold);
}

/* The habit of the next held span, for which there is then room in the list. NULL without memory.
 */
static habit *next_habit(connection *c) {
    hold_list *list = c->holds = c->holds ? c->holds : calloc(1, sizeof *list);
    if (!list || !VECTOR_RESERVE(&list->open, 1) ||
        (list->habits.count == list->open.count && !VECTOR_PUSH(&list->habits, (habit){0})))
        return NULL;
    return &list->habits.items[list->open.count];
}

bool hold_wants_own_memory(const connection *c) {
    const hold_list *list = c->holds;
    return list && list->open.count < list->habits.count &&
           list->habits.items[list->open.count].is_kept;
}

static gstage_status hold_add(hold_list *list, shared_memory *memory, const slab *whole, char *data,
                              gstage_span_hold **result, gstage_error *error) {
    gstage_span_hold *hold = malloc(sizeof *hold);
    if (!hold)
        return FAIL_MEMORY(error);
    *hold = (gstage_span_hold){2, getpid(), memory, *whole, data, !whole->place.segment, 0};
    memory->users++;
    *result = list->open.items[list->open.count++] = hold;
    return GSTAGE_OK;
}

gstage_status hold_in_arena(connection *c, const slab *whole, gstage_span_hold **result,
                            gstage_error *error) {
    segment *home = whole->place.segment;
    if (!home->shared && (home->shared = calloc(1, sizeof *home->shared)))
        home->shared->users = 1;
    if (!home->shared || !next_habit(c))
        return FAIL_MEMORY(error);
    return hold_add(c->holds, home->shared, whole, slab_data(whole), result, error);
}

static int gpu_number(const slab *s) {
    return s->access.api ? 1 + s->access.gpu : 0;
}

/* An array that is the caller's own is there in a forked process too, unlike an arena. */
static void allow_fork(const segment *home) {
    if (home->arena == HOST_ARENA)
        madvise(home->memory.data, home->memory.size, MADV_DOFORK);
}

/* It has an eighth to spare, for arrays whose size drifts from step to step. */
static gstage_status memory_create(const slab *whole, shared_memory **result, gstage_error *error) {
    shared_memory *memory = malloc(sizeof *memory);
    if (!memory)
        return FAIL_MEMORY(error);
    size_t size = slab_bytes(whole) + slab_bytes(whole) / 8;
    const gpu_api *api = whole->access.api;
    *memory = (shared_memory){
        1, {.memory.size = size, .arena = gpu_number(whole)}, api, gpu_number(whole)};
    host_memory *own = &memory->home.memory;
    gstage_status status = api ? api->map(whole->access.gpu, -1, size, (void **)&own->data, error)
                               : host_memory_map(own, -1, size, error);
    if (status) {
        free(memory);
        return status;
    }
    allow_fork(&memory->home);
    *result = memory;
    return GSTAGE_OK;
}

static bool is_free_for(const shared_memory *memory, const slab *whole) {
    return memory && memory->users == 1 && memory->home.arena == gpu_number(whole) &&
           memory->home.memory.size >= slab_bytes(whole) &&
           memory->home.memory.size / 2 <= slab_bytes(whole);
}

gstage_status hold_own_memory(connection *c, const slab *whole, void **data,
                              gstage_span_hold **result, gstage_error *error) {
    habit *known = next_habit(c);
    if (!known)
        return FAIL_MEMORY(error);
    shared_memory **own = known->own; /* the first is the one that was used last */
    if (!is_free_for(own[0], whole)) {
        shared_memory *older = own[1];
        own[1] = own[0];
        own[0] = older;
    }
    if (is_free_for(own[0], whole)) {
        TRY(await_idle(own[0], error));
    } else {
        memory_release(own[0]);
        own[0] = NULL;
        TRY(memory_create(whole, &own[0], error));
    }
    *data = own[0]->home.memory.data;
    return hold_add(c->holds, own[0], whole, *data, result, error);
}

void holds_withdraw(gstage_writer *w) {
    hold_list *list = w->c->holds;
    if (!list)
        return;
    size_t left = 0;
    const gstage_span_hold *last =
        NULL; /* the slabs of one span follow each other, and fare alike */
    VECTOR_EACH (each, &w->spans) {
        gstage_span_hold *hold = each->hold;
        if (hold && hold != last)
            hold->is_copied = hold->users > 1;
        last = hold;
        each->hold = NULL;
        if (!hold || !hold->is_copied) {
            w->spans.items[left++] = *each;
            continue;
        }
        if (each->access.api)
            hold->memory->busy_on = gpu_number(each);
        allow_fork(each->place.segment);
        each->place.segment->recalled = true;
        each->place.segment->spans--;
        arena_release(w->c, each->place.segment);
    }
    w->spans.count = left;
}

/* The caller may overwrite the memory on any stream once the step has ended, so this waits. */
static gstage_status copy_into_step(gstage_writer *w, gstage_span_hold *hold, uint64_t *idle_gpus,
                                    gstage_error *error) {
    slab s = hold->whole;
    gstage_array array = {.data = hold->data, .type = s.info.type, .ndim = (int)s.info.ndim};
    int64_t strides[GSTAGE_MAX_DIMS] = {0};
    memcpy(array.count, s.info.block.count, sizeof array.count);
    box_dense_strides(array.ndim, array.count, gstage_type_size(array.type), strides);
    TRY(span_follow_fill(&s, idle_gpus, error));
    TRY(put_slabs(w, &s, &array, strides, &hold->done, error));
    void *copied_on = s.stream == GSTAGE_EVERY_STREAM ? GPU_THREAD_STREAM : s.stream;
    return s.access.api ? s.access.api->wait(s.access.gpu, copied_on, error) : GSTAGE_OK;
}

gstage_status holds_commit(gstage_writer *w, uint64_t *idle_gpus, gstage_error *error) {
    hold_list *list = w->c->holds;
    if (!list)
        return GSTAGE_OK;
    for (; list->committed < list->open.count; list->committed++) {
        gstage_span_hold *hold = list->open.items[list->committed];
        gstage_error cause;
        gstage_status status = GSTAGE_OK;
        if (hold->is_copied && !w->cancelling)
            status = copy_into_step(w, hold, idle_gpus, &cause);
        if (status == GSTAGE_TIMEOUT || status == GSTAGE_INTERRUPTED ||
            status == GSTAGE_DAEMON_LOST)
            return FAIL(error, status, "%s", cause.text);
        if (status) { /* the step ends as one that the daemon has refused */
            w->refusal = cause;
            w->refused_step = w->ended;
            w->cancelling = true;
        }
        if (w->cancelling && hold->done)
            put_cancel(w, &hold->whole.info);
        list->habits.items[list->committed].is_kept |= hold->is_copied && !w->cancelling;
        gstage_span_release(hold);
    }
    list->open.count = list->committed = 0;
    return GSTAGE_OK;
}

void holds_close(connection *c) {
    hold_list *list = c->holds;
    if (!list)
        return;
    for (size_t i = list->committed; i < list->open.count; i++)
        gstage_span_release(list->open.items[i]);
    VECTOR_EACH (each, &list->habits)
        for (size_t i = 0; i < LENGTH(each->own); i++)
            memory_release(each->own[i]);
    free((void *)list->open.items);
    free(list->habits.items);
    free(list);
    c->holds = NULL;
}
