// Stages a distributed Tpetra vector as the stream "solver": each rank's part is one block.
#include <Tpetra_Core.hpp>
#include <Tpetra_Vector.hpp>
#include <cstdio>
#include <gstage/kokkos.hpp>

int main(int argc, char **argv) {
    const Tpetra::ScopeGuard tpetra(&argc, &argv);
    const auto comm = Tpetra::getDefaultComm();
    const auto map = Teuchos::rcp(new Tpetra::Map<>(100000, 0, comm));
    Tpetra::Vector<double> x(map);
    for (auto row = map->getMinGlobalIndex(); row <= map->getMaxGlobalIndex(); row++)
        x.replaceGlobalValue(row, static_cast<double>(row));

    gstage_writer_options options = {};
    options.rank = comm->getRank();
    options.size = comm->getSize();
    const uint64_t shape = map->getGlobalNumElements();
    const uint64_t start = map->getMinGlobalIndex();
    const gstage_placement block = {&shape, &start, false, false};
    gstage_writer *writer = nullptr;
    gstage_error error;
    bool failed = gstage_writer_open("solver", &options, &writer, &error);
    for (int step = 0; step < 3 && !failed; step++) {
        x.scale(2);
        const auto own =
            Kokkos::subview(x.getLocalViewDevice(Tpetra::Access::ReadOnly), Kokkos::ALL, 0);
        failed = gstage_begin_step(writer, &error) ||
                 gstage::put(writer, "x", own, &error, Kokkos::DefaultExecutionSpace(), &block) ||
                 gstage_end_step(writer, &error);
    }
    if (gstage_writer_close(writer, failed ? nullptr : &error) || failed)
        return fprintf(stderr, "vector: %s\n", error.text), 1;
}
