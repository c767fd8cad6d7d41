#include "daemon/daemon.h"

#include "common/os/transport.h"
#include "daemon/lock.h"
#include "daemon/loop.h"
#include "daemon/machine.h"

#include <sodium.h>
#include <unistd.h>

typedef struct daemon_state {
    daemon_context context;
    node_lock *lock; /* NULL in a rehearsal */
    mailbox *mail;
    pool *workers;
    config defaults; /* for the streams of a transient daemon that are of no job with settings */
    control *control;
    event_loop *loop;
    bool has_lost_steps;
} daemon_state;

static void random_hex(char *text, size_t size) {
    unsigned char bytes[32];
    randombytes_buf(bytes, size / 2);
    bytes[0] |= 1;
    sodium_bin2hex(text, size, bytes, size / 2);
}

/* GSTAGE_BAD_STATE says that another daemon has the lock. */
static gstage_status lock_node(daemon_state *state, gstage_error *error) {
    daemon_context *d = &state->context;
    TRY(contact_locate(NULL, &d->directory, error));
    TRY(contact_open(&d->directory, true, &d->directory_fd, error));
    gstage_status status = node_lock_take(&d->directory, d->directory_fd, &state->lock, error);
    if (status != GSTAGE_BAD_STATE)
        return status;
    return FAIL(error, status,
                "a daemon is already running on %s for the contact directory %s; stop it, or set "
                "GSTAGE_DIR to another",
                d->directory.node, text_quote(d->directory.path).text);
}

static void notify_service_manager(void) {
    const char *path = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!path || strlen(path) >= sizeof address.sun_path)
        return;
    memcpy(address.sun_path + (*path == '@'), path + (*path == '@'), strlen(path) - (*path == '@'));
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    sendto(fd, "READY=1", 7, MSG_NOSIGNAL, (struct sockaddr *)&address,
           (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
    close(fd);
}

/* Tells clients, and a service manager, that the daemon is ready. */
static gstage_status announce(daemon_context *d, gstage_error *error) {
    TRY(contact_write(&d->directory, d->directory_fd, &d->contact, error));
    log_line(LOG_INFO, "ready in %s, with %s of host memory, for readers at %s",
             text_quote(d->directory.path).text, text_size(d->host_budget).text,
             d->contact.network[0] ? d->contact.network : d->contact.local);
    notify_service_manager();
    return GSTAGE_OK;
}

static double tell_time(void *unused) {
    (void)unused;
    return clock_now();
}

static void pass_notice(void *context, const ledger_notice *notice) {
    holders_notify(((daemon_context *)context)->holders, notice);
}

/* Of the host budget, 3/4 are the store's data, 1/20 its index, and 1/5 the writers' arenas. */
static gstage_status open_ledger(daemon_state *state, gstage_error *error) {
    daemon_context *d = &state->context;
    TRY(config_load(NULL, &state->defaults, error));
    TRY(store_open(d->host_budget / 4 * 3, d->host_budget / 20, &d->store, error));
    const config *for_streams = d->transient ? &state->defaults : d->settings;
    d->ledger = ledger_create(&(ledger_setup){d->store, for_streams, tell_time, pass_notice, d});
    d->holders = holders_create(d->ledger, d->settings, for_streams, d->transient);
    return GSTAGE_OK;
}

static gstage_status start(daemon_state *state, gstage_error *error) {
    daemon_context *d = &state->context;
    const config *settings = d->settings;
    d->host_budget = max_u64(amount_of(settings->host_memory, machine_memory()), 32 * MIB);
    if (d->host_budget > machine_memory())
        log_line(LOG_WARNING, "memory.host is more than the %s that there is; lower it",
                 text_size(machine_memory()).text);
    /* Each thread has a few MiB of buffers, which a small budget must also cover. */
    int threads = (int)min_u64(min_u64(machine_cpus(), 16), d->host_budget / (32 * MIB));
    threads = settings->threads ? (int)settings->threads : threads;
    char address[64] = "";
    char ucx_devices[128] = "";
    if (settings->interface)
        TRY(machine_interface(settings->interface, address, ucx_devices, error));
    if (settings->ingest == INGEST_UCX || settings->remote_writers) {
        const transport_api *unused;
        gstage_error cause;
        if (transport_load(&unused, &cause))
            return FAIL(error, cause.status, "UCX was asked for, but cannot start: %.900s",
                        cause.text);
    }
    if (settings->remote_writers)
        log_line(LOG_INFO, "writers on other nodes come through UCX on %s%s", ucx_devices,
                 strchr(ucx_devices, ',') ? "" : " by TCP, as it has no RDMA port");
    TRY(open_ledger(state, error));
    disk_setup on_disk = {settings, d->directory.node, d->store, d->ledger, state->mail, &d->loop};
    TRY(state->lock ? disk_open(&on_disk, &d->disk, error) : disk_check(settings, error));
    TRY(pool_create(threads, "gstage-worker", &state->workers, error));
    encoder_setup encoding = {.settings = settings,
                              .store = store_heap(d->store),
                              .workers = state->workers,
                              .worker_count = threads,
                              .mail = state->mail,
                              .host_arena_limit = d->host_budget / 5};
    TRY(encoder_create(&encoding, &d->encoder, error));
    d->ingest = ingest_create(settings, d->store, d->ledger, d->encoder, ucx_devices);
    memcpy(d->contact.node, d->directory.node, sizeof d->contact.node);
    memcpy(d->contact.host, d->directory.host, sizeof d->contact.host);
    random_hex(d->contact.id, sizeof d->contact.id);
    random_hex(d->contact.secret, sizeof d->contact.secret);
    egress_context lent = {settings,    d->store,    d->ledger, state->workers,
                           state->mail, &d->contact, d->disk};
    int io_threads = (int)min_u64((uint64_t)(threads + 1) / 2, PROTOCOL_MAX_PORTS);
    TRY(egress_open(&lent, &d->loop, io_threads, address[0] ? address : NULL, &d->egress, error));
    if (!state->lock) /* A rehearsal leaves the contact directory alone. */
        return GSTAGE_OK;
    node_lock_keep_fresh(state->lock, &d->loop);
    TRY(control_listen(d, address, &state->control, error));
    TRY(event_loop_create(d, state->control, &state->loop, error));
    return announce(d, error);
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void stop(daemon_state *state) {
    daemon_context *d = &state->context;
    if (state->lock) {
        unlinkat(d->directory_fd, contact_file_name(&d->directory, "contact").text, 0);
        unlinkat(d->directory_fd, contact_file_name(&d->directory, "socket").text, 0);
    }
    egress_stop(d->egress);
    encoder_stop(d->encoder);
    pool_destroy(state->workers);
    disk_stop(d->disk);
    mailbox_drain(state->mail);
    control_close(state->control);
    ingest_destroy(d->ingest);
    egress_close(d->egress);
    encoder_destroy(d->encoder);
    disk_close(d->disk);
    ledger_destroy(d->ledger);
    holders_destroy(d->holders);
    store_close(d->store);
    config_free(&state->defaults);
    uv_walk(&d->loop, close_handle, NULL);
    uv_run(&d->loop, UV_RUN_DEFAULT);
    uv_loop_close(&d->loop);
    event_loop_destroy(state->loop);
    mailbox_destroy(state->mail);
    node_lock_release(state->lock);
}

/* Without a lock the daemon only starts, and stops again. */
static gstage_status run_daemon(daemon_state *state, gstage_error *error) {
    daemon_context *d = &state->context;
    if (uv_loop_init(&d->loop))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot start libuv");
    state->mail = mailbox_create(&d->loop);
    d->started_at = clock_now();
    gstage_status status = start(state, error);
    if (!status && state->lock) {
        bool is_hurried = event_loop_run(state->loop);
        disk_finish(d->disk, is_hurried);
        ingest_give_up(d->ingest);
        ledger_give_up(d->ledger, NULL);
        disk_finish(d->disk, true);
        holders_answer_last(d->holders);
        state->has_lost_steps = ledger_lost_steps(d->ledger);
    }
    stop(state);
    return status;
}

gstage_status daemon_serve(const config *settings, bool transient, bool *has_lost_steps,
                           gstage_error *error) {
    daemon_state state = {.context = {.settings = settings, .transient = transient}};
    log_set_level(settings->log);
    TRY(machine_prepare(settings, error));
    TRY(lock_node(&state, error));
    gstage_status status = run_daemon(&state, error);
    *has_lost_steps = state.has_lost_steps;
    return status;
}

/* This is the daemon's own start, so a check of the settings cannot disagree with it. */
gstage_status daemon_rehearse(config *settings, gstage_error *error) {
    daemon_state state = {.context.settings = settings};
    daemon_context *d = &state.context;
    log_set_level(LOG_ERROR);
    TRY(machine_prepare(settings, error));
    if (settings->backend == BACKEND_AUTO) /* It starts with any GPU or none. */
        settings->backend = BACKEND_HOST;
    if (!contact_locate(NULL, &d->directory, NULL) &&
        !contact_open(&d->directory, false, &d->directory_fd, NULL) &&
        node_lock_is_taken(&d->directory, d->directory_fd))
        settings->port = 0; /* The daemon that is running may have the ports. */
    return run_daemon(&state, error);
}
