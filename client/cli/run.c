/* gstage run. Every rank on a node may start a daemon: one wins the lock, and all hold that one. */
#include "client/cli/cli.h"

#include "common/job.h"

#include <fcntl.h>
#include <gstage/daemon.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_ALREADY_RUNNING = 3, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, RETRY_US = 5000 };

#define START_SECONDS 120.0

/* In a session of its own, so that Ctrl-C reaches only the command and the daemon can drain. */
static pid_t start_daemon(const char *config) {
    char path[PATH_MAX + 16];
    cli_daemon_path(path);
    pid_t child = fork();
    if (child)
        return child;
    setsid();
    job_ignore_warnings();
    job_widen_affinity();
    int nothing = open("/dev/null", O_RDWR);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    for (int fd = STDERR_FILENO + 1; fd < 1024; fd++)
        close(fd);
    execl(path, "gstaged", "--transient", config ? "--config" : NULL, config, NULL);
    fprintf(stderr, "gstage: cannot run %s: %s\n", path, strerror(errno));
    _exit(EXIT_FAILURE);
}

/* Whether this is the daemon that was started here; that one has the right configuration. */
static bool is_serving(pid_t daemon) {
    char *report = NULL;
    char expected[32];
    snprintf(expected, sizeof expected, "\ngstage_pid %d\n", (int)daemon);
    bool found = !gstage_daemon_report(NULL, GSTAGE_FORMAT_PROMETHEUS, &report, NULL) &&
                 strstr(report, expected);
    free(report);
    return found;
}

static gstage_status hold_daemon(const char *config, gstage_hold **hold, gstage_error *error) {
    pid_t daemon = 0;
    for (double deadline = clock_now() + START_SECONDS; clock_now() < deadline; usleep(RETRY_US)) {
        if (!daemon && (daemon = start_daemon(config)) < 0)
            return FAIL_ERRNO(error, "cannot start the daemon");
        int outcome = 0;
        bool has_exited = waitpid(daemon, &outcome, WNOHANG) == daemon;
        if (has_exited && (!WIFEXITED(outcome) || WEXITSTATUS(outcome) != EXIT_ALREADY_RUNNING))
            return FAIL(error, GSTAGE_DAEMON_LOST, "the daemon did not start, so nothing was run");
        if (!has_exited && !is_serving(daemon))
            continue;
        gstage_status status = gstage_daemon_hold(NULL, hold, error);
        if (status != GSTAGE_NOT_FOUND)
            return status;
        if (has_exited) { /* the other is still starting, or on its way out */
            daemon = 0;
            usleep(10 * RETRY_US);
        }
    }
    return FAIL(error, GSTAGE_TIMEOUT, "no daemon came up within %g s", START_SECONDS);
}

/* Returns how the command ended, as waitpid tells it. */
static int run_to_end(char **argv) {
    static const int passed_on[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                    SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    sigset_t awaited;
    sigset_t before;
    sigemptyset(&awaited);
    for (size_t i = 0; i < LENGTH(passed_on); i++)
        sigaddset(&awaited, passed_on[i]);
    sigprocmask(SIG_BLOCK, &awaited, &before);
    pid_t child = fork();
    if (child == 0) {
        sigprocmask(SIG_SETMASK, &before, NULL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execvp(argv[0], argv);
    }
    if (child <= 0) {
        int failure = errno;
        fprintf(stderr, "gstage: cannot run %s: %s\n", text_quote(argv[0]).text, strerror(failure));
        _exit(failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
    }
    int outcome = 0;
    while (waitpid(child, &outcome, WNOHANG) != child) {
        siginfo_t got;
        /* What the terminal sends has reached the command already. */
        if (sigwaitinfo(&awaited, &got) > 0 && got.si_signo != SIGCHLD && got.si_code != SI_KERNEL)
            kill(child, got.si_signo);
    }
    job_ignore_warnings(); /* The job's end would take the draining daemon with it. */
    while (sigtimedwait(&awaited, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return outcome;
}

static int run(int argc, char **argv) {
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"help", no_argument, NULL, 'h'}, {0}};
    const char *config = NULL;
    for (int option; (option = getopt_long(argc, argv, "+c:h", options, NULL)) != -1;) {
        if (option != 'c')
            return cli_usage(&run_command, option);
        config = optarg;
    }
    if (optind == argc)
        return cli_usage(&run_command, 0);
    signal(SIGCHLD, SIG_DFL);
    gstage_hold *hold = NULL;
    gstage_error error;
    if (hold_daemon(config, &hold, &error))
        return cli_fail(&error);
    int outcome = run_to_end(argv + optind);
    if (gstage_daemon_release(hold, &error))
        cli_fail(&error);
    return WIFSIGNALED(outcome) ? 128 + WTERMSIG(outcome) : WEXITSTATUS(outcome);
}

const command run_command = {
    "run", "run a command with a daemon of its own",
    "[--config FILE] -- COMMAND...\n\n"
    "Starts this node's daemon unless one is running, runs COMMAND, and passes on its\n"
    "signals and exit status. When the last such command on the node ends, the daemon\n"
    "waits up to drain_timeout for readers to take what is left, and exits.\n\n"
    "examples:\n"
    "  gstage run -- sh -c './simulation & ./analysis; wait'\n"
    "  mpirun -n 8 gstage run --config gstage.yaml -- ./simulation\n",
    run};
