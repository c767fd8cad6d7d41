#include "plugins/adios2/gets.hpp"

#include <algorithm>
#include <gstage/binding.h>
#include <utility>

namespace gstage::adios {
namespace {

using adios2::ShapeID;

void read_texts(const StepVariable &variable, const core::Selection &selection,
                std::string *texts) {
    size_t first = selection.GetBlockID(), count = 1;
    if (selection.GetSelectionType() == adios2::SelectionType::BoundingBox) {
        first = selection.GetStart().at(0);
        count = selection.GetCount().at(0);
    } else if (!selection.HasBlockSelection() && variable.kind == ShapeID::GlobalArray) {
        count = variable.info.block_count;
    }
    for (size_t i = 0; i < count; i++)
        texts[i] = variable.read_text(first + i);
}

} // namespace

void GetQueue::add(gstage_reader *reader, const StepVariable &variable,
                   const core::Selection &selection, void *data) {
    const gstage_variable &info = variable.info;
    if (selection.GetStepStart() != 0 || selection.GetStepCount() != 1)
        refuse(info.name, "has a step selection, but a stream is read one step at a time");
    if (info.type == GSTAGE_STRING)
        return read_texts(variable, selection, static_cast<std::string *>(data));

    // A box is one in the global array, whatever block was selected earlier.
    const bool has_box = selection.GetSelectionType() == adios2::SelectionType::BoundingBox;
    Get get = {&variable, {}, {}};
    get.selection.in_block =
        variable.kind == ShapeID::LocalArray || (selection.HasBlockSelection() && !has_box);
    get.selection.block = get.selection.in_block ? selection.GetBlockID() : 0;
    Dims count = has_box ? selection.GetCount() : variable.shape;
    if (get.selection.in_block && !has_box)
        count = variable.axes.to_program(variable.block(get.selection.block).count);
    variable.axes.describe(info.name, info.type, data, count, selection.GetMemoryStart(),
                           selection.GetMemoryCount(), get.memory);
    if (has_box)
        variable.axes.to_stream(selection.GetStart(), get.selection.start);
    if (gpu_of(get.memory.array.data) >= 0)
        get.memory.array.stream = GSTAGE_EVERY_STREAM;
    if (variable.kind != ShapeID::GlobalValue)
        return waiting_.push_back(get);
    const gstage_request request = request_for(get);
    gstage_error error;
    check(gstage_read_many(reader, &request, 1, &error), error);
}

gstage_request GetQueue::request_for(const Get &get) {
    gstage_request request = {get.variable->info.name, get.selection, get.memory.array};
    request.destination.strides = get.memory.strides.data();
    return request;
}

// Where no rank has written, ADIOS2 leaves the destination as it is.
void GetQueue::read_around_holes(gstage_reader *reader, const Get &get) {
    const gstage_variable &info = get.variable->info;
    std::vector<gstage_request> requests;
    gstage_error error;
    for (size_t index = 0; index < info.piece_count; index++) {
        gstage_region piece;
        check(gstage_piece_at(reader, info.name, index, &piece, &error), error);
        gstage_request request = request_for(get);
        gstage_array &into = request.destination;
        for (int axis = 0; axis < info.ndim; axis++) {
            const uint64_t origin = get.selection.start[axis];
            const uint64_t from = std::max(origin, piece.start[axis]);
            const uint64_t to =
                std::min(origin + into.count[axis], piece.start[axis] + piece.count[axis]);
            request.selection.start[axis] = from;
            into.count[axis] = to > from ? to - from : 0;
            if (to > from)
                into.data = static_cast<const char *>(into.data) +
                            (from - origin) * get.memory.strides[axis];
        }
        if (bytes_of(into))
            requests.push_back(request);
    }
    if (!requests.empty())
        check(gstage_read_many(reader, requests.data(), requests.size(), &error), error);
}

void GetQueue::perform(gstage_reader *reader) {
    if (waiting_.empty())
        return;
    const std::vector<Get> gets = std::exchange(waiting_, {});
    std::vector<gstage_request> requests(gets.size());
    std::transform(gets.begin(), gets.end(), requests.begin(), request_for);
    gstage_error error;
    gstage_status status = gstage_read_many(reader, requests.data(), requests.size(), &error);
    if (status != GSTAGE_HOLE)
        return check(status, error);
    for (size_t i = 0; i < gets.size(); i++) {
        status = gstage_read_many(reader, &requests[i], 1, &error);
        if (status == GSTAGE_HOLE && gets[i].variable->info.piece_count)
            read_around_holes(reader, gets[i]);
        else
            check(status, error);
    }
}

} // namespace gstage::adios
