// HPX tasks each compute rows of an array, and put them into one step of the stream "tasks".
#include <gstage/writer.h>
#include <hpx/future.hpp>
#include <hpx/init.hpp>
#include <numeric>
#include <stdexcept>
#include <vector>

namespace {

constexpr uint64_t TASKS = 32, COLUMNS = 50000;

void check(gstage_status status, const gstage_error &error) {
    if (status != GSTAGE_OK)
        throw std::runtime_error(error.text);
}

void compute_row(gstage_writer *writer, uint64_t row) {
    std::vector<int64_t> values(COLUMNS);
    std::iota(values.begin(), values.end(), row * COLUMNS);
    const uint64_t shape[] = {TASKS, COLUMNS};
    const uint64_t start[] = {row, 0};
    const gstage_array array = {values.data(), GSTAGE_INT64,       2,      {1, COLUMNS},
                                nullptr,       GSTAGE_MEMORY_HOST, nullptr};
    const gstage_placement block = {shape, start, false, false};
    gstage_error error;
    check(gstage_put(writer, "rows", &array, &block, &error), error);
}

int run(int, char **) {
    gstage_writer *writer = nullptr;
    gstage_error error;
    check(gstage_writer_open("tasks", nullptr, &writer, &error), error);
    check(gstage_begin_step(writer, &error), error);
    std::vector<hpx::future<void>> tasks;
    for (uint64_t row = 0; row < TASKS; row++)
        tasks.push_back(hpx::async(compute_row, writer, row));
    for (hpx::future<void> &task : tasks)
        task.get();
    check(gstage_end_step(writer, &error), error);
    check(gstage_writer_close(writer, &error), error);
    return hpx::local::finalize();
}

} // namespace

int main(int argc, char **argv) {
    return hpx::local::init(run, argc, argv);
}
