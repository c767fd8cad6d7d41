/* What to make of the daemons' answers. Every member of a group has the same reports, and so comes
 * to the same verdict. */
#ifndef READER_VERDICT_H
#define READER_VERDICT_H

#include "common/wire/protocol.h"

typedef struct report {
    seek_answer answer;
    uint64_t in_run; /* the last of which it had ranks */
    bool answered, heard, awaited, confirmed;
    bool listed;       /* its contact file is there */
    bool had_step;     /* the reader's last step had parts from it */
    bool silent, lost; /* `lost`: its silence has been reported before */
    char node[68];
} report;

typedef enum verdict_kind {
    VERDICT_WAIT,
    VERDICT_ASK,      /* about `at` */
    VERDICT_RUN_GONE, /* no daemon has it; `at.run` is another that is offered, or 0 */
    VERDICT_STEP,
    VERDICT_CLOSED,
    VERDICT_WRITER_LOST,
    VERDICT_DAEMON_LOST,
} verdict_kind;

typedef struct verdict {
    verdict_kind kind;
    position at;
    uint32_t size, ranks; /* that have the step */
    unsigned missed_because;
    const report *culprit;
    bool miscounted; /* the run's ranks cannot be told from those of another */
    uint64_t run_id;
    bool had_ended;
} verdict;

verdict verdict_reach(const report *reports, size_t count, const seek_request *question);

#endif
