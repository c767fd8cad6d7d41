// A writer's puts, from ADIOS2's Put until gstage has them.
//
// ADIOS2 may take a deferred put's values at the Put, or as late as PerformPuts. Programs have come
// to depend on when BP5 does, and reuse small buffers at once. So a put waits only where BP5's
// would, or where it gains by sharing a launch on the GPU.
#ifndef PLUGINS_ADIOS2_PUTS_HPP
#define PLUGINS_ADIOS2_PUTS_HPP

#include "plugins/adios2/arrays.hpp"
#include "plugins/adios2/settings.hpp"

#include <gstage/writer.h>
#include <unordered_map>
#include <unordered_set>

namespace gstage::adios {

struct Block {
    std::string name;
    Axes::Memory memory;
    Extents shape, start;
    adios2::ShapeID kind;
    int gpu;           // or -1
    std::string value; // the bytes of a single value

    gstage_placement placement() const;
};

class PutQueue {
  public:
    PutQueue(gstage_writer *writer, const Settings &settings);

    void add_array(const Block &block, bool is_sync);

    // A value goes out as the step ends, since a later one replaces it.
    void add_value(const Block &block);

    void *reserve(const Block &block);

    // Afterwards the program may reuse all that it has put.
    void perform();

    void end_step();

    // Forgets the puts that are waiting.
    void clear();

  private:
    bool gpu_put_may_wait(const Block &block, bool is_sync);
    void send();
    void await_copies();

    gstage_writer *writer_;
    bool waits_for_gpu_, has_timeout_;
    std::vector<Block> waiting_;
    std::unordered_set<std::string> waiting_names_;
    std::map<std::string, Block> values_;
    std::vector<gstage_put_request> requests_;
    std::map<int, const void *> copying_; // an address on each GPU that may not have finished

    // BP5 copies a GPU array at its Put, so a program may pass several through one buffer. Here a
    // variable waits only after a step in which it was put, and none does once a buffer is reused.
    struct Buffer {
        uintptr_t end;
        std::string name;
        size_t batch; // in which it was put, or is waiting to be
    };
    bool defers_gpu_puts_;
    std::map<uintptr_t, Buffer> buffers_; // of the deferred puts since `perform`, by their start
    std::unordered_map<std::string, size_t> first_steps_;
    size_t steps_ = 0, batches_ = 0;
};

} // namespace gstage::adios

#endif
