/* The steps that one reader gets from the disk. Their indexes are read ahead, and stay in memory
 * for as long as the reader may fetch their tiles. None of this takes anything of the store. */
#ifndef DAEMON_DISK_LOADER_H
#define DAEMON_DISK_LOADER_H

#include "daemon/disk/disk.h"

typedef struct loader loader;

loader *loader_create(disk *d, store *s, mailbox *mail);
void loader_destroy(loader *l); /* safe on NULL */

/* Whether a load is under way. */
bool loader_is_busy(const loader *l);

typedef enum load_outcome {
    LOAD_READY,
    LOAD_PENDING, /* until the loader is no longer busy */
    LOAD_LOST,    /* the step was damaged, and the ledger has removed it */
    LOAD_FAILED,  /* for now */
} load_outcome;

/* Gets the step that ledger_seek has found to need the disk. */
load_outcome loader_prepare(loader *l, const ledger_reader *reader, const seek_request *question,
                            const seek_result *found, gstage_error *error);

/* The answer's base, or 0 if the reader's attributes and static variables have to be replaced
 * because they came from memory and the step is from the disk, or the other way round. */
uint64_t loader_check_base(const loader *l, const seek_result *found);

/* Appends the prepared step's own parts, and its versions that the checked base lacks; but none of
 * a rank whose part is in memory. They are valid until the next step is given. */
void loader_give(loader *l, const seek_request *question, const seek_result *found, part_list *own,
                 part_list *changed);

#endif
