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
    : writer_(writer), waits_for_gpu_(settings.waits_for_gpu), has_timeout_(settings.timeout > 0),
      defers_gpu_puts_(settings.defers_gpu_puts) {}

// Throws if the block's memory is that of a put that is waiting, whose values may then be gone.
bool PutQueue::gpu_put_may_wait(const Block &block, bool is_sync) {
    if (!defers_gpu_puts_)
        return false;
    // Blocks with gaps may lie between each other, so only the first byte of one counts.
    const gstage_array &array = block.memory.array;
    const bool is_dense = array.ndim && block.memory.strides[0] * array.count[0] == bytes_of(array);
    const auto start = reinterpret_cast<uintptr_t>(array.data);
    const uintptr_t end = start + (is_dense ? bytes_of(array) : 1);
    auto earlier = buffers_.lower_bound(end);
    if (earlier != buffers_.begin() && (--earlier)->second.end > start) {
        defers_gpu_puts_ = false;
        if (earlier->second.batch == batches_)
            refuse(block.name, "is put from the GPU memory of \"" + earlier->second.name +
                                   "\", whose deferred put has not been performed; set the "
                                   "engine's parameter DeferGPUPuts to off");
        return false;
    }
    if (!is_sync)
        buffers_.emplace(start, Buffer{end, block.name, batches_});
    return first_steps_.try_emplace(block.name, steps_).first->second < steps_;
}

void PutQueue::add_array(const Block &block, bool is_sync) {
    const gstage_array &array = block.memory.array;
    const bool may_wait = block.gpu >= 0 ? gpu_put_may_wait(block, is_sync)
                                         : bytes_of(array) >= adios2::DefaultMinDeferredSize;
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
    waiting_.push_back(block);
    if (is_sync || !may_wait) {
        send();
        await_copies();
    }
}

void PutQueue::add_value(const Block &block) {
    values_.insert_or_assign(block.name, block);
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
    batches_++;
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
    buffers_.clear();
}

void PutQueue::end_step() {
    for (auto &[name, block] : values_)
        waiting_.push_back(std::move(block));
    values_.clear();
    send();
    call_and_wait(has_timeout_,
                  [&](gstage_error *error) { return gstage_end_step(writer_, error); });
    perform();
    steps_++;
}

void PutQueue::clear() {
    waiting_.clear();
    waiting_names_.clear();
    values_.clear();
    perform();
}

} // namespace gstage::adios
