#include "common/codec/cut.h"

#include "common/codec/bounded_decoder.h"
#include "common/codec/payload.h"
#include "common/error.h"
#include "common/util.h"

/* A payload's header weighs on a chunk below this size, so that a plain one may be smaller. */
enum { SMALL_CHUNK = 512 };

/* Makes the cut of the tile in `room` the source of `copy`, and has the claim skip the rest. */
static void aim(const fetch_request *request, const char *room, chunk_claim *claim,
                strided_copy *copy) {
    box_dense_strides(copy->ndim, request->shape, copy->element_size, copy->from_strides);
    size_t first = (size_t)box_offset(copy->ndim, request->cut.start, copy->from_strides);
    size_t last = first;
    for (int axis = 0; axis < copy->ndim; axis++) {
        copy->from_strides[axis] *= (int64_t)request->stride[axis];
        last += (request->cut.count[axis] - 1) * (size_t)copy->from_strides[axis];
    }
    copy->from = room + first;
    claim->skip_first = first / copy->element_size;
    claim->skip_last = claim->elements - 1 - last / copy->element_size;
}

gstage_status cut_decode(const chunk_codec *codec, const fetch_request *request, chunk_claim claim,
                         char *room, strided_copy *copy, gstage_error *error) {
    const char *values = chunk_mapped_values(&claim);
    aim(request, values ? values : room, &claim, copy);
    return values ? GSTAGE_OK : codec->decode(&claim, room, NULL, error);
}

/* Packs a cut's integers into `payload`, and returns its size: 0 if it would not be valid. The cut
 * is differenced along as many of its last two axes as the tile was. */
static size_t make_payload(bounded_header header, const fetch_request *request, size_t parts,
                           const char *integers, size_t size, char *payload) {
    uint32_t lengths[GSTAGE_MAX_DIMS];
    for (uint32_t axis = 0; axis < request->ndim; axis++)
        lengths[axis] = (uint32_t)request->cut.count[axis];
    bounded_set_shape(&header, (int)request->ndim, lengths, (uint32_t)parts);
    int orders = header.orders[0] + header.orders[1] + header.orders[2];
    memcpy(header.orders, (uint8_t[]){0, orders > 1, orders > 0}, sizeof header.orders);
    size_t width = bounded_number_size(header.type);
    uint32_t numbers = (uint32_t)(size / width);
    payload_pass pass;
    payload_begin_writing(&pass, &header, numbers, chunk_thread_workspace());
    for (size_t at = 0; at < numbers; at += RESIDUALS_STRETCH) {
        size_t count = min_u64(RESIDUALS_STRETCH, numbers - at);
        memcpy(pass.integers, integers + at * width, count * width);
        payload_write(&pass, count);
    }
    const uint8_t *streams[BOUNDED_STREAMS] = {0};
    payload_end_writing(&pass, &header, streams);
    if (!bounded_header_is_valid(&header, (uint32_t)size))
        return 0;
    for (int stream = 0; stream < BOUNDED_STREAMS; stream++)
        if (streams[stream])
            memcpy(payload + bounded_stream_start(&header, numbers, stream), streams[stream],
                   bounded_stream_size(&header, numbers, stream));
    return bounded_stream_start(&header, numbers, BOUNDED_STREAMS);
}

/* The numbers that a bounded chunk gives compress no better than the originals did. So its cut is
 * made from its integers, and is a bounded chunk too. This uses up both `integers` and `room`. */
static gstage_status encode_integers(const bounded_header *header, const fetch_request *request,
                                     size_t element_size, char *integers, char *room, void *chunk,
                                     uint32_t *chunk_size, gstage_error *error) {
    size_t width = bounded_number_size(header->type);
    size_t size = box_volume((int)request->ndim, request->cut.count) * element_size;
    size_t payload_size =
        make_payload(*header, request, element_size / width, integers, size, room);
    *chunk_size = 0;
    if (payload_size)
        TRY(chunk_encode(room, payload_size, 1, CHUNK_UNFILTERED, chunk, chunk_size, error));
    if (*chunk_size >= SMALL_CHUNK)
        return GSTAGE_OK;
    SIMD_BEST(residuals_loops_for)(header->type)->restore(header, integers, size / width, room);
    uint32_t plain_size;
    TRY(chunk_encode(room, size, element_size, CHUNK_FAST, integers, &plain_size, error));
    if (!*chunk_size || plain_size <= *chunk_size)
        memcpy(chunk, integers, *chunk_size = plain_size);
    return GSTAGE_OK;
}

gstage_status cut_encode(const fetch_request *request, chunk_claim claim, void *chunk,
                         uint32_t *chunk_size, gstage_error *error) {
    char *room = chunk_thread_buffer(0);
    char *cut = chunk_thread_buffer(1);
    if (!room || !cut)
        return FAIL_MEMORY(error);
    strided_copy copy = {.to = cut, .element_size = claim.element_size, .ndim = (int)request->ndim};
    const char *values = chunk_mapped_values(&claim);
    aim(request, values ? values : room, &claim, &copy);
    bounded_header header = {0};
    if (!values)
        TRY(bounded_decode_integers(&claim, room, &header, error));
    memcpy(copy.count, request->cut.count, sizeof copy.count);
    box_dense_strides(copy.ndim, copy.count, claim.element_size, copy.to_strides);
    size_t size = box_volume(copy.ndim, copy.count) * claim.element_size;
    copy_run(&copy);
    if (header.type)
        return encode_integers(&header, request, claim.element_size, cut, room, chunk, chunk_size,
                               error);
    return chunk_encode(cut, size, claim.element_size, CHUNK_FAST, chunk, chunk_size, error);
}
