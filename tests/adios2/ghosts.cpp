// An ADIOS2 program that knows nothing of gstage: ghosts write|read|columns FILE [CONFIG]
//
// Each rank has a slab of a grid inside a layer of ghost cells. `read` and `columns` print what
// they get, the latter in column-major order.
#include <adios2.h>
#include <complex>
#include <iostream>
#include <numeric>
#include <sstream>

namespace {

using adios2::Dims;

constexpr size_t ROWS = 4, COLUMNS = 5, STEPS = 3;
size_t rank = 0, ranks = 1;
bool is_column_major = false;

template <class T>
std::vector<T> counting(size_t count, size_t step) {
    std::vector<T> values(count);
    std::iota(values.begin(), values.end(), static_cast<T>(1000 * step + 100 * rank));
    return values;
}

void write(adios2::IO io, const std::string &file) {
    const Dims shape = {ranks * ROWS, COLUMNS}, start = {rank * ROWS, 0}, count = {ROWS, COLUMNS};
    auto inside = io.DefineVariable<double>("inside", shape, start, count);
    inside.SetMemorySelection({{1, 1}, {ROWS + 2, COLUMNS + 2}});
    // These blocks have their ghost rows, so they overlap, and differ where they do.
    auto overlapping = io.DefineVariable<double>("overlapping", {ranks * ROWS + 2, COLUMNS + 2},
                                                 start, {ROWS + 2, COLUMNS + 2});
    auto spans = io.DefineVariable<float>("spans", shape, start, count);
    auto large = io.DefineVariable<int32_t>("large", {ranks << 20}, {rank << 20}, {1 << 20});
    auto local = io.DefineVariable<int16_t>("local", {}, {}, {1, 1});
    auto joined = io.DefineVariable<uint32_t>("joined", {2, adios2::JoinedDim}, {}, {2, rank + 2});
    auto letters = io.DefineVariable<char>("letters", {ranks * 2}, {rank * 2}, {2});
    auto phase = io.DefineVariable<std::complex<double>>("phase");
    auto time = io.DefineVariable<double>("time");
    auto own = io.DefineVariable<int64_t>("own", {adios2::LocalValueDim});
    auto host = io.DefineVariable<std::string>("host", {adios2::LocalValueDim});
    auto title = io.DefineVariable<std::string>("title");
    io.DefineAttribute<std::string>("units", "K", "inside");
    io.DefineAttribute<long double>("third", 1.0L / 3);
    io.DefineAttribute<char>("order", "zyx", 3);

    adios2::Engine engine = io.Open(file, adios2::Mode::Write);
    for (size_t step = 0; step < STEPS; step++) {
        engine.BeginStep();
        const auto grid = counting<double>((ROWS + 2) * (COLUMNS + 2), step);
        engine.Put(inside, grid.data());
        engine.Put(overlapping, grid.data());

        spans.SetSelection({start, {1, COLUMNS}});
        auto first = engine.Put(spans, true, 0.5F);
        spans.SetSelection({{start[0] + 1, 0}, {ROWS - 1, COLUMNS}});
        auto rest = engine.Put(spans);
        first[2] = step;
        std::iota(rest.begin(), rest.end(), rank);

        auto many = counting<int32_t>(1 << 20, step);
        engine.Put(large, many.data());
        engine.PerformDataWrite();
        many.assign(many.size(), -1);

        // Deferred puts of memory that is gone at once, which BP5 forgives.
        for (size_t block = 1; block <= 3; block++) {
            local.SetSelection({{}, {block, 4 - block + rank}});
            engine.Put(local, counting<int16_t>(local.SelectionSize(), step + block).data());
        }
        engine.Put(joined, counting<uint32_t>(joined.SelectionSize(), step).data());
        for (double value : {-1.0, step + 0.25 * rank})
            engine.Put(time, &value);
        engine.Put(letters, "abcdefgh" + step + rank);
        engine.Put(phase, {1.0, 1.0 * step});
        engine.Put(own, static_cast<int64_t>(step + 10 * rank));
        engine.Put(host, "node" + std::to_string(rank));
        engine.Put(title, std::string(step, 'x'));
        io.DefineAttribute<uint64_t>("step", step, "", "/", true);
        engine.EndStep();
        io.FlushAll();
    }
    engine.Close();
}

template <class T>
void print(std::ostream &out, const std::string &name, const std::vector<T> &values) {
    out << name << ":";
    for (const T &value : values)
        out << " " << value;
    out << "\n";
}

template <class T>
void read_blocks(adios2::IO io, adios2::Engine engine, const std::string &name, std::ostream &out) {
    adios2::Variable<T> variable = io.InquireVariable<T>(name);
    std::vector<T> values;
    print(out, name, variable.Shape());
    if (variable.ShapeID() != adios2::ShapeID::LocalArray) {
        variable.SetSelection({Dims(variable.Shape().size()), variable.Shape()});
        engine.Get(variable, values, adios2::Mode::Sync);
        print(out, "all", values);
    }
    for (const auto &block : engine.BlocksInfo(variable, engine.CurrentStep())) {
        variable.SetBlockSelection(block.BlockID);
        engine.Get(variable, values, adios2::Mode::Sync);
        print(out, "from rank " + std::to_string(block.WriterID), block.Count);
        print(out, "block", values);
    }
}

void read_step(adios2::IO io, adios2::Engine engine, std::ostream &out) {
    read_blocks<double>(io, engine, "overlapping", out);
    read_blocks<float>(io, engine, "spans", out);
    read_blocks<int16_t>(io, engine, "local", out);
    if (!is_column_major) // BP5 then gives no shape for a joined array
        read_blocks<uint32_t>(io, engine, "joined", out);
    read_blocks<char>(io, engine, "letters", out);
    read_blocks<int64_t>(io, engine, "own", out);

    auto inside = io.InquireVariable<double>("inside");
    std::vector<double> padded(4 * 6, -1), corner(4);
    inside.SetSelection({{1, rank}, {2, 3}});
    inside.SetMemorySelection({{1, 2}, {4, 6}});
    engine.Get(inside, padded.data());
    engine.Get(inside, corner.data(), adios2::Selection::BoundingBox({2, 1}, {2, 2}));
    auto large = io.InquireVariable<int32_t>("large");
    std::vector<int32_t> many;
    engine.Get(large, many);
    std::vector<std::string> hosts;
    engine.Get("host", hosts);
    double time = 0;
    std::string title;
    std::complex<double> phase;
    engine.Get("time", time);
    engine.Get("title", title);
    engine.Get("phase", phase);
    out << engine.BetweenStepPairs() << " " << large.Min() << " " << large.Max() << "\n";
    engine.EndStep();
    print(out, "padded", padded);
    print(out, "corner", corner);
    print(out, "hosts", hosts);
    print(out, "order", io.InquireAttribute<char>("order").Data());
    out << time << " " << title << " " << phase << " "
        << std::accumulate(many.begin(), many.end(), int64_t{0}) << " "
        << io.InquireAttribute<std::string>("units", "inside").Data().at(0) << " "
        << io.InquireAttribute<uint64_t>("step").Data().at(0) << " "
        << (io.InquireAttribute<long double>("third").Data().at(0) == 1.0L / 3) << "\n";
}

void read(adios2::IO io, const std::string &file) {
    std::ostringstream out;
    io.SetParameter("Threads", "1"); // with more, BP5 leaves an overlap's winner to chance
    adios2::Engine engine = io.Open(file, adios2::Mode::Read);
    while (engine.BeginStep() == adios2::StepStatus::OK)
        read_step(io, engine, out);
    engine.Close();
    if (rank == ranks - 1)
        std::cout << out.str();
}

} // namespace

int main(int argc, char **argv) {
    const std::string task = argv[1], config = argc > 3 ? argv[3] : "";
#if ADIOS2_USE_MPI
    int own, all;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &own);
    MPI_Comm_size(MPI_COMM_WORLD, &all);
    // The ranks of the output are not those of the job.
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -own, &reversed);
    rank = all - 1 - own;
    ranks = all;
    adios2::ADIOS library(config, reversed);
#else
    adios2::ADIOS library(config);
#endif
    is_column_major = task == "columns";
    const auto order =
        is_column_major ? adios2::ArrayOrdering::ColumnMajor : adios2::ArrayOrdering::RowMajor;
    (task == "write" ? write : read)(library.DeclareIO("output", order), argv[2]);
#if ADIOS2_USE_MPI
    MPI_Finalize();
#endif
}
