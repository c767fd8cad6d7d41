#include "plugins/adios2/puts.hpp"

#include <gstage/binding.h>
#include <utility>

namespace gstage::adios {

using adios2::ShapeID;

gstage_placement Block::placement() const {
    gstage_placement where = {};
    if (kind == ShapeID::GlobalArray) {
        where.shape = shape.data();
        where.start = start.data();
    }
    where.joined = kind == ShapeID::JoinedArray || kind == ShapeID::LocalValue;
    where.local = kind == ShapeID::LocalArray;
    return where;
}

PutQueue::PutQueue(gstage_writer *writer, const Settings &settings)
    : writer_(writer), waits_for_gpu_(settings.waits_for_gpu), has_timeout_(settings.timeout > 0) {}

void PutQueue::add_array(Block block, bool is_sync) {
    const gstage_array &array = block.memory.array;
    bool may_wait = bytes_of(array) >= adios2::DefaultMinDeferredSize;
    if (block.gpu >= 0) {
        has_seen_gpu_ = true;
        if (gpu_buffers_ == UNKNOWN && !is_sync && !gpu_addresses_.insert(array.data).second)
            gpu_buffers_ = REUSED;
        may_wait = gpu_buffers_ == DISTINCT;
    }
    // A variable's blocks keep the order of their puts, so only another's may be overtaken.
    const bool must_follow = waiting_names_.count(block.name);
    if ((is_sync || !may_wait) && !must_follow && block.gpu < 0) {
        gstage_array strided = array;
        strided.strides = block.memory.strides.data();
        const gstage_placement where = block.placement();
        return call_and_wait(has_timeout_, [&](gstage_error *error) {
            return gstage_put(writer_, block.name.c_str(), &strided, &where, error);
        });
    }
    waiting_names_.insert(block.name);
    waiting_.push_back(std::move(block));
    if (is_sync || !may_wait) {
        send();
        await_copies();
    }
}

void PutQueue::add_value(Block block) {
    const std::string name = block.name;
    values_.insert_or_assign(name, std::move(block));
}

void *PutQueue::reserve(const Block &block) {
    if (waiting_names_.count(block.name))
        send();
    const gstage_placement where = block.placement();
    void *data = nullptr;
    call_and_wait(has_timeout_, [&](gstage_error *error) {
        return gstage_reserve(writer_, block.name.c_str(), &block.memory.array, &where, &data,
                              error);
    });
    return data;
}

void PutQueue::send() {
    if (waiting_.empty())
        return;
    gstage_error error;
    std::map<int, const void *> gpus;
    requests_.clear();
    for (const Block &block : waiting_) {
        gstage_array array = block.memory.array;
        array.strides = block.memory.strides.data();
        if (!block.value.empty())
            array.data = block.value.data();
        if (block.gpu >= 0 && waits_for_gpu_)
            gpus.emplace(block.gpu, array.data);
        requests_.push_back({block.name.c_str(), array, block.placement()});
    }
    // ADIOS2 is told of no stream, so the kernels that fill an array may be on any.
    for (const auto &[gpu, address] : gpus)
        check(gstage_stream_wait(address, GSTAGE_EVERY_STREAM, &error), error);
    copying_.merge(gpus);
    size_t sent = 0;
    call_and_wait(has_timeout_, [&](gstage_error *failure) {
        size_t done = 0;
        const gstage_status status =
            gstage_put_many(writer_, &requests_[sent], requests_.size() - sent, &done, failure);
        sent += done;
        return status;
    });
    waiting_.clear();
    waiting_names_.clear();
}

// The kernels that overwrite an array may be on any stream too.
void PutQueue::await_copies() {
    gstage_error error;
    for (const auto &[gpu, address] : std::exchange(copying_, {}))
        check(gstage_stream_wait(address, nullptr, &error), error);
}

void PutQueue::perform() {
    send();
    await_copies();
    gpu_addresses_.clear();
}

void PutQueue::end_step() {
    for (auto &[name, block] : values_)
        waiting_.push_back(std::move(block));
    values_.clear();
    send();
    call_and_wait(has_timeout_,
                  [&](gstage_error *error) { return gstage_end_step(writer_, error); });
    perform();
    if (has_seen_gpu_ && gpu_buffers_ == UNKNOWN)
        gpu_buffers_ = DISTINCT;
}

void PutQueue::clear() {
    waiting_.clear();
    waiting_names_.clear();
    values_.clear();
    perform();
}

} // namespace gstage::adios
