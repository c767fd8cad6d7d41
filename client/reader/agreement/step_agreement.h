/* What the daemons' answers add up to. This does no I/O and reads no clock, so all members of a
 * group, which have the same reports, come to the same agreement. */
#ifndef READER_AGREEMENT_STEP_AGREEMENT_H
#define READER_AGREEMENT_STEP_AGREEMENT_H

#include "common/wire/protocol.h"

/* What a reader knows of one daemon. */
typedef struct daemon_report {
    seek_answer answer;
    uint64_t in_run; /* the last run of which it had ranks */
    bool answered;   /* `answer` is to the current question, and still holds */
    bool heard;      /* it has answered any question */
    bool awaited;    /* its answer is worth waiting for */
    bool confirmed;  /* it has answered the last request for a confirmation */
    bool listed;     /* its contact file is there */
    bool had_step;   /* the reader's last step had parts from it */
    bool silent;     /* it has stopped answering */
    bool lost;       /* the caller has been told of that */
    char node[68];
} daemon_report;

typedef enum agreement_kind {
    AGREEMENT_WAIT,     /* for more answers */
    AGREEMENT_ASK,      /* all daemons about `at` */
    AGREEMENT_RUN_GONE, /* no daemon has the run; `at.run` is another that is offered, or 0 */
    AGREEMENT_STEP,     /* every rank has step `at` */
    AGREEMENT_CLOSED,   /* every rank has closed after `at.step` steps */
    AGREEMENT_WRITER_LOST,
    AGREEMENT_DAEMON_LOST,
} agreement_kind;

typedef struct step_agreement {
    agreement_kind kind;
    position at;
    uint32_t size;  /* the writer's ranks */
    uint32_t ranks; /* those of them that have a step to offer */
    unsigned missed_because;
    const daemon_report *cause; /* the daemon that is lost, or whose ranks ended first; or NULL */
    bool miscounted;            /* the run's ranks cannot be told from those of another */
    uint64_t run_id;            /* by which users know the run */
    bool had_ended;
} step_agreement;

/* A question without a run gets AGREEMENT_ASK for the best run that is offered. */
step_agreement step_agreement_reach(const daemon_report *reports, size_t count,
                                    const seek_request *question);

#endif
