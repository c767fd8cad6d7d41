/* The event loop. Callbacks only take input; before the loop sleeps, `settle` moves everything on.
 * No timer runs unless there is something to wait for. */
#include "daemon/daemon.h"

#include <sys/timerfd.h>
#include <unistd.h>

#define FIRST_HOLD_SECONDS 30.0

static uint64_t owed_to_attached(const stream *owner) {
    uint64_t most = 0;
    VECTOR_EACH (each, &owner->cursors)
        if ((*each)->attached)
            most = max_u64(most, stream_owed(owner, *each));
    return most;
}

/* A reader that has had its last step is still to hear that it was the last. */
static bool reader_awaits_end(const daemon_state *d) {
    VECTOR_EACH (each, &d->egress.sessions) {
        const session *s = *each;
        const run *last = s->cursor && s->stream->runs.count
                              ? s->stream->runs.items[s->stream->runs.count - 1]
                              : NULL;
        if (last && !last->writing && s->cursor->finished.run <= last->id)
            return true;
    }
    return false;
}

/* After a signal only attached readers are waited for; a transient daemon waits for any. */
static bool has_drained(daemon_state *d) {
    uint64_t owed = 0;
    VECTOR_EACH (each, &d->store.streams)
        owed += d->terminating ? owed_to_attached(*each) : stream_owed(*each, NULL);
    char cause[700];
    if (owed && !d->announced_drain && store_explain(&d->store, cause, sizeof cause)) {
        d->announced_drain = true;
        log_line(d->egress.sessions.count ? LOG_INFO : LOG_WARNING,
                 "waiting up to %g s (drain_timeout) for readers to take %" PRIu64 " steps",
                 d->settings->drain_timeout, owed);
    }
    VECTOR_EACH (each, &d->ingest.writers)
        if ((*each)->open_steps ? (*each)->blocked_since <= 0 || !d->terminating : !d->terminating)
            return false;
    return !owed && !reader_awaits_end(d);
}

static void check_drain(daemon_state *d) {
    double now = clock_now();
    bool unheld = d->transient && !d->control.holds &&
                  (d->control.was_held || now > d->started_at + FIRST_HOLD_SECONDS);
    /* A writer that outlives the command which held the daemon is not cut off. */
    VECTOR_EACH (each, &d->ingest.writers)
        unheld &= !(*each)->link;
    if (!d->terminating && !unheld) {
        d->drain_deadline = 0;
        d->announced_drain = false;
        return;
    }
    if (d->drain_deadline <= 0)
        d->drain_deadline = now + d->settings->drain_timeout;
    if (has_drained(d) || now >= d->drain_deadline)
        uv_stop(&d->loop);
}

static bool needs_tick(const daemon_state *d) {
    return d->egress.sessions.count || d->drain_deadline > 0 ||
           (d->transient && !d->control.was_held);
}

static void on_tick(uv_timer_t *tick) {
    daemon_state *d = tick->data;
    sessions_ping(&d->egress);
    bool needed = control_tick(&d->control);
    VECTOR_EACH (each, &d->store.streams)
        needed |= cursors_expire(*each);
    store_tidy(&d->store);
    if (!needed && !needs_tick(d))
        uv_timer_stop(tick);
    d->ticked = true;
}

/* A GPU raises its flag without waking anyone. The longer it takes, the less often it is checked.
 */
static void watch_flags(daemon_state *d) {
    if (!d->ingest.awaits_flags) {
        d->flags_awaited_since = 0;
        return;
    }
    double now = clock_now();
    if (d->flags_awaited_since <= 0)
        d->flags_awaited_since = now;
    uint64_t nanoseconds = (uint64_t)((now - d->flags_awaited_since) * 1e9 / 16);
    struct itimerspec once = {.it_value.tv_nsec = (long)min_u64(20000 + nanoseconds, 1000000)};
    timerfd_settime(d->flag_timer, 0, &once, NULL);
}

static void on_flag_timer(uv_poll_t *watch, int status, int events) {
    (void)status, (void)events;
    uint64_t expirations;
    if (read(((daemon_state *)watch->data)->flag_timer, &expirations, sizeof expirations) < 0)
        return;
}

static void stay_awake(uv_idle_t *busy) {
    uv_idle_stop(busy);
}

static void on_settle(uv_prepare_t *settle) {
    daemon_state *d = settle->data;
    size_t links = d->control.links.count;
    egress_receive(&d->egress);
    ingest_advance(&d->ingest);
    sessions_answer(&d->egress);
    control_flush(&d->control);
    watch_flags(d);
    check_drain(d);
    if (egress_has_requests(&d->egress) || links != d->control.links.count)
        uv_idle_start(&d->busy, stay_awake);
    if (!uv_is_active((uv_handle_t *)&d->tick) && (!d->ticked || needs_tick(d)))
        uv_timer_start(&d->tick, on_tick, 1000, 1000);
    d->ticked = false;
}

static void on_signal(uv_signal_t *handle, int number) {
    daemon_state *d = handle->data;
    /* A batch system signals the whole job, whose programs may yet write a last step. */
    bool stays = d->transient && d->control.holds && !d->signalled;
    d->signalled = true;
    if (stays) {
        log_line(LOG_INFO, "%s: staying until the job ends; a second signal drains now",
                 strsignal(number));
        return;
    }
    log_line(LOG_INFO, "%s: %s", strsignal(number),
             d->terminating ? "stopping now" : "draining; a second signal stops at once");
    if (d->terminating)
        uv_stop(&d->loop);
    d->terminating = true;
}

static gstage_status report_leftovers(const daemon_state *d, gstage_error *verdict) {
    *verdict = (gstage_error){0};
    VECTOR_EACH (each, &d->store.streams) {
        uint64_t left = stream_owed(*each, NULL);
        uint64_t unstored = 0;
        VECTOR_EACH (w, &d->ingest.writers)
            if ((*w)->run->stream == *each)
                unstored = max_u64(unstored, (*w)->open_steps);
        if (!left && !unstored)
            continue;
        error_format(verdict, GSTAGE_TIMEOUT, 0,
                     "%" PRIu64 " steps of stream %s were not delivered", left + unstored,
                     text_quote((*each)->name).text);
        log_line(LOG_WARNING, "%s", verdict->text);
    }
    return GSTAGE_OK;
}

gstage_status daemon_serve(daemon_state *d, gstage_error *verdict) {
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    if ((d->flag_timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) < 0)
        return FAIL_ERRNO(verdict, "cannot make a timer");
    must(!uv_poll_init(&d->loop, &d->flag_watch, d->flag_timer));
    uv_prepare_init(&d->loop, &d->settle);
    uv_idle_init(&d->loop, &d->busy);
    uv_timer_init(&d->loop, &d->tick);
    d->flag_watch.data = d->settle.data = d->tick.data = d;
    uv_poll_start(&d->flag_watch, UV_READABLE, on_flag_timer);
    uv_prepare_start(&d->settle, on_settle);
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        struct sigaction inherited;
        sigaction(numbers[i], NULL, &inherited);
        uv_signal_init(&d->loop, &d->signals[i]);
        d->signals[i].data = d;
        if (numbers[i] != SIGHUP || inherited.sa_handler != SIG_IGN) /* nohup */
            uv_signal_start(&d->signals[i], on_signal, numbers[i]);
    }
    TRY(daemon_announce(d, verdict));
    uv_run(&d->loop, UV_RUN_DEFAULT);
    uv_poll_stop(&d->flag_watch);
    uv_prepare_stop(&d->settle);
    close(d->flag_timer);
    return report_leftovers(d, verdict);
}
