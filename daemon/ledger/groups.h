/* The ledger's groups of workers. A group has one claim on each run of the streams that match its
 * pattern, and the daemon that has the run's rank 0 deals the steps, one to a worker at a time.
 * docs/workers.md states the rules. */
#ifndef DAEMON_LEDGER_GROUPS_H
#define DAEMON_LEDGER_GROUPS_H

#include "common/wire/work.h"
#include "daemon/ledger/ledger.h"

#define MAX_GROUPS 1024

typedef struct ledger_worker ledger_worker;

/* groups/members.c. Uses the request's group, pattern, job and age. */
gstage_status ledger_add_worker(ledger *l, const work_request *request, bool is_on_this_node,
                                ledger_worker **result, gstage_error *error);

/* Frees the worker. A step that it has not finished goes to another. */
void ledger_remove_worker(ledger_worker *w, bool failed);

/* Why the worker gets nothing more, or NULL. It is still to be removed. */
const char *ledger_worker_dismissal(const ledger_worker *w);

/* groups/dealing.c. What the worker could be dealt: a work_supply. */
uint32_t ledger_worker_supply(ledger_worker *w);

/* Deals to a worker that has no deal. False if there is nothing for it. */
bool ledger_deal(ledger_worker *w, bool only_relays);

/* The deal that the worker has, or NULL. It is valid until that is settled. */
const deal *ledger_worker_deal(const ledger_worker *w);

/* Takes note of what has become of a deal, unless the worker no longer has it. */
void ledger_settle(ledger_worker *w, deal_report report);

/* What this daemon has of a step for a worker, and a reader that stands in that run until the
 * ledger changes. */
typedef struct worker_step {
    seek_result found;
    const ledger_reader *reader;
} worker_step;

/* The step of the worker's own deal, and one that another daemon has dealt. */
worker_step ledger_find_dealt(ledger_worker *w);
worker_step ledger_find_parts(ledger_worker *w, const char *stream, position at);

/* Applies the progress that came with another daemon's deal. False if it is malformed. */
bool ledger_take_progress(ledger_worker *w, const char *stream, uint64_t key, span progress);

/* groups/outcomes.c. This rises by one whenever one more stream of the group may have ended. */
uint64_t ledger_group_endings(ledger_worker *w);

/* Writes a work_outcome for each run of the worker's round that this daemon deals, or keeps for a
 * daemon that has gone; unless `first_ending` is 0, only for those that have ended from then on. */
void ledger_write_outcomes(ledger_worker *w, uint64_t first_ending, wire *out);

/* False if they are malformed. */
bool ledger_keep_outcomes(ledger_worker *w, span outcomes);

/* Those that are old to this worker were a round whose end no worker has come to. */
void ledger_forget_old_outcomes(ledger_worker *w);

/* The runs that have ended do not count for this worker any more, nor for any that starts later. */
void ledger_end_round(ledger_worker *w);

#endif
