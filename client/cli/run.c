/* gstage run: a job, from its command's start until its steps are delivered or lost. */
#include "client/cli/cli.h"

#include "client/cli/adios2.h"
#include "common/os/job.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

typedef struct job {
    daemon_hold held;
    int log;
    bool interrupted;
} job;

/* A name that the user has given stays, so that other programs can belong to the same job. */
static gstage_status name_job(gstage_error *error) {
    const char *given = getenv(JOB_VARIABLE);
    if (given && *given && strncmp(given, JOB_PREFIX, strlen(JOB_PREFIX)) != 0)
        return GSTAGE_OK;
    uint64_t bits;
    char name[64];
    if (getrandom(&bits, sizeof bits, 0) < 0)
        return FAIL_ERRNO(error, "cannot get random bytes");
    snprintf(name, sizeof name, JOB_PREFIX "%d-%016" PRIx64, (int)getpid(), bits);
    return setenv(JOB_VARIABLE, name, 1) ? FAIL_MEMORY(error) : GSTAGE_OK;
}

/* Sleeps until the daemon has something to say, or `signals` is readable, and passes on its words.
 */
static void relay(job *j, int signals) {
    const channel *link = &j->held.link;
    short events = (short)(POLLIN | (channel_backlog(link) ? POLLOUT : 0));
    struct pollfd waits[] = {
        {j->held.is_over ? -1 : link->fd, events, 0}, {j->log, POLLIN, 0}, {signals, POLLIN, 0}};
    poll(waits, LENGTH(waits), -1);
    cli_relay_log(&j->log);
    daemon_hold_poll(&j->held, stderr);
}

static bool asks_to_stop(int signal_number) {
    return signal_number == SIGHUP || signal_number == SIGINT || signal_number == SIGQUIT ||
           signal_number == SIGTERM || signal_number == SIGKILL;
}

static pid_t start_command(char **argv, const sigset_t *mask) {
    pid_t child = fork();
    if (child == 0) {
        sigprocmask(SIG_SETMASK, mask, NULL);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execvp(argv[0], argv);
    }
    if (child <= 0) {
        int failure = errno;
        fprintf(stderr, "gstage: cannot run %s: %s\n", text_quote(argv[0]).text, strerror(failure));
        _exit(failure == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
    }
    return child;
}

/* Returns the command's exit status, as a shell would give it. */
static int run_to_end(job *j, char **argv) {
    static const int passed_on[] = {SIGCHLD, SIGHUP,  SIGINT,  SIGQUIT,
                                    SIGTERM, SIGUSR1, SIGUSR2, SIGALRM};
    sigset_t awaited;
    sigset_t before;
    sigemptyset(&awaited);
    for (size_t i = 0; i < LENGTH(passed_on); i++)
        sigaddset(&awaited, passed_on[i]);
    sigprocmask(SIG_BLOCK, &awaited, &before);
    int signals = signalfd(-1, &awaited, SFD_NONBLOCK | SFD_CLOEXEC);
    if (signals < 0) {
        perror("gstage: cannot wait for signals");
        return EXIT_CANNOT_RUN;
    }
    pid_t child = start_command(argv, &before);
    int outcome = 0;
    bool was_asked = false;
    for (bool has_ended = false; !has_ended;) {
        relay(j, signals);
        has_ended = waitpid(child, &outcome, WNOHANG) == child;
        for (struct signalfd_siginfo got; read(signals, &got, sizeof got) > 0;) {
            was_asked |= asks_to_stop((int)got.ssi_signo);
            /* What the terminal sends has reached the command already. */
            if (!has_ended && got.ssi_signo != SIGCHLD && got.ssi_code != SI_KERNEL)
                kill(child, (int)got.ssi_signo);
        }
        has_ended = has_ended || waitpid(child, &outcome, WNOHANG) == child;
    }
    job_ignore_warnings(); /* The job's end would take the draining daemon with it. */
    close(signals);
    sigprocmask(SIG_SETMASK, &before, NULL);
    /* A command that takes such a signal as the cue to finish properly was not interrupted. */
    j->interrupted =
        (was_asked && outcome) || (WIFSIGNALED(outcome) && asks_to_stop(WTERMSIG(outcome)));
    return WIFSIGNALED(outcome) ? 128 + WTERMSIG(outcome) : WEXITSTATUS(outcome);
}

static int run(int argc, char **argv) {
    static const struct option options[] = {{"config", required_argument, NULL, 'c'},
                                            {"adios2", required_argument, NULL, 'a'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *config = NULL;
    gstage_error error;
    for (int option; (option = getopt_long(argc, argv, "+c:h", options, NULL)) != -1;) {
        if (option == 'c')
            config = optarg;
        else if (option != 'a')
            return cli_usage(&run_command, option);
        else if (adios2_redirect(optarg, &error))
            return cli_fail(&error);
    }
    if (optind == argc)
        return cli_usage(&run_command, 0);
    signal(SIGCHLD, SIG_DFL);
    job j = {0};
    if (name_job(&error) || adios2_offer_plugin(&error) ||
        cli_hold_daemon(config, job_current(), &j.held, &j.log, &error))
        return cli_fail(&error);
    int status = run_to_end(&j, argv + optind);
    daemon_hold_release(&j.held, j.interrupted);
    while (daemon_hold_poll(&j.held, stderr))
        relay(&j, -1);
    cli_relay_log(&j.log);
    channel_close(&j.held.link);
    if (!j.held.outcome.status)
        return status;
    cli_fail(&j.held.outcome);
    return status ? status : EXIT_STEPS_LOST;
}

const command run_command = {
    "run", "run a command as a job, with a daemon for as long as it lives",
    "[--config FILE] [--adios2 PATTERN]... -- COMMAND...\n\n"
    "Starts this node's daemon unless one is running, runs COMMAND, and passes on its\n"
    "signals and exit status. It then waits for readers to take the job's steps, for\n"
    "as long as they make progress. If steps that were owed to a reader are lost or\n"
    "refused, and COMMAND has not failed, the exit status is 74.\n\n"
    "With --adios2, each file that matches PATTERN and that the job opens through\n"
    "ADIOS2 2.12 is a stream instead, named by its full path without the suffix.\n\n"
    "examples:\n"
    "  gstage run -- sh -c './simulation & ./analysis; wait'\n"
    "  mpirun -n 8 gstage run --config gstage.yaml -- ./simulation\n"
    "  gstage run --adios2 flow.bp -- ./adios2-program\n",
    run};
