// An ADIOS2 program with arrays on a GPU: gpu_arrays write|host|gpu FILE [CONFIG]
//
// `host` and `gpu` read into that memory, and print what they get. A build of ADIOS2 for GPUs takes
// an array there to be column-major, so no two axes here have the same length.
#include <adios2.h>
#include <iostream>
#include <numeric>

namespace {

using adios2::Dims;
using adios2::MemorySpace;

constexpr size_t STEPS = 3, ROOM = 1000;

void must(cudaError_t result) {
    if (result != cudaSuccess)
        throw std::runtime_error(cudaGetErrorString(result));
}

float *allocate() {
    float *array;
    must(cudaMalloc(&array, ROOM * sizeof *array));
    return array;
}

__global__ void count_up(float *array, float first) {
    array[threadIdx.x] = first + threadIdx.x;
}

const float *counting(float *array, size_t first) {
    count_up<<<1, ROOM>>>(array, first);
    must(cudaDeviceSynchronize());
    return array;
}

void write(adios2::IO io, const std::string &file) {
    auto blocks = io.DefineVariable<float>("blocks", {6, 4, 5}, {0, 0, 0}, {3, 4, 5});
    auto declared = io.DefineVariable<float>("declared", {3, 7}, {0, 0}, {3, 7});
    auto rows = io.DefineVariable<float>("rows", {3, 7}, {0, 0}, {3, 7});
    auto inside = io.DefineVariable<float>("inside", {4, 5}, {0, 0}, {4, 5});
    auto local = io.DefineVariable<float>("local", {}, {}, {3, 8});
    auto from_host = io.DefineVariable<float>("from_host", {3, 6}, {0, 0}, {3, 6});
    declared.SetMemorySpace(MemorySpace::GPU);
    rows.SetArrayLayout(adios2::ArrayOrdering::RowMajor);
    inside.SetMemorySelection({{1, 2}, {6, 9}});
    float *arrays[6];
    for (float *&array : arrays)
        array = allocate();
    std::vector<float> on_host(ROOM);

    adios2::Engine engine = io.Open(file, adios2::Mode::Write);
    for (size_t step = 0; step < STEPS; step++) {
        engine.BeginStep();
        size_t puts = 0;
        const auto put = [&](adios2::Variable<float> variable) {
            engine.Put(variable, counting(arrays[puts], 10000 * step + ROOM * puts));
            puts++;
        };
        for (size_t start : {0, 3}) {
            blocks.SetSelection({{start, 0, 0}, {3, 4, 5}});
            put(blocks);
        }
        for (const auto &variable : {declared, rows, inside, local})
            put(variable);
        std::iota(on_host.begin(), on_host.end(), step);
        engine.Put(from_host, on_host.data());
        engine.EndStep();
        for (float *array : arrays)
            counting(array, 999999);
    }
    engine.Close();
}

template <class T>
void print(const std::string &label, const std::vector<T> &values) {
    std::cout << label << ":";
    for (const T &value : values)
        std::cout << " " << value;
    std::cout << "\n";
}

void read_variable(adios2::Engine engine, adios2::Variable<float> variable, MemorySpace space) {
    static float *const on_gpu = allocate();
    const auto get = [&](const std::string &label, size_t count) {
        std::vector<float> values(count, -1);
        must(cudaMemcpy(on_gpu, values.data(), count * sizeof(float), cudaMemcpyDefault));
        engine.Get(variable, space == MemorySpace::GPU ? on_gpu : values.data());
        engine.PerformGets();
        if (space == MemorySpace::GPU)
            must(cudaMemcpy(values.data(), on_gpu, count * sizeof(float), cudaMemcpyDefault));
        print(label, values);
    };
    const Dims shape = variable.Shape(space);
    print(variable.Name(), shape);
    print("range", std::vector{variable.Min(), variable.Max()});
    variable.SetMemorySpace(space);
    if (!shape.empty()) {
        variable.SetSelection({Dims(shape.size()), shape});
        get("all", variable.SelectionSize());
        Dims count = shape;
        count.front() -= 1;
        count.back() -= 2;
        Dims start(shape.size());
        start.back() = 1;
        variable.SetSelection({start, count});
        get("box", variable.SelectionSize());
    }
    for (const auto &block : engine.BlocksInfo(variable, engine.CurrentStep())) {
        print("count", block.Count);
        variable.SetBlockSelection(block.BlockID);
        get("block", variable.SelectionSize());
    }
}

void read(adios2::IO io, const std::string &file, MemorySpace space) {
    adios2::Engine engine = io.Open(file, adios2::Mode::Read);
    while (engine.BeginStep() == adios2::StepStatus::OK) {
        for (const char *name : {"blocks", "declared", "rows", "inside", "local", "from_host"})
            read_variable(engine, io.InquireVariable<float>(name), space);
        engine.EndStep();
    }
    engine.Close();
}

} // namespace

int main(int argc, char **argv) {
    const std::string task = argv[1];
    adios2::ADIOS library(argc > 3 ? argv[3] : "");
    const adios2::IO io = library.DeclareIO("output");
    if (task == "write")
        write(io, argv[2]);
    else
        read(io, argv[2], task == "gpu" ? MemorySpace::GPU : MemorySpace::Host);
}
