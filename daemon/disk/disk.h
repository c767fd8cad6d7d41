/* The store's disk tier. Calls in this directory run one way, from top to bottom:
 *
 *   loader                          the steps that one reader gets from the disk
 *   disk                            the threads, and when the writing one gets what to do
 *   planning, writing, applying     the three stages of a batch
 *   takeover, reading               what earlier daemons have left; reading steps back
 *   files, layout                   the directories, and where each step is in them
 *
 * Only the loop thread calls these functions, unless it says otherwise. `d` may always be NULL, for
 * a daemon without a disk. */
#ifndef DAEMON_DISK_H
#define DAEMON_DISK_H

#include "daemon/ledger/ledger.h"
#include "daemon/mailbox.h"

typedef struct disk disk;
typedef struct disk_files disk_files;

typedef struct disk_setup {
    const config *settings;
    const char *node;
    store *store;
    ledger *ledger;
    mailbox *mail;
    uv_loop_t *loop;
} disk_setup;

/* Whether disk_open would find a usable directory. Nothing is changed. */
gstage_status disk_check(const config *settings, gstage_error *error);

/* Makes the directory, and restores what this node's daemons have left in it. The result is to be
 * closed whatever the status. */
gstage_status disk_open(const disk_setup *setup, disk **result, gstage_error *error);

/* Starts what there is to do. Returns true if the loop should take another turn at once. */
bool disk_advance(disk *d);

/* Takes over what other nodes have left: of the streams that readers are waiting for, or of all.
 * The second runs `then` when that is done. A daemon that is busy with its own writers takes
 * nothing for it, since it could keep those steps from their readers for long. */
void disk_search_for_readers(disk *d);
void disk_search_for_all(disk *d, task *then);

/* After the loop has ended: writes out what is owed, unless `is_hurried`, and the runs' states. */
void disk_finish(disk *d, bool is_hurried);

/* Ends the threads, whose last results are then in the mailbox; and afterwards closes the files. */
void disk_stop(disk *d);
void disk_close(disk *d);

/* Runs a task on one of the threads that may wait for the disk, and read its files. */
void disk_submit(disk *d, task *work);
disk_files *disk_get_files(const disk *d);

/* Whether a chunk that cannot be read is gone because its step is, rather than damaged. */
bool disk_has_freed(const disk *d, log_name log, uint64_t address);

typedef struct disk_usage {
    const char *directory;
    const char *state, *trouble;                /* the second is "" while the disk takes steps */
    uint64_t limit, spilled, recorded, written; /* bytes; the last counts since the start */
    bool is_busy;
} disk_usage;

disk_usage disk_measure(const disk *d);

#endif
