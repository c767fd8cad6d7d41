#include "daemon/loop.h"

#include <sys/timerfd.h>
#include <unistd.h>

#define FIRST_HOLD_SECONDS 30.0

enum { TICK_MS = 1000, QUICK_TICK_MS = 100 };

struct event_loop {
    daemon_context *daemon;
    control *control;
    ingest_activity ingest; /* as of the latest turn */
    uv_prepare_t before_sleep;
    uv_idle_t busy;
    uv_timer_t tick;
    uv_signal_t signals[3];
    uv_poll_t flag_watch;
    int flag_timer;
    double flags_awaited_since; /* or 0 */
    bool tick_found_nothing;    /* in this turn, so no other has to follow */
    double pinged_at;
    bool signalled, terminating, is_hurried;
    double draining_since; /* or 0 */
    bool announced_drain;
};

/* A transient daemon stops once nobody holds it, but cuts off no writer. */
static bool is_unheld(const event_loop *l) {
    if (!l->daemon->transient || holders_keep_daemon(l->daemon->holders) || l->ingest.has_connected)
        return false;
    return holders_have_come(l->daemon->holders) ||
           clock_now() > l->daemon->started_at + FIRST_HOLD_SECONDS;
}

/* After a signal only attached readers are waited for; a transient daemon waits for any. */
static void check_drain(event_loop *l) {
    if (!l->terminating && !is_unheld(l)) {
        if (l->signalled) /* The batch system's SIGKILL may come before the job has ended. */
            ledger_save_owed(l->daemon->ledger, &(drain){.stopping = true}, SAVING_AFTER_READERS);
        l->draining_since = 0;
        l->announced_drain = false;
        return;
    }
    double now = clock_now();
    if (l->draining_since <= 0)
        l->draining_since = now;
    drain waiting = {NULL, l->draining_since, l->daemon->settings->drain_timeout,
                     l->terminating || holders_were_interrupted(l->daemon->holders)};
    bool is_over = now >= ledger_drain_deadline(l->daemon->ledger, &waiting) &&
                   (!l->ingest.steps_are_coming || now >= waiting.since + waiting.timeout);
    bool is_saving = ledger_save_owed(l->daemon->ledger, &waiting,
                                      is_over ? SAVING_AFTER_READERS : SAVING_BESIDE_READERS);
    if (is_over && !is_saving)
        uv_stop(&l->daemon->loop);
    else if (!l->announced_drain)
        l->announced_drain = holders_announce_drain(l->daemon->holders, &waiting);
}

/* In milliseconds; 0 if there is nothing to wait for. */
static uint64_t tick_period(const event_loop *l) {
    if (l->ingest.has_blocked || l->draining_since > 0 || holders_need_ticks(l->daemon->holders))
        return QUICK_TICK_MS;
    return egress_has_readers(l->daemon->egress) ||
                   (l->daemon->transient && !holders_have_come(l->daemon->holders))
               ? TICK_MS
               : 0;
}

static void on_tick(uv_timer_t *tick) {
    event_loop *l = tick->data;
    if (clock_now() >= l->pinged_at + 0.95e-3 * TICK_MS) {
        l->pinged_at = clock_now();
        egress_ping(l->daemon->egress);
    }
    bool needed = control_tick(l->control);
    needed |= ledger_tick(l->daemon->ledger);
    holders_review_risk(l->daemon->holders, 0);
    l->tick_found_nothing = !needed;
}

/* Any event may have started something that times out, so at least one tick follows it. */
static void set_tick(event_loop *l) {
    uint64_t period = tick_period(l);
    if (!period && !l->tick_found_nothing)
        period = TICK_MS;
    l->tick_found_nothing = false;
    if (period &&
        (!uv_is_active((uv_handle_t *)&l->tick) || uv_timer_get_due_in(&l->tick) > period))
        uv_timer_start(&l->tick, on_tick, period, 0);
}

/* A GPU raises a flag without waking the loop, so a timer polls it. The longer the wait has been,
 * the less often it does. */
static void watch_flags(event_loop *l) {
    if (!l->ingest.awaits_flags) {
        l->flags_awaited_since = 0;
        return;
    }
    double now = clock_now();
    if (l->flags_awaited_since <= 0)
        l->flags_awaited_since = now;
    uint64_t nanoseconds = (uint64_t)((now - l->flags_awaited_since) * 1e9 / 16);
    struct itimerspec once = {.it_value.tv_nsec = (long)min_u64(20000 + nanoseconds, 1000000)};
    timerfd_settime(l->flag_timer, 0, &once, NULL);
}

static void on_flag_timer(uv_poll_t *watch, int status, int events) {
    (void)status, (void)events;
    uint64_t expirations;
    if (read(((event_loop *)watch->data)->flag_timer, &expirations, sizeof expirations) < 0)
        return;
}

/* While this is active, the loop takes another turn without sleeping. */
static void stay_awake(uv_idle_t *busy) {
    uv_idle_stop(busy);
}

static void advance(uv_prepare_t *before_sleep) {
    event_loop *l = before_sleep->data;
    egress_receive(l->daemon->egress);
    l->ingest = ingest_advance(l->daemon->ingest);
    egress_answer(l->daemon->egress);
    holders_advance(l->daemon->holders);
    check_drain(l);
    bool has_disk_news = disk_advance(l->daemon->disk);
    bool links_ended = control_flush(l->control);
    watch_flags(l);
    if (egress_has_requests(l->daemon->egress) || links_ended || has_disk_news)
        uv_idle_start(&l->busy, stay_awake);
    set_tick(l);
}

static void on_signal(uv_signal_t *handle, int number) {
    event_loop *l = handle->data;
    /* A batch system signals the whole job, whose programs may yet write a last step. */
    bool stays = l->daemon->transient && holders_keep_daemon(l->daemon->holders) && !l->signalled;
    l->signalled = true;
    if (stays) {
        log_line(LOG_INFO, "%s: staying until the job ends; a second signal drains now",
                 strsignal(number));
        return;
    }
    log_line(LOG_INFO, "%s: %s", strsignal(number),
             l->terminating ? "stopping now" : "draining; a second signal stops at once");
    l->is_hurried = l->terminating;
    if (l->terminating)
        uv_stop(&l->daemon->loop);
    l->terminating = true;
    control_stop_admitting(l->control);
}

gstage_status event_loop_create(daemon_context *d, control *c, event_loop **result,
                                gstage_error *error) {
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    int flag_timer = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (flag_timer < 0)
        return FAIL_ERRNO(error, "cannot make a timer");
    event_loop *l = *result = must_allocate(sizeof *l);
    l->daemon = d;
    l->control = c;
    l->flag_timer = flag_timer;
    must(!uv_poll_init(&d->loop, &l->flag_watch, l->flag_timer));
    uv_prepare_init(&d->loop, &l->before_sleep);
    uv_idle_init(&d->loop, &l->busy);
    uv_timer_init(&d->loop, &l->tick);
    l->flag_watch.data = l->before_sleep.data = l->tick.data = l;
    uv_poll_start(&l->flag_watch, UV_READABLE, on_flag_timer);
    for (size_t i = 0; i < LENGTH(numbers); i++) {
        struct sigaction inherited;
        sigaction(numbers[i], NULL, &inherited);
        uv_signal_init(&d->loop, &l->signals[i]);
        l->signals[i].data = l;
        if (numbers[i] != SIGHUP || inherited.sa_handler != SIG_IGN) /* nohup */
            uv_signal_start(&l->signals[i], on_signal, numbers[i]);
    }
    return GSTAGE_OK;
}

bool event_loop_run(event_loop *l) {
    uv_prepare_start(&l->before_sleep, advance);
    uv_run(&l->daemon->loop, UV_RUN_DEFAULT);
    uv_prepare_stop(&l->before_sleep);
    return l->is_hurried;
}

void event_loop_destroy(event_loop *l) {
    if (l)
        close(l->flag_timer);
    free(l);
}
