#include "common/codec/cut.h"

gstage_status cut_decode(const chunk_codec *codec, const fetch_request *request, chunk_claim claim,
                         char *room, strided_copy *copy, gstage_error *error) {
    box_dense_strides(copy->ndim, request->shape, copy->element_size, copy->from_strides);
    size_t first = (size_t)box_offset(copy->ndim, request->cut.start, copy->from_strides);
    size_t last = first;
    for (int axis = 0; axis < copy->ndim; axis++) {
        copy->from_strides[axis] *= (int64_t)request->stride[axis];
        last += (request->cut.count[axis] - 1) * (size_t)copy->from_strides[axis];
    }
    const char *values = codec->decode == chunk_decode ? chunk_mapped_values(&claim) : NULL;
    copy->from = (values ? values : room) + first;
    if (values)
        return GSTAGE_OK;
    claim.skip_first = first / copy->element_size;
    claim.skip_last = claim.elements - 1 - last / copy->element_size;
    return codec->decode(&claim, room, NULL, error);
}
