#include "daemon/egress/tuning.h"

/* A reader that maps the store takes a larger step from there faster than ZeroMQ would bring it. */
enum { LEAST_LOCATED = 16 << 10 };

inline_tiles tuning_choose_inline(const seek_request *question, bool is_local,
                                  const part_list *parts) {
    size_t bytes = 0;
    size_t in_store = 0;
    VECTOR_EACH (each, parts) {
        bytes += part_describe(*each)->chunk_bytes;
        in_store += part_describe(*each)->data_bytes;
    }
    bool locates =
        in_store && question->locate && is_local && question->version != PROTOCOL_SHORT_VERSION;
    bool can_come = bytes <= (locates ? min_u64(question->carry, LEAST_LOCATED) : question->carry);
    for (size_t i = 0; i < parts->count && can_come; i++)
        can_come =
            part_has_landed(parts->items[i]) && !part_describe(parts->items[i])->is_displaced;
    return can_come ? INLINE_CHUNKS : locates ? INLINE_PLACES : INLINE_NOTHING;
}

/* The next question is only known if this daemon has every rank, and the reader takes each step. */
bool tuning_offers_next(const seek_request *question, const seek_result *found) {
    return found->run && question->ahead && question->aim == SEEK_FIRST &&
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
