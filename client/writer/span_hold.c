#include "client/writer/span_hold.h"

#include "client/writer/put.h"
#include "common/os/process.h"

#include <assert.h>
#include <stdatomic.h>
#include <unistd.h>

struct gstage_span_hold {
    atomic_int references; /* the caller's, and the writer's until the step has ended */
    pid_t pid;
    mapping *memory;
    /* Only the writer uses the rest. */
    slab whole;
    char *data;
    bool needs_copy; /* it is not among the step's reserved slabs */
    uint64_t copied; /* elements */
};

/* What earlier steps have shown about the n-th held span of a step. */
typedef struct span_history {
    bool outlived_step;
    /* Its private memory, the most recently used first. There are two, because a caller often
     * releases one step's span only after it has got the next. */
    mapping *memory[2];
    int arena[2]; /* tells where each resides, as arena_of does */
} span_history;

struct hold_list {
    VECTOR(gstage_span_hold *) open; /* of this step */
    size_t committed;                /* how many of those */
    VECTOR(span_history) history;
};

void gstage_span_release(gstage_span_hold *hold) {
    /* A forked process must leave its parent's GPUs alone. */
    if (!hold || hold->pid != process_id() || --hold->references)
        return;
    mapping_release(hold->memory);
    free(hold);
}

hold_list *holds_create(void) {
    return calloc(1, sizeof(hold_list));
}

void holds_destroy(hold_list *list) {
    assert(!list || !list->history.count);
    free(list);
}

void holds_clear(hold_list *list, bool unmap) {
    for (size_t i = list->committed; unmap && i < list->open.count; i++)
        gstage_span_release(list->open.items[i]);
    VECTOR_EACH (each, &list->history)
        for (size_t i = 0; unmap && i < LENGTH(each->memory); i++)
            mapping_release(each->memory[i]);
    VECTOR_CLEAR(&list->open);
    VECTOR_CLEAR(&list->history);
    list->committed = 0;
}

/* Makes room for one more hold, and returns the history of its span. NULL if memory runs out. */
static span_history *prepare_next(hold_list *list) {
    assert(list->history.count >= list->open.count);
    if (!VECTOR_RESERVE(&list->open, 1) || (list->history.count == list->open.count &&
                                            !VECTOR_PUSH(&list->history, (span_history){0})))
        return NULL;
    return &list->history.items[list->open.count];
}

bool holds_want_private_memory(const hold_list *list) {
    return list->open.count < list->history.count &&
           list->history.items[list->open.count].outlived_step;
}

static gstage_status add(hold_list *list, mapping *memory, const slab *whole, char *data,
                         gstage_span_hold **result, gstage_error *error) {
    gstage_span_hold *hold = malloc(sizeof *hold);
    if (!hold)
        return FAIL_MEMORY(error);
    *hold = (gstage_span_hold){.references = 2,
                               .pid = process_id(),
                               .memory = mapping_retain(memory),
                               .whole = *whole,
                               .needs_copy = !whole->room.segment};
    hold->data = data;
    *result = list->open.items[list->open.count++] = hold;
    return GSTAGE_OK;
}

gstage_status holds_add_in_arena(hold_list *list, const slab *whole, gstage_span_hold **result,
                                 gstage_error *error) {
    if (!prepare_next(list))
        return FAIL_MEMORY(error);
    return add(list, segment_mapping(whole->room.segment), whole, slab_data(whole), result, error);
}

static bool can_reuse_first(const span_history *history, const slab *whole) {
    const mapping *memory = history->memory[0];
    return memory && !mapping_is_shared(memory) && history->arena[0] == arena_of(&whole->access) &&
           mapping_size(memory) >= slab_bytes(whole) &&
           mapping_size(memory) / 2 <= slab_bytes(whole);
}

gstage_status holds_add_private(hold_list *list, const slab *whole, void **data,
                                gstage_span_hold **result, gstage_error *error) {
    assert(!whole->room.segment && slab_bytes(whole));
    span_history *history = prepare_next(list);
    if (!history)
        return FAIL_MEMORY(error);
    if (!can_reuse_first(history, whole))
        *history = (span_history){history->outlived_step,
                                  {history->memory[1], history->memory[0]},
                                  {history->arena[1], history->arena[0]}};
    mapping **memory = &history->memory[0];
    if (can_reuse_first(history, whole)) {
        TRY(mapping_await_idle(*memory, error));
    } else {
        mapping_release(*memory);
        *memory = NULL;
        /* An eighth more lets an array whose size drifts from step to step reuse the memory. */
        size_t size = slab_bytes(whole) + slab_bytes(whole) / 8;
        TRY(mapping_create(&whole->access, -1, size, memory, error));
        mapping_give_to_caller(*memory, &whole->access);
        history->arena[0] = arena_of(&whole->access);
    }
    *data = mapping_data(*memory);
    return add(list, *memory, whole, *data, result, error);
}

void holds_detach(arena_set *arenas, step_state *step) {
    size_t kept = 0;
    const gstage_span_hold *previous = NULL;
    VECTOR_EACH (each, &step->reserved) {
        gstage_span_hold *hold = each->hold;
        /* Another thread may release the hold now, so this is decided at the span's first slab. */
        if (hold && hold != previous)
            hold->needs_copy = hold->references > 1;
        previous = hold;
        each->hold = NULL;
        if (hold && hold->needs_copy) {
            mapping_give_to_caller(hold->memory, &each->access);
            arena_detach_reserved(arenas, each->room.segment);
        } else {
            step->reserved.items[kept++] = *each;
        }
    }
    step->reserved.count = kept;
}

/* This waits for the copy, as the caller may overwrite the memory on any stream after the step. */
static gstage_status copy_into_step(connection *c, step_state *step, gstage_span_hold *hold,
                                    uint64_t *idle_gpus, gstage_error *error) {
    const slab_info *info = &hold->whole.info;
    gstage_array array = {.data = hold->data, .type = info->type, .ndim = (int)info->ndim};
    checked_put put = {.slab = hold->whole, .array = &array};
    slab *s = &put.slab;
    memcpy(array.count, info->block.count, sizeof array.count);
    box_dense_strides(array.ndim, array.count, gstage_type_size(array.type), put.strides);
    TRY(slab_order_after_fill(s, idle_gpus, error));
    TRY(put_slabs(c, step, &put, &hold->copied, error));
    void *copied_on = s->stream == GSTAGE_EVERY_STREAM ? GPU_THREAD_STREAM : s->stream;
    return s->access.api ? s->access.api->wait(s->access.gpu, copied_on, error) : GSTAGE_OK;
}

gstage_status holds_commit(hold_list *list, connection *c, step_state *step, uint64_t *idle_gpus,
                           gstage_error *error) {
    for (; list->committed < list->open.count; list->committed++) {
        gstage_span_hold *hold = list->open.items[list->committed];
        gstage_error cause;
        gstage_status status = GSTAGE_OK;
        if (hold->needs_copy && !step->is_cancelled)
            status = copy_into_step(c, step, hold, idle_gpus, &cause);
        if (status == GSTAGE_TIMEOUT || status == GSTAGE_INTERRUPTED ||
            status == GSTAGE_DAEMON_LOST)
            return FAIL(error, status, "%s", cause.text);
        if (status) { /* Trying again would not help, so the step ends as a refused one. */
            step->refusal = cause;
            step->refused_step = step->ended;
            step->is_cancelled = true;
        }
        if (step->is_cancelled && hold->copied)
            put_cancel(c, step, &hold->whole.info);
        list->history.items[list->committed].outlived_step |=
            hold->needs_copy && !step->is_cancelled;
        gstage_span_release(hold);
    }
    list->open.count = list->committed = 0;
    return GSTAGE_OK;
}
