#include "daemon/disk/disk.h"

#include "common/os/beacon.h"
#include "daemon/disk/batch.h"
#include "daemon/disk/files.h"
#include "daemon/disk/reading.h"
#include "daemon/disk/takeover.h"

#include <math.h>
#include <semaphore.h>
#include <unistd.h>

/* What nobody waits for is gathered for this long, so that slow writers cost few commits. */
#define PACE_SECONDS 0.2
#define RETRY_SECONDS 2.0
#define LANDING_SECONDS 0.002

/* A search is repeated for a reader that waits, but takes at most this share of the time. */
#define SEARCH_SECONDS 2.0
#define SEARCH_SHARE 0.02

/* A batch has half of the store, within these bounds, so the disk seldom pauses for a commit. One
 * that is only a precaution has half of that. */
#define LEAST_BATCH MIB
#define MOST_BATCH (512 * MIB)

/* The journal is written anew when it has this much more than twice what it had after the last
 * time. That is also kept to a small share of the limit. */
#define JOURNAL_SLACK (4 * MIB)

enum { READING_THREADS = 4 };

struct disk {
    task task; /* for the writing thread, and then for the mailbox */
    disk_context context;
    const char *directory;
    mailbox *mail;
    pool *writer, *readers;
    disk_files *files;
    uv_timer_t timer;
    enum { IDLE, WRITING, SEARCHING } activity;
    batch batch;
    takeover takeover;
    sem_t done; /* is posted with each result, for when there is no loop */
    uint64_t batch_bytes, most_batch_bytes;
    uint64_t planned_changes;
    double planned_at, plan_by; /* the second is when a plan is due even without a change */
    double measured_at;
    uint64_t compact_journal_bytes;
    bool needs_new_journal, has_recorded;
    bool was_pressing; /* the last batch that was to take steps */
    disk_state state;
    char trouble[500];
    gstage_error failure; /* of the last batch */
    double retry_at, warned_at;
    double search_at, search_began;  /* the first is INFINITY unless a reader is waiting */
    task_queue listeners, answering; /* that wait for the next search of all, and for this one */
    uint64_t written;
};

static uint64_t recorded_bytes(const disk_context *c) {
    return c->earlier_recordings + c->logs[LOG_RECORDING].bytes;
}

static uint64_t spilled_bytes(const disk_context *c) {
    return layout_spilled_bytes(&c->layout) + c->logs[LOG_SPILL].bytes;
}

static void set_state(disk *d, disk_state state) {
    const disk_context *c = &d->context;
    d->trouble[0] = '\0';
    if (state == DISK_FAILED)
        snprintf(d->trouble, sizeof d->trouble, "the disk takes nothing (%.450s)", d->failure.text);
    else if (state == DISK_FULL)
        snprintf(d->trouble, sizeof d->trouble,
                 "the disk is full (of disk.limit's %.20s, spilled steps take %.20s and recordings "
                 "%.20s)",
                 text_size(c->limit).text, text_size(spilled_bytes(c)).text,
                 text_size(recorded_bytes(c)).text);
    if (state > DISK_READY && state != d->state &&
        (d->warned_at <= 0 || clock_now() > d->warned_at + 60)) {
        log_line(LOG_WARNING, "%s", d->trouble);
        d->warned_at = clock_now();
    }
    d->state = state;
    ledger_set_disk(c->ledger, state, d->trouble, d->activity == WRITING && d->batch.steps.count);
    if (state == DISK_FULL && !d->was_pressing) /* It may yet drop steps for a writer that waits. */
        ledger_doubt_disk(c->ledger);
}

/* A file system that is full may yet have room for less. */
static void note_outcome(disk *d) {
    const batch *b = &d->batch;
    const log_outcome *spill = &b->logs[LOG_SPILL];
    const log_outcome *recording = &b->logs[LOG_RECORDING];
    const gstage_error *failure = recording->failure.status ? &recording->failure : &spill->failure;
    bool has_freed = b->holes.count || b->removed.count;
    bool has_vanished = spill->has_vanished || recording->has_vanished;
    bool can_shrink = failure->status == GSTAGE_TOO_LARGE && b->bytes > LEAST_BATCH &&
                      d->batch_bytes > LEAST_BATCH;
    if (can_shrink)
        d->batch_bytes = max_u64(min_u64(d->batch_bytes, b->bytes) / 2, LEAST_BATCH);
    else if (!failure->status && b->steps.count)
        d->batch_bytes = min_u64(2 * d->batch_bytes, d->most_batch_bytes);
    d->failure = can_shrink || has_freed || has_vanished ? (gstage_error){0} : *failure;
    d->retry_at = clock_now() + RETRY_SECONDS;
    d->written += failure->status ? 0 : b->bytes;
    d->has_recorded |= recording->is_used && !recording->failure.status;
    if (spill->failure.status) {
        d->needs_new_journal |= b->notes.count > 0; /* Those are the recording's. */
    } else if (b->restarts_journal && spill->is_used) {
        d->needs_new_journal = false;
        d->compact_journal_bytes = d->context.logs[LOG_SPILL].bytes;
    }
    bool has_more = has_freed || failure->status || b->is_full ||
                    (b->lacks_room && b->steps.count) ||
                    (b->steps.count && !b->steps.items[b->steps.count - 1].is_whole);
    if (has_more || b->measures_recordings)
        d->plan_by = d->failure.status ? d->retry_at : 0;
    else if (b->steps.count) /* The run may have ended with these. */
        d->plan_by = fmin(d->plan_by, d->planned_at + PACE_SECONDS);
}

static void finish_batch(disk *d) {
    batch *b = &d->batch;
    batch_apply(b);
    if (b->removed.count || b->logs[LOG_SPILL].has_vanished || b->logs[LOG_RECORDING].has_vanished)
        disk_files_refresh(d->files);
    note_outcome(d);
    bool is_full = b->lacks_room && !b->steps.count;
    batch_clear(b);
    set_state(d, d->failure.status ? DISK_FAILED : is_full ? DISK_FULL : DISK_READY);
    if (is_full) /* Readers may have finished steps in the meantime. */
        ledger_doubt_disk(d->context.ledger);
}

static void run_tasks(task_queue *tasks) {
    for (task *next; (next = STAILQ_FIRST(tasks));) {
        STAILQ_REMOVE_HEAD(tasks, link);
        next->run(next);
    }
}

static void finish_search(disk *d) {
    if (takeover_apply(&d->takeover)) {
        d->needs_new_journal = true;
        d->plan_by = 0;
    }
    double now = clock_now();
    if (d->search_at > 0)
        d->search_at = now + fmax(SEARCH_SECONDS, (now - d->search_began) / SEARCH_SHARE);
    run_tasks(&d->answering);
}

static void finish_work(task *work) {
    disk *d = (disk *)work;
    bool was_writing = d->activity == WRITING;
    d->activity = IDLE;
    (was_writing ? finish_batch : finish_search)(d);
}

static void do_work(task *work) {
    disk *d = (disk *)work;
    if (d->activity == WRITING)
        batch_write(&d->batch);
    else
        takeover_search(&d->takeover);
    mailbox_post(d->mail, work, finish_work);
    sem_post(&d->done);
}

static void start_work(disk *d, int activity) {
    while (!sem_trywait(&d->done))
        continue;
    d->activity = activity;
    d->task.run = do_work;
    pool_submit(d->writer, &d->task);
}

static void add_stream(void *streams, const char *name) {
    must(VECTOR_PUSH((name_list *)streams, must_copy(name)));
}

static bool start_search(disk *d) {
    takeover *t = &d->takeover;
    if (STAILQ_EMPTY(&d->listeners) && clock_now() < d->search_at)
        return false;
    d->search_at = INFINITY;
    ledger_visit_awaited_streams(d->context.ledger, add_stream, &t->streams);
    t->takes_all = !STAILQ_EMPTY(&d->listeners);
    if (!t->takes_all && !t->streams.count)
        return false;
    STAILQ_CONCAT(&d->answering, &d->listeners);
    d->search_began = clock_now();
    start_work(d, SEARCHING);
    return true;
}

/* Daemons on other hosts, and readers that follow a recording, go by these signs of life. */
static double next_sign_of_life(const disk *d, log_kind kind) {
    const open_log *log = &d->context.logs[kind];
    bool is_needed = kind == LOG_SPILL;
    VECTOR_EACH (each, &d->context.layout.cohorts)
        is_needed |= (*each)->is_recorded && (*each)->is_described &&
                     (*each)->description.state == RECORDED_OPEN;
    return log->id && is_needed ? log->committed_at + RECORDING_ALIVE_SECONDS : INFINITY;
}

/* Steps that need not stay give way, one segment at a time, before anything has to wait. */
static void plan_data(disk *d) {
    disk_context *c = &d->context;
    batch *b = &d->batch;
    if (batch_plan_freeing(b))
        return;
    bool lacks_room = d->failure.status == GSTAGE_TOO_LARGE;
    if (!d->failure.status || clock_now() >= d->retry_at) {
        uint64_t used = spilled_bytes(c) + recorded_bytes(c);
        d->failure.status = GSTAGE_OK;
        batch_plan_steps(b, d->was_pressing ? d->batch_bytes : d->batch_bytes / 2,
                         c->limit - min_u64(c->limit, used));
        lacks_room = b->lacks_room && !b->steps.count;
        d->was_pressing = b->is_pressing;
    }
    b->is_pressing = d->was_pressing;
    while (lacks_room && batch_make_room(b))
        lacks_room = b->lacks_room = !batch_plan_freeing(b);
}

static void plan_upkeep(disk *d, double now) {
    disk_context *c = &d->context;
    batch *b = &d->batch;
    const open_log *spill = &c->logs[LOG_SPILL];
    uint64_t slack = min_u64(JOURNAL_SLACK, c->limit / 32);
    b->restarts_journal =
        !spill->id || d->needs_new_journal ||
        (spill->bytes > 2 * d->compact_journal_bytes + slack && !b->removed.count);
    batch_plan_states(b);
    for (log_kind kind = 0; kind < LOG_KINDS; kind++) {
        b->logs[kind].is_used |= now >= next_sign_of_life(d, kind);
        double next =
            b->logs[kind].is_used ? now + RECORDING_ALIVE_SECONDS : next_sign_of_life(d, kind);
        d->plan_by = fmin(d->plan_by, next);
    }
    /* The user may make room by moving recordings away. */
    if (b->lacks_room && recorded_bytes(c)) {
        b->measures_recordings = now >= d->measured_at + RETRY_SECONDS;
        d->measured_at = b->measures_recordings ? now : d->measured_at;
        d->plan_by = fmin(d->plan_by, d->measured_at + RETRY_SECONDS);
    }
}

/* Returns false if there was nothing to write. */
static bool start_batch(disk *d) {
    batch *b = &d->batch;
    double now = d->planned_at = clock_now();
    plan_data(d);
    bool frees = b->holes.count || b->removed.count;
    d->planned_changes = ledger_changes(d->context.ledger);
    d->plan_by = d->failure.status   ? d->retry_at
                 : b->awaits_landing ? now + LANDING_SECONDS
                                     : INFINITY;
    if (!d->failure.status || frees)
        plan_upkeep(d, now);
    bool is_full = b->lacks_room && !b->steps.count;
    disk_state state = d->failure.status && !frees ? DISK_FAILED : is_full ? DISK_FULL : DISK_READY;
    bool has_work = frees || b->logs[LOG_SPILL].is_used || b->logs[LOG_RECORDING].is_used ||
                    b->measures_recordings;
    if (has_work) {
        start_work(d, WRITING);
    } else {
        if (b->settles)
            ledger_note_settled(d->context.ledger);
        batch_clear(b);
    }
    set_state(d, state);
    return has_work;
}

static void wake(uv_timer_t *timer) {
    (void)timer;
}

static double next_plan(const disk *d) {
    bool has_news = ledger_changes(d->context.ledger) != d->planned_changes;
    return fmin(d->plan_by, has_news ? d->planned_at + PACE_SECONDS : INFINITY);
}

bool disk_advance(disk *d) {
    if (!d)
        return false;
    ledger *l = d->context.ledger;
    bool is_crowded = ledger_relieve_store(l);
    if (d->activity != IDLE || start_search(d))
        return false;
    bool is_due = ledger_calls_disk(l) || clock_now() >= next_plan(d);
    disk_state before = d->state;
    if ((is_due || is_crowded) && start_batch(d))
        return d->state != DISK_READY;
    double wait = fmin(next_plan(d), d->search_at) - clock_now();
    if (isfinite(wait))
        uv_timer_start(&d->timer, wake, (uint64_t)(fmax(wait, 0) * 1e3) + 1, 0);
    return is_due || d->state != before;
}

void disk_search_for_readers(disk *d) {
    if (d)
        d->search_at = 0;
}

void disk_search_for_all(disk *d, task *then) {
    if (d && !ledger_has_writers(d->context.ledger) && !d->batch.steps.count)
        STAILQ_INSERT_TAIL(&d->listeners, then, link);
    else
        then->run(then);
}

static void await_work(disk *d) {
    while (d->activity != IDLE) {
        sem_wait(&d->done);
        mailbox_deliver(d->mail);
    }
}

/* The last journal is written anew, which also shows that the directory is still there. */
void disk_finish(disk *d, bool is_hurried) {
    if (!d)
        return;
    ledger *l = d->context.ledger;
    await_work(d);
    d->retry_at = 0;
    d->needs_new_journal = true;
    d->measured_at = INFINITY;
    for (bool has_more = true; has_more;) {
        ledger_tick(l);
        if (is_hurried)
            ledger_stop_saving(l);
        else
            ledger_save_owed(l, &(drain){.stopping = true}, SAVING_AT_EXIT);
        uint64_t before = ledger_changes(l);
        has_more = start_batch(d);
        if (!has_more && d->plan_by <= clock_now() + LANDING_SECONDS && !d->failure.status) {
            usleep((useconds_t)(LANDING_SECONDS * 1e6));
            mailbox_deliver(d->mail);
            has_more = true;
        }
        await_work(d);
        ledger_tick(l);
        has_more |= ledger_changes(l) != before;
    }
}

gstage_status disk_check(const config *settings, gstage_error *error) {
    const char *directory = settings->disk_directory;
    return directory ? files_check_directory(directory, error) : GSTAGE_OK;
}

/* A share is of the room that the daemon would have without what this node has there already. */
static void set_limit(disk *d, amount limit) {
    disk_context *c = &d->context;
    uint64_t room = files_measure_room(d->directory) + spilled_bytes(c) + recorded_bytes(c);
    c->limit = max_u64(amount_of(limit, room), MIB);
}

gstage_status disk_open(const disk_setup *setup, disk **result, gstage_error *error) {
    const config *settings = setup->settings;
    if (!settings->disk_directory)
        return GSTAGE_OK;
    disk *d = *result = must_allocate(sizeof *d);
    disk_context *c = d->batch.disk = d->takeover.disk = &d->context;
    *c = (disk_context){.node = setup->node, .store = setup->store, .ledger = setup->ledger};
    d->directory = settings->disk_directory;
    c->logs[LOG_SPILL].directory = files_name_spill_directory(d->directory);
    c->logs[LOG_RECORDING].directory = must_copy(d->directory);
    d->mail = setup->mail;
    d->files = disk_files_open(c);
    d->state = DISK_READY;
    d->batch_bytes = d->most_batch_bytes =
        min_u64(max_u64(store_measure(c->store).data_limit / 2, LEAST_BATCH), MOST_BATCH);
    STAILQ_INIT(&d->listeners);
    STAILQ_INIT(&d->answering);
    sem_init(&d->done, 0, 0);
    uv_timer_init(setup->loop, &d->timer);
    TRY(files_make_directory(c, LOG_SPILL, error));
    TRY(pool_create(1, "gstage-disk", &d->writer, error));
    TRY(pool_create(READING_THREADS, "gstage-load", &d->readers, error));
    ledger_add_disk(c->ledger, d->directory, beacon_is_open);
    c->earlier_recordings = files_measure_recordings(c);
    set_limit(d, settings->disk_limit);
    takeover_search(&d->takeover);
    finish_search(d);
    set_limit(d, settings->disk_limit);
    /* A reader of the recording waits for a stream only while a daemon has a log open. */
    if (config_records_any(settings))
        TRY(files_open_log(c, LOG_RECORDING, 0, error));
    batch_apply(&d->batch);
    log_line(LOG_INFO, "steps may take %s in %s", text_size(c->limit).text,
             text_quote(d->directory).text);
    return GSTAGE_OK;
}

void disk_stop(disk *d) {
    if (!d)
        return;
    pool_destroy(d->readers);
    pool_destroy(d->writer);
    d->readers = d->writer = NULL;
    run_tasks(&d->listeners);
}

static void free_disk(uv_handle_t *timer) {
    free(timer->data);
}

void disk_close(disk *d) {
    if (!d)
        return;
    assert(d->activity == IDLE);
    disk_context *c = &d->context;
    files_close_log(c, LOG_SPILL, false);
    files_close_log(c, LOG_RECORDING, !d->has_recorded);
    layout_clear(&c->layout);
    disk_files_close(d->files);
    free(c->taken.items);
    for (log_kind kind = 0; kind < LOG_KINDS; kind++)
        free(c->logs[kind].directory);
    sem_destroy(&d->done);
    d->timer.data = d;
    uv_close((uv_handle_t *)&d->timer, free_disk);
}

void disk_submit(disk *d, task *work) {
    pool_submit(d->readers, work);
}

disk_files *disk_get_files(const disk *d) {
    return d->files;
}

bool disk_has_freed(const disk *d, log_name log, uint64_t address) {
    VECTOR_EACH (s, &d->context.layout.cohorts)
        VECTOR_EACH (each, &(*s)->segments)
            if (segment_has_address(each, log.id, address))
                return false;
    return !log.is_recording;
}

disk_usage disk_measure(const disk *d) {
    static const char *const states[] = {
        [DISK_READY] = "ready", [DISK_FULL] = "full", [DISK_FAILED] = "failing"};
    const disk_context *c = &d->context;
    return (disk_usage){d->directory,     states[d->state],  d->trouble, c->limit,
                        spilled_bytes(c), recorded_bytes(c), d->written, d->activity != IDLE};
}
