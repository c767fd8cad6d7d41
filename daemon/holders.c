#include "daemon/holders.h"

typedef enum holder_phase {
    HOLD_RUNNING,
    HOLD_DRAINING,  /* its job's steps are waited for */
    HOLD_RECORDING, /* only its job's recordings are */
    HOLD_LAST,      /* those of no job are, and then the daemon ends */
    HOLD_ANSWERED,
} holder_phase;

struct holder {
    holders *all;
    channel *link;
    holder_phase phase;
    uint64_t id;
    ledger_job *job; /* NULL for a holder without one, and once it has drained */
    drain waiting;
    uint64_t lost;
    bool at_risk, announced, announced_saving;
};

struct holders {
    ledger *ledger;
    const config *settings, *for_streams;
    bool transient, have_come, interrupted;
    VECTOR(holder *) list;
};

holders *holders_create(ledger *l, const config *settings, const config *for_streams,
                        bool transient) {
    holders *all = must_allocate(sizeof *all);
    *all = (holders){
        .ledger = l, .settings = settings, .for_streams = for_streams, .transient = transient};
    return all;
}

void holders_destroy(holders *all) {
    if (!all)
        return;
    assert(!all->list.count);
    free((void *)all->list.items);
    free(all);
}

/* The caller frees the text. */
static char *print_settings(config settings, bool of_streams) {
    if (!of_streams) {
        settings.streams = (rule_list){0};
        settings.reader_timeout = settings.drain_timeout = 0;
    }
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    must(out);
    config_print(&settings, out);
    must(!fclose(out));
    return text;
}

static bool settings_agree(const config *a, const config *b, bool of_streams) {
    char *first = print_settings(*a, of_streams);
    char *second = print_settings(*b, of_streams);
    bool agree = !strcmp(first, second);
    free(first);
    free(second);
    return agree;
}

/* A job has the settings of its streams to itself only on a transient daemon. */
static gstage_status check_settings(const holders *all, uint64_t job, const config *given,
                                    gstage_error *error) {
    if (!settings_agree(given, all->settings, !all->transient))
        return FAIL(error, GSTAGE_CONFLICT,
                    "a daemon with another configuration is already running on this node%s; stop "
                    "it, or set GSTAGE_DIR to another directory",
                    all->transient ? ", and jobs that share it can differ only in `streams` and "
                                     "the timeouts"
                                   : "");
    const config *earlier = ledger_job_settings(all->ledger, job);
    if (earlier && !settings_agree(given, earlier, true))
        return FAIL(error, GSTAGE_CONFLICT,
                    "the job that GSTAGE_JOB names is already running with another configuration");
    return GSTAGE_OK;
}

gstage_status holder_open(holders *all, channel *link, const control_hold *request, holder **result,
                          gstage_error *error) {
    config *given = NULL;
    if (request->job && request->settings.size) {
        given = must_allocate(sizeof *given);
        gstage_status status = config_parse("the job's configuration", request->settings.data,
                                            request->settings.size, given, error);
        if (status || (status = check_settings(all, request->job, given, error))) {
            config_free(given);
            free(given);
            return status;
        }
    }
    holder *h = *result = must_allocate(sizeof *h);
    *h = (holder){.all = all, .link = link, .id = request->job};
    if (h->id)
        h->job = ledger_open_job(all->ledger, h->id, given);
    must(VECTOR_PUSH(&all->list, h));
    all->have_come = true;
    all->interrupted = false;
    control_reply(link, NULL, (span){0});
    channel_flush(link); /* It is a frame of its own. */
    return GSTAGE_OK;
}

static void tell(const holder *h, const char *text) {
    if (channel_backlog(h->link) > MIB) /* It is frozen. */
        return;
    wire message = channel_message(h->link, CONTROL_NOTICE);
    wire_bytes(&message, &(span){text, strlen(text)});
}

void holders_notify(holders *all, const ledger_notice *notice) {
    bool told = false;
    for (size_t i = 0; i < notice->job_count; i++) {
        VECTOR_EACH (each, &all->list) {
            if ((*each)->job && (*each)->id == notice->jobs[i]) {
                tell(*each, notice->text);
                told = true;
                break;
            }
        }
    }
    /* The log of a transient daemon goes to the job that started it, which may have ended. */
    for (size_t i = 0; i < all->list.count && !told; i++)
        if ((told = all->list.items[i]->phase == HOLD_LAST))
            tell(all->list.items[i], notice->text);
    if (!told || !all->transient)
        log_line(LOG_WARNING, "%s", notice->text);
}

static bool announce(holders *all, const drain *waiting, uint64_t job) {
    uint64_t steps = ledger_drain_steps(all->ledger, waiting);
    char text[200];
    snprintf(text, sizeof text,
             "waiting for readers to take %" PRIu64
             " steps; they have %g s (drain_timeout) to come or to move on",
             steps, waiting->timeout);
    if (steps)
        holders_notify(all, &(ledger_notice){&job, 1, text});
    return steps;
}

bool holders_announce_drain(holders *all, const drain *waiting) {
    return announce(all, waiting, 0);
}

static void close_job(holder *h) {
    if (h->job)
        h->lost += ledger_close_job(h->job);
    h->job = NULL;
}

static void answer(holder *h) {
    close_job(h);
    gstage_error outcome;
    error_format(&outcome, GSTAGE_TIMEOUT, 0, "steps that were owed to readers are lost");
    control_reply(h->link, h->lost ? &outcome : NULL, (span){0});
    h->phase = HOLD_ANSWERED;
}

bool holder_release(holder *h, bool interrupted) {
    if (h->phase != HOLD_RUNNING)
        return false;
    holders *all = h->all;
    bool ends_job = h->job && ledger_end_job(h->job);
    all->interrupted = interrupted;
    if (ends_job && interrupted)
        ledger_interrupt_job(h->job);
    /* A daemon that outlives the job loses nothing at its end. */
    if (!all->transient || (h->job && !ends_job)) {
        h->phase = HOLD_RECORDING;
        if (!ends_job)
            answer(h);
        return true;
    }
    const config *settings = h->job ? ledger_job_settings(all->ledger, h->id) : all->for_streams;
    h->waiting = (drain){h->job, clock_now(), settings->drain_timeout, interrupted};
    h->phase = HOLD_DRAINING;
    return true;
}

bool holder_is_answered(const holder *h) {
    return h->phase == HOLD_ANSWERED;
}

void holder_close(holder *h) {
    VECTOR_REMOVE_VALUE(&h->all->list, h);
    if (h->job && (h->phase != HOLD_RUNNING || ledger_end_job(h->job)))
        ledger_interrupt_job(h->job);
    h->all->interrupted |= h->id && h->phase != HOLD_ANSWERED;
    close_job(h);
    free(h);
}

static void advance_drain(holder *h) {
    ledger *l = h->all->ledger;
    bool is_over = !h->job || clock_now() >= ledger_drain_deadline(l, &h->waiting);
    saving_stage stage = is_over ? SAVING_AFTER_READERS : SAVING_BESIDE_READERS;
    bool is_saving = h->job && ledger_save_owed(l, &h->waiting, stage);
    if (is_saving && !h->announced_saving && clock_now() > h->waiting.since + 2) {
        tell(h, "writing the job's last steps to the disk");
        h->announced_saving = true;
    }
    if (is_saving || !is_over) {
        /* Readers that keep up are done within moments, and need no word. */
        if (!h->announced && clock_now() > h->waiting.since + 0.5)
            h->announced = announce(h->all, &h->waiting, h->id);
        return;
    }
    if (h->job)
        ledger_give_up(l, h->job);
    close_job(h);
    h->phase = HOLD_LAST;
}

void holders_advance(holders *all) {
    VECTOR_EACH (each, &all->list) {
        if ((*each)->phase == HOLD_DRAINING)
            advance_drain(*each);
        else if ((*each)->phase == HOLD_RECORDING &&
                 !ledger_finish_recordings(all->ledger, (*each)->job))
            answer(*each);
    }
    bool is_kept = holders_keep_daemon(all);
    VECTOR_EACH (each, &all->list) {
        holder *h = *each;
        /* An interrupted job does not wait for its own writers, if they have outlived it. */
        if (h->phase == HOLD_LAST &&
            (is_kept || (h->waiting.stopping && clock_now() > h->waiting.since + 1)))
            answer(h);
    }
}

static void tell_risk(holder *h) {
    bool at_risk = h->job && ledger_job_is_at_risk(h->job);
    if (at_risk == h->at_risk)
        return;
    wire message = channel_message(h->link, CONTROL_AT_RISK);
    wire_bool(&message, &at_risk);
    h->at_risk = at_risk;
}

void holders_answer_last(holders *all) {
    VECTOR_EACH (each, &all->list) {
        holder *h = *each;
        h->lost += h->phase == HOLD_LAST ? ledger_lost_steps_of_no_job(all->ledger) : 0;
        if (h->phase == HOLD_RUNNING)
            tell_risk(h);
        else if (h->phase != HOLD_ANSWERED)
            answer(h);
    }
}

void holders_review_risk(holders *all, uint64_t job) {
    VECTOR_EACH (each, &all->list)
        if ((*each)->job && (job ? (*each)->id == job && !(*each)->at_risk : (*each)->at_risk))
            tell_risk(*each);
}

bool holders_have_come(const holders *all) {
    return all->have_come;
}

bool holders_keep_daemon(const holders *all) {
    VECTOR_EACH (each, &all->list)
        if ((*each)->phase == HOLD_RUNNING || (*each)->phase == HOLD_DRAINING)
            return true;
    return false;
}

bool holders_were_interrupted(const holders *all) {
    return all->interrupted;
}

bool holders_need_ticks(const holders *all) {
    VECTOR_EACH (each, &all->list)
        if ((*each)->phase != HOLD_RUNNING)
            return true;
    return false;
}
