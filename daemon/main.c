/* gstaged: arguments, the lock on the node's place in the contact directory, start and end. */
#include "daemon/daemon.h"

#include "common/os/transport.h"

#include <getopt.h>
#include <sodium.h>
#include <unistd.h>

enum { EXIT_USAGE = 2, EXIT_ALREADY_RUNNING = 3 };

static const char usage[] =
    "usage: gstaged [--config FILE] [--check | --print | --doctor | --transient]\n"
    "\n"
    "The gstage daemon: one for each node and user. It runs in the foreground.\n"
    "\n"
    "  -c, --config FILE  the YAML file; default: $GSTAGE_CONFIG, else none\n"
    "      --check        print the effective configuration, try it here, and exit\n"
    "      --print        only print it, as for another node\n"
    "      --doctor       examine this node, and exit\n"
    "      --transient    drain and exit when no `gstage run` holds it any more\n"
    "      --version      print the version, and exit\n"
    "\n"
    "examples:\n"
    "  gstaged &\n"
    "  srun --ntasks-per-node=1 gstaged --config gstage.yaml &\n"
    "\n"
    "$GSTAGE_DIR names the contact directory. On SIGTERM the daemon lets attached\n"
    "readers finish, and exits: with status 74 if it has lost steps that were owed.\n";

static void random_hex(char *text, size_t size) {
    unsigned char bytes[32];
    randombytes_buf(bytes, size / 2);
    bytes[0] |= 1;
    sodium_bin2hex(text, size, bytes, size / 2);
}

/* GSTAGE_BAD_STATE says that another daemon has the lock. */
static gstage_status lock_node(daemon_state *d, gstage_error *error) {
    TRY(contact_locate(NULL, &d->directory, error));
    TRY(contact_open(&d->directory, true, &d->directory_fd, error));
    gstage_status status = node_lock_take(&d->directory, d->directory_fd, &d->lock, error);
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

gstage_status daemon_announce(daemon_state *d, gstage_error *error) {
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
    holders_notify(((daemon_state *)context)->holders, notice);
}

/* Of the host budget, 3/4 are the store's data, 1/20 its index, and 1/5 the writers' arenas. */
static gstage_status open_ledger(daemon_state *d, gstage_error *error) {
    TRY(config_load(NULL, &d->defaults, error));
    TRY(store_open(d->host_budget / 4 * 3, d->host_budget / 20, &d->store, error));
    const config *for_streams = d->transient ? &d->defaults : d->settings;
    d->ledger = ledger_create(&(ledger_setup){d->store, for_streams, tell_time, pass_notice, d});
    d->holders = holders_create(d->ledger, d->settings, for_streams, d->transient);
    d->ingest.store = d->store;
    d->ingest.store_capacity = store_measure(d->store).data_limit;
    d->ingest.ledger = d->ledger;
    return GSTAGE_OK;
}

static gstage_status start(daemon_state *d, gstage_error *error) {
    const config *settings = d->settings;
    d->host_budget = max_u64(amount_of(settings->host_memory, machine_memory()), 32 * MIB);
    if (d->host_budget > machine_memory())
        log_line(LOG_WARNING, "memory.host is more than the %s that there is; lower it",
                 text_size(machine_memory()).text);
    /* Each thread has a few MiB of buffers, which a small budget must also cover. */
    int threads = (int)min_u64(min_u64(machine_cpus(), 16), d->host_budget / (32 * MIB));
    threads = settings->threads ? (int)settings->threads : threads;
    char address[64] = "";
    d->ingest = (ingest){.settings = settings, .encoder = &d->encoder};
    if (settings->interface)
        TRY(machine_interface(settings->interface, address, d->ingest.ucx_devices, error));
    if (settings->ingest == INGEST_UCX || settings->remote_writers) {
        const transport_api *unused;
        gstage_error cause;
        if (transport_load(&unused, &cause))
            return FAIL(error, cause.status, "UCX was asked for, but cannot start: %.900s",
                        cause.text);
    }
    if (settings->remote_writers)
        log_line(LOG_INFO, "writers on other nodes come through UCX on %s%s", d->ingest.ucx_devices,
                 strchr(d->ingest.ucx_devices, ',') ? "" : " by TCP, as it has no RDMA port");
    TRY(open_ledger(d, error));
    TRY(pool_create(threads, "gstage-worker", &d->workers, error));
    TRY(encoder_open(&d->encoder, settings, store_heap(d->store), d->workers, threads, &d->mail,
                     error));
    d->encoder.engines[0].arena_budget = d->host_budget / 5;
    memcpy(d->contact.node, d->directory.node, sizeof d->contact.node);
    memcpy(d->contact.host, d->directory.host, sizeof d->contact.host);
    random_hex(d->contact.id, sizeof d->contact.id);
    random_hex(d->contact.secret, sizeof d->contact.secret);
    d->egress = (egress){.settings = settings,
                         .store = d->store,
                         .ledger = d->ledger,
                         .workers = d->workers,
                         .mail = &d->mail};
    TRY(egress_open(&d->egress, &d->loop,
                    (int)min_u64((uint64_t)(threads + 1) / 2, PROTOCOL_MAX_PORTS),
                    address[0] ? address : NULL, &d->contact, error));
    if (!d->lock) /* A rehearsal leaves the contact directory alone. */
        return GSTAGE_OK;
    node_lock_keep_fresh(d->lock, &d->loop);
    d->permits = permits_open(&d->contact, &d->loop);
    return control_listen(&d->control, d, address, error);
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static void stop(daemon_state *d) {
    if (d->lock) {
        unlinkat(d->directory_fd, contact_file_name(&d->directory, "contact").text, 0);
        unlinkat(d->directory_fd, contact_file_name(&d->directory, "socket").text, 0);
    }
    permits_close(d->permits);
    egress_stop(&d->egress);
    encoder_stop(&d->encoder);
    pool_destroy(d->workers);
    while (d->mail.oldest)
        mailbox_deliver(&d->mail);
    control_close(&d->control);
    ingest_close(&d->ingest);
    egress_close(&d->egress);
    encoder_close(&d->encoder);
    ledger_destroy(d->ledger);
    holders_destroy(d->holders);
    store_close(d->store);
    config_free(&d->defaults);
    uv_walk(&d->loop, close_handle, NULL);
    uv_run(&d->loop, UV_RUN_DEFAULT);
    uv_loop_close(&d->loop);
    node_lock_release(d->lock);
}

/* Without a lock the daemon only starts, and stops again. */
static gstage_status live(daemon_state *d, gstage_error *error) {
    if (uv_loop_init(&d->loop))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot start libuv");
    mailbox_open(&d->mail, &d->loop);
    d->started_at = clock_now();
    gstage_status status = start(d, error);
    if (!status && d->lock)
        status = daemon_serve(d, error);
    stop(d);
    return status;
}

static gstage_status serve(daemon_state *d, gstage_error *error) {
    log_set_level(d->settings->log);
    TRY(machine_prepare(d->settings, error));
    TRY(lock_node(d, error));
    return live(d, error);
}

/* The check is the daemon's own start, so the two cannot disagree. */
static gstage_status rehearse(daemon_state *d, config *settings, gstage_error *error) {
    log_set_level(LOG_ERROR);
    TRY(machine_prepare(settings, error));
    if (settings->backend == BACKEND_AUTO) /* It starts with any GPU or none. */
        settings->backend = BACKEND_HOST;
    if (!contact_locate(NULL, &d->directory, NULL) &&
        !contact_open(&d->directory, false, &d->directory_fd, NULL) &&
        node_lock_is_taken(&d->directory, d->directory_fd))
        settings->port = 0; /* The daemon that is running may have the ports. */
    return live(d, error);
}

static gstage_status check(daemon_state *d, config *settings, const char *path) {
    gstage_error error;
    config_print(settings, stdout);
    fflush(stdout);
    gstage_status status = rehearse(d, settings, &error);
    if (status)
        fprintf(stderr, "%s: well formed, but a daemon cannot start with it on this node: %s\n",
                path ? path : "the default configuration", error.text);
    return status;
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"check", no_argument, NULL, 'k'},
        {"print", no_argument, NULL, 'p'},        {"transient", no_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},         {"doctor", no_argument, NULL, 'd'},
        {"version", no_argument, NULL, 'V'},      {0}};
    static daemon_state d;
    const char *path = getenv("GSTAGE_CONFIG");
    path = path && *path ? path : NULL;
    int errand = 0;
    for (int option; (option = getopt_long(argc, argv, "c:h", options, NULL)) != -1;) {
        if (option == 'h' || option == 'V') {
            fputs(option == 'h' ? usage : "gstaged " GSTAGE_VERSION "\n", stdout);
            return EXIT_SUCCESS;
        }
        if (option == '?')
            return EXIT_USAGE;
        path = option == 'c' ? optarg : path;
        errand = option == 'k' || option == 'p' || option == 'd' ? option : errand;
        d.transient |= option == 't';
    }
    if (optind < argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    static config settings;
    gstage_error error;
    d.settings = &settings;
    gstage_status status = config_load(path, &settings, &error);
    if (status)
        fprintf(stderr, "%s\n", error.text);
    else if (errand == 'k')
        status = check(&d, &settings, path);
    else if (errand == 'p')
        config_print(&settings, stdout);
    else if (errand == 'd')
        status = doctor_run(&settings) ? GSTAGE_OK : GSTAGE_INVALID;
    else if ((status = serve(&d, &error)) && (status != GSTAGE_BAD_STATE || !d.transient))
        log_line(LOG_ERROR, "%s", error.text);
    config_free(&settings);
    if (status == GSTAGE_BAD_STATE)
        return EXIT_ALREADY_RUNNING;
    return status ? EXIT_FAILURE : d.has_lost_steps ? EXIT_STEPS_LOST : EXIT_SUCCESS;
}
