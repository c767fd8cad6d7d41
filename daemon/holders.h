/* The processes that hold the daemon, as `gstage run` does for its job. Each hears of its own job's
 * steps, and at its end waits until they are delivered. */
#ifndef DAEMON_HOLDERS_H
#define DAEMON_HOLDERS_H

#include "daemon/ledger/ledger.h"

typedef struct holders holders;
typedef struct holder holder;

/* `for_streams` applies to jobs that bring no settings. */
holders *holders_create(ledger *l, const config *settings, const config *for_streams,
                        bool transient);
void holders_destroy(holders *all);

/* Answers on the link, unless it fails. */
gstage_status holder_open(holders *all, channel *link, const control_hold *request, holder **result,
                          gstage_error *error);

/* The holder's command has ended. False if it had said so before. */
bool holder_release(holder *h, bool interrupted);
bool holder_is_answered(const holder *h);

/* The link is about to go. If that is before the answer, the job was interrupted. */
void holder_close(holder *h);

/* Answers the holders whose jobs have drained. The last one waits for the daemon's end. */
void holders_advance(holders *all);
void holders_answer_last(holders *all);

/* Tells holders whether the daemon's death would cost them steps: those of a job that has a new
 * writer, or with 0 those to whom it would have. */
void holders_review_risk(holders *all, uint64_t job);

/* Passes a line on to the jobs that it concerns, or else to the log. */
void holders_notify(holders *all, const ledger_notice *notice);

/* Says what the daemon's own drain waits for. False if that is no step. */
bool holders_announce_drain(holders *all, const drain *waiting);

bool holders_have_come(const holders *all);
bool holders_keep_daemon(const holders *all);
bool holders_were_interrupted(const holders *all); /* the last one to end */
bool holders_need_ticks(const holders *all);

#endif
