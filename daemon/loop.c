/* The event loop. Callbacks only take input; before the loop sleeps, `settle` moves everything on.
 * No timer runs unless there is something to wait for. */
#include "daemon/daemon.h"

#include <sys/timerfd.h>
#include <unistd.h>

#define FIRST_HOLD_SECONDS 30.0

enum { TICK_MS = 1000, QUICK_TICK_MS = 100 };

/* A transient daemon stops once nobody holds it, but cuts off no writer. */
static bool is_unheld(const daemon_state *d) {
    if (!d->transient || holders_keep_daemon(d->holders))
        return false;
    VECTOR_EACH (each, &d->ingest.writers)
        if ((*each)->link)
            return false;
    return holders_have_come(d->holders) || clock_now() > d->started_at + FIRST_HOLD_SECONDS;
}

static bool steps_are_coming(const daemon_state *d) {
    VECTOR_EACH (each, &d->ingest.writers)
        if ((*each)->open_steps && (*each)->blocked_since <= 0)
            return true;
    return false;
}

/* After a signal only attached readers are waited for; a transient daemon waits for any. */
static void check_drain(daemon_state *d) {
    if (!d->terminating && !is_unheld(d)) {
        d->draining_since = 0;
        d->announced_drain = false;
        return;
    }
    double now = clock_now();
    if (d->draining_since <= 0)
        d->draining_since = now;
    drain waiting = {NULL, d->draining_since, d->settings->drain_timeout,
                     d->terminating || holders_were_interrupted(d->holders)};
    if (now >= ledger_drain_deadline(d->ledger, &waiting) &&
        (!steps_are_coming(d) || now >= waiting.since + waiting.timeout))
        uv_stop(&d->loop);
    else if (!d->announced_drain)
        d->announced_drain = holders_announce_drain(d->holders, &waiting);
}

/* In milliseconds; 0 if there is nothing to wait for. */
static uint64_t tick_period(const daemon_state *d) {
    bool is_blocked = false;
    VECTOR_EACH (each, &d->ingest.writers)
        is_blocked |= (*each)->blocked_since > 0;
    if (is_blocked || d->draining_since > 0 || holders_need_ticks(d->holders))
        return QUICK_TICK_MS;
    return d->egress.sessions.count || (d->transient && !holders_have_come(d->holders)) ? TICK_MS
                                                                                        : 0;
}

static void on_tick(uv_timer_t *tick) {
    daemon_state *d = tick->data;
    if (clock_now() >= d->pinged_at + 0.95e-3 * TICK_MS) {
        d->pinged_at = clock_now();
        sessions_ping(&d->egress);
    }
    bool needed = control_tick(&d->control);
    needed |= ledger_tick(d->ledger);
    holders_review_risk(d->holders, 0);
    d->ticked = !needed;
}

/* After any event one more tick follows, which finds out whether others have to. */
static void set_tick(daemon_state *d) {
    uint64_t period = tick_period(d);
    if (!period && !d->ticked)
        period = TICK_MS;
    d->ticked = false;
    if (period &&
        (!uv_is_active((uv_handle_t *)&d->tick) || uv_timer_get_due_in(&d->tick) > period))
        uv_timer_start(&d->tick, on_tick, period, 0);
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
    holders_advance(d->holders);
    check_drain(d);
    control_flush(&d->control);
    watch_flags(d);
    if (egress_has_requests(&d->egress) || links != d->control.links.count)
        uv_idle_start(&d->busy, stay_awake);
    set_tick(d);
}

static void on_signal(uv_signal_t *handle, int number) {
    daemon_state *d = handle->data;
    /* A batch system signals the whole job, whose programs may yet write a last step. */
    bool stays = d->transient && holders_keep_daemon(d->holders) && !d->signalled;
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

gstage_status daemon_serve(daemon_state *d, gstage_error *error) {
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    if ((d->flag_timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC)) < 0)
        return FAIL_ERRNO(error, "cannot make a timer");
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
    TRY(daemon_announce(d, error));
    uv_run(&d->loop, UV_RUN_DEFAULT);
    uv_poll_stop(&d->flag_watch);
    uv_prepare_stop(&d->settle);
    close(d->flag_timer);
    ingest_give_up(&d->ingest);
    ledger_give_up(d->ledger, NULL);
    holders_answer_last(d->holders);
    d->has_lost_steps = ledger_lost_steps(d->ledger);
    return GSTAGE_OK;
}
