/* Getting a daemon for `gstage run`. Every rank on a node may start one: one wins the lock, and all
 * hold that one. */
#include "client/cli/cli.h"

#include "common/os/job.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_ALREADY_RUNNING = 3, RETRY_US = 5000 };

#define START_SECONDS 120.0

static void exec_daemon(const char *purpose, const char *config) {
    char path[PATH_MAX + 16];
    cli_daemon_path(path);
    execl(path, "gstaged", purpose, config ? "--config" : NULL, config, NULL);
    fprintf(stderr, "gstage: cannot run %s: %s\n", path, strerror(errno));
    _exit(EXIT_FAILURE);
}

/* The settings with this process's variables filled in, which is how the daemon is given them. */
static gstage_status print_settings(const char *config, buffer *text, gstage_error *error) {
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) ? -1 : fork();
    if (child < 0)
        return FAIL_ERRNO(error, "cannot read the configuration");
    if (!child) {
        dup2(ends[1], STDOUT_FILENO);
        exec_daemon("--print", config);
    }
    close(ends[1]);
    bool whole = true;
    char piece[4096];
    for (ssize_t size; (size = read(ends[0], piece, sizeof piece)) > 0;)
        whole &= buffer_append(text, piece, (size_t)size);
    close(ends[0]);
    int outcome = 0;
    if (waitpid(child, &outcome, 0) != child || outcome || !whole)
        return FAIL(error, GSTAGE_INVALID, "the configuration cannot be used, so nothing was run");
    return GSTAGE_OK;
}

/* In a session of its own, so that Ctrl-C reaches only the command and the daemon can drain. It may
 * outlive this job, so it gets none of the job's descriptors, and logs through a pipe. */
static pid_t start_daemon(span settings, int *log) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
        return -1;
    pid_t child = fork();
    if (child) {
        close(ends[1]);
        *log = ends[0];
        return child;
    }
    setsid();
    job_ignore_warnings();
    job_widen_affinity();
    int nothing = open("/dev/null", O_RDWR);
    dup2(nothing, STDOUT_FILENO);
    dup2(ends[1], STDERR_FILENO);
    /* The user's file may be a pipe, which cannot be read a second time. */
    int copy = memfd_create("settings", 0);
    if (write(copy, settings.data, settings.size) != (ssize_t)settings.size) {
        perror("gstage: cannot pass on the configuration");
        _exit(EXIT_FAILURE);
    }
    lseek(copy, 0, SEEK_SET);
    dup2(copy, STDIN_FILENO);
    for (int fd = STDERR_FILENO + 1; fd < 1024; fd++)
        close(fd);
    exec_daemon("--transient", "/proc/self/fd/0");
    return -1;
}

void cli_relay_log(int *log) {
    char text[4096];
    ssize_t size = -1;
    while (*log >= 0 && (size = read(*log, text, sizeof text)) > 0)
        fwrite(text, 1, (size_t)size, stderr);
    if (size)
        return;
    close(*log);
    *log = -1;
}

static gstage_status hold(control_hold *request, daemon_hold *held, int *log, gstage_error *error) {
    pid_t daemon = 0;
    for (double end = clock_now() + START_SECONDS; clock_now() < end; usleep(RETRY_US)) {
        gstage_status status = daemon_hold_open(held, NULL, request, error);
        if (status != GSTAGE_NOT_FOUND)
            return status;
        if (!daemon && (daemon = start_daemon(request->settings, log)) < 0)
            return FAIL_ERRNO(error, "cannot start the daemon");
        int outcome = 0;
        bool has_exited = waitpid(daemon, &outcome, WNOHANG) == daemon;
        cli_relay_log(log);
        if (!has_exited)
            continue;
        if (!WIFEXITED(outcome) || WEXITSTATUS(outcome) != EXIT_ALREADY_RUNNING)
            return FAIL(error, GSTAGE_DAEMON_LOST, "the daemon did not start, so nothing was run");
        daemon = 0; /* The other is still starting, or on its way out. */
        usleep(10 * RETRY_US);
    }
    return FAIL(error, GSTAGE_TIMEOUT, "no daemon came up within %g s", START_SECONDS);
}

gstage_status cli_hold_daemon(const char *config, uint64_t job, daemon_hold *held, int *log,
                              gstage_error *error) {
    const char *inherited = getenv("GSTAGE_CONFIG");
    buffer settings = {0};
    *log = -1;
    gstage_status status =
        config || (inherited && *inherited) ? print_settings(config, &settings, error) : GSTAGE_OK;
    if (!status)
        status = hold(&(control_hold){job, {settings.items, settings.count}}, held, log, error);
    free(settings.items);
    cli_relay_log(log);
    return status;
}
