#include "daemon/disk/loader.h"

#include "daemon/disk/reading.h"
#include "daemon/vector.h"

/* A reader has one step open, may have asked for the next, and may have been sent more ahead. */
enum { LEAST_GIVEN = 3, MOST_GIVEN = PROTOCOL_MAX_AHEAD + 4 };

/* The next load starts when no more than this is left to give. */
enum { READ_AHEAD_STEPS = WINDOW_STEPS / 2, READ_AHEAD_BYTES = 2 << 20 };

struct loader {
    task task;
    disk *disk;
    store *store;
    mailbox *mail;
    cohort *first_cohort; /* held, as the mark of the run that the steps are of; or NULL */
    cohort_list cohorts;  /* of that run, as of the last loader_prepare */
    loaded_steps ready;   /* rising */
    loaded_steps given;   /* in that order */
    uint64_t given_end;   /* 1 + the highest step that was given */
    uint64_t mixed_end;   /* the same, of those that had a part in memory */
    size_t sent_ahead;    /* in a row */
    uint64_t reloaded;    /* 1 + the step that was loaded again because it lacked ranks */
    bool is_busy, is_destroyed, is_outdated;
    /* While it is busy, these belong to the reading thread. */
    load_request request;
    loaded_steps loaded;
};

loader *loader_create(disk *d, store *s, mailbox *mail) {
    loader *l = must_allocate(sizeof *l);
    *l = (loader){.disk = d, .store = s, .mail = mail};
    return l;
}

static void drop_steps(loaded_steps *steps, size_t count) {
    for (size_t i = 0; i < count; i++)
        loaded_step_release(steps->items[i]);
    VECTOR_REMOVE(steps, 0, count);
}

static void leave_run(loader *l) {
    drop_steps(&l->ready, l->ready.count);
    drop_steps(&l->given, l->given.count);
    cohort_release(l->first_cohort);
    l->first_cohort = NULL;
    l->given_end = l->mixed_end = l->reloaded = 0;
    l->is_outdated = l->is_busy;
}

void loader_destroy(loader *l) {
    if (!l)
        return;
    leave_run(l);
    l->is_destroyed = true;
    if (l->is_busy)
        return;
    free((void *)l->ready.items);
    free((void *)l->given.items);
    free((void *)l->loaded.items);
    free(l->request.pages.items);
    free(l);
}

bool loader_is_busy(const loader *l) {
    return l->is_busy;
}

static loaded_step *last_of(const loaded_steps *steps) {
    return steps->count ? steps->items[steps->count - 1] : NULL;
}

static void finish_load(task *work) {
    loader *l = (loader *)work;
    loaded_step_release((loaded_step *)l->request.previous);
    drop_steps(&l->loaded, l->is_outdated ? l->loaded.count : 0);
    VECTOR_EACH (each, &l->loaded)
        must(VECTOR_PUSH(&l->ready, *each));
    l->loaded.count = 0;
    l->is_busy = l->is_outdated = false;
    if (l->is_destroyed)
        loader_destroy(l);
}

static void load(task *work) {
    loader *l = (loader *)work;
    disk_files_load(disk_get_files(l->disk), &l->request, &l->loaded);
    mailbox_post(l->mail, work, finish_load);
}

static bool reads_in_order(const seek_request *question) {
    return question->aim == SEEK_FIRST && !question->latest;
}

static void start_load(loader *l, const seek_request *question, const run *r, uint64_t first) {
    load_request *request = &l->request;
    uint64_t window = first / WINDOW_STEPS;
    uint64_t on_disk = step_set_word(run_steps_on_disk(r), window);
    request->wanted = (step_word){window, step_bit(first)};
    for (uint64_t number = first + question->every;
         reads_in_order(question) && number / WINDOW_STEPS == window; number += question->every)
        request->wanted.bits |= run_in_memory(r, number) ? 0 : on_disk & step_bit(number);
    request->pages.count = 0;
    VECTOR_EACH (each, &l->cohorts) {
        const saved_cohort *s = cohort_describe(*each)->user;
        const page *found = s ? saved_cohort_find_page(s, window) : NULL;
        request->is_recorded = cohort_describe(*each)->is_recorded;
        if (found && found->kept & request->wanted.bits)
            must(VECTOR_PUSH(&request->pages, *found));
    }
    loaded_step *previous = last_of(l->ready.count ? &l->ready : &l->given);
    request->previous = previous = previous && !previous->failure ? previous : NULL;
    if (previous)
        previous->users++;
    l->is_busy = true;
    l->task.run = load;
    disk_submit(l->disk, &l->task);
}

static loaded_step *find_given(const loader *l, uint64_t number) {
    for (size_t i = l->given.count; i-- > 0;)
        if (l->given.items[i]->number == number)
            return l->given.items[i];
    return NULL;
}

static bool is_in_memory(const seek_result *found, uint64_t rank) {
    for (size_t i = 0; found->step && i < found->step->parts.count; i++)
        if (part_describe(found->step->parts.items[i])->rank == rank)
            return true;
    return false;
}

static bool has_all_ranks(const loaded_step *step, const seek_result *found) {
    if (!found->step)
        return step->ranks == found->answer.ranks;
    size_t ranks = found->step->parts.count;
    VECTOR_EACH (each, &step->parts)
        ranks += !(*each)->row.key && !is_in_memory(found, (*each)->row.rank);
    return ranks == found->answer.ranks;
}

/* Makes the step the first of those that are ready, if it is at hand. */
static loaded_step *bring_to_front(loader *l, const seek_result *found) {
    uint64_t number = found->answer.at.step;
    size_t passed = 0;
    while (passed < l->ready.count && l->ready.items[passed]->number < number)
        passed++;
    drop_steps(&l->ready, passed);
    if (l->ready.count && l->ready.items[0]->number == number)
        return l->ready.items[0];
    loaded_step *again = find_given(l, number);
    if (!again || !has_all_ranks(again, found))
        return NULL;
    again->users++;
    VECTOR_INSERT(&l->ready, 0, again);
    return again;
}

load_outcome loader_prepare(loader *l, const ledger_reader *reader, const seek_request *question,
                            const seek_result *found, gstage_error *error) {
    uint64_t number = found->answer.at.step;
    l->cohorts = *ledger_reader_cohorts(reader);
    if (l->first_cohort != l->cohorts.items[0]) {
        leave_run(l);
        cohort_acquire(l->first_cohort = l->cohorts.items[0]);
    }
    const loaded_step *step = bring_to_front(l, found);
    if (step && !step->failure && has_all_ranks(step, found))
        return LOAD_READY;
    if (l->is_busy)
        return LOAD_PENDING;
    /* It may have been read ahead before a late rank's part was saved, or before its page moved. */
    if (!step || l->reloaded != number + 1) {
        l->reloaded = step ? number + 1 : 0;
        drop_steps(&l->ready, l->ready.count);
        start_load(l, question, found->run, number);
        return LOAD_PENDING;
    }
    *error = step->failure ? *step->failure
                           : (gstage_error){GSTAGE_CORRUPT, "the disk lacks some ranks' parts"};
    drop_steps(&l->ready, 1);
    l->reloaded = 0;
    if (error->status != GSTAGE_CORRUPT)
        return LOAD_FAILED;
    cohort_lose_step(l->first_cohort, number, error->text);
    return LOAD_LOST;
}

uint64_t loader_check_base(const loader *l, const seek_result *found) {
    uint64_t base = found->answer.base;
    if (!found->needs_disk) {
        bool is_same_run = l->first_cohort && cohort_describe(l->first_cohort)->run == found->run;
        return is_same_run && base <= l->given_end ? 0 : base;
    }
    bool is_known =
        base && base <= found->answer.at.step + 1 && base > l->mixed_end && find_given(l, base - 1);
    return is_known && !found->step ? base : 0;
}

static void read_ahead(loader *l, const seek_request *question, const run *r) {
    size_t bytes = 0;
    for (size_t i = 0; i < l->ready.count && i <= READ_AHEAD_STEPS; i++)
        bytes += l->ready.items[i]->bytes;
    if (l->is_busy || !reads_in_order(question) || l->ready.count > READ_AHEAD_STEPS ||
        bytes > READ_AHEAD_BYTES)
        return;
    uint64_t last = last_of(l->ready.count ? &l->ready : &l->given)->number;
    uint64_t next = run_step_from(r, round_up(last + 1, question->every));
    if (next != NO_STEP && next % question->every == 0 && !run_in_memory(r, next))
        start_load(l, question, r, next);
}

/* A reader that is sent steps ahead may be at any of those since its last question. */
static void forget_given(loader *l, const seek_result *found) {
    size_t needed = min_u64(l->sent_ahead + LEAST_GIVEN, MOST_GIVEN);
    drop_steps(&l->given, l->given.count - min_u64(l->given.count, needed));
    l->sent_ahead = found->answer.continues ? l->sent_ahead + 1 : 0;
}

void loader_give(loader *l, const seek_request *question, const seek_result *found, part_list *own,
                 part_list *changed) {
    loaded_step *step = l->ready.items[0];
    assert(step->number == found->answer.at.step);
    const loaded_step *base = found->answer.base ? find_given(l, found->answer.base - 1) : NULL;
    VECTOR_EACH (each, &step->parts) {
        loaded_part *p = *each;
        if (is_in_memory(found, p->row.rank) ||
            (p->row.key && loaded_step_find(base, &p->row) == p))
            continue;
        if (!p->part)
            p->part = part_create_loaded(l->store, (uint32_t)p->row.rank, p->log, p->records,
                                         p->tiles.items, p->tiles.count);
        must(VECTOR_PUSH(p->row.key ? changed : own, p->part));
    }
    VECTOR_REMOVE(&l->ready, 0, 1);
    must(VECTOR_PUSH(&l->given, step));
    l->given_end = max_u64(l->given_end, step->number + 1);
    l->mixed_end = max_u64(l->mixed_end, found->step ? step->number + 1 : 0);
    forget_given(l, found);
    read_ahead(l, question, found->run);
}
