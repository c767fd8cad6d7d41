#include "daemon/egress/tuning.h"

/* A local reader copies a larger step faster than ZeroMQ would bring it. */
inline_tiles tuning_choose_inline(const seek_request *question, bool is_local,
                                  const kept_step *step) {
    bool locates = question->locate && is_local;
    size_t most = locates ? min_u64(question->carry, PROTOCOL_LEAST_LOCATED) : question->carry;
    if (step->data_bytes <= most)
        return INLINE_CHUNKS;
    return locates ? INLINE_ADDRESSES : INLINE_NOTHING;
}

/* The next question is only known if this daemon has every rank, and the reader takes each step. */
bool tuning_offers_next(const seek_request *question, const seek_result *found) {
    return found->step && question->ahead && question->aim == SEEK_FIRST &&
           found->answer.ranks == found->answer.size && found->holds_steps;
}

/* A reader asks for more than the usual inline size when its link is slow, and then the offers are
 * to keep the link full. Otherwise only small steps are worth offering ahead. */
bool tuning_has_offered_enough(const seek_request *question, size_t answer_bytes,
                               size_t offered_bytes) {
    if (question->carry > PROTOCOL_USUAL_CARRY)
        return offered_bytes > 2 * PROTOCOL_CREDIT;
    return answer_bytes > PROTOCOL_USUAL_CARRY / 2;
}
