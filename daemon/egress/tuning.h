/* What the daemon sends before it is asked, to save round trips. Those dominate the cost of small
 * steps, and of any step on a slow link. The reader sets the limits in its question. None of this
 * changes which steps or values a reader gets. */
#ifndef DAEMON_EGRESS_TUNING_H
#define DAEMON_EGRESS_TUNING_H

#include "daemon/ledger/ledger.h"

/* What an answer says about a step's tiles, beside their index. */
typedef enum inline_tiles {
    INLINE_NOTHING, /* the reader fetches what it wants */
    INLINE_CHUNKS,  /* the tiles themselves */
    INLINE_PLACES,  /* where a reader that maps the store finds them */
} inline_tiles;

inline_tiles tuning_choose_inline(const seek_request *question, bool is_local,
                                  const part_list *parts);

/* Whether the daemon goes on to offer the next step without waiting to be asked for it. */
bool tuning_offers_next(const seek_request *question, const seek_result *found);

/* Whether it has to stop doing so, given the size of its last answer, and of all since the
 * question. */
bool tuning_has_offered_enough(const seek_request *question, size_t answer_bytes,
                               size_t offered_bytes);

#endif
