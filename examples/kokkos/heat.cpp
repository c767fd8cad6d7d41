// Heat spreading over a plate, in Kokkos. It writes the stream "heat", and then reads the last step
// back into a View of the other layout.
#include <cstdio>
#include <gstage/kokkos.hpp>

namespace {

constexpr int ROWS = 600, COLUMNS = 400, OUTPUTS = 3;
using Plate = Kokkos::View<double **, Kokkos::LayoutLeft>; // with a ghost cell on every side

struct Diffuse {
    Plate from, to;

    KOKKOS_INLINE_FUNCTION void operator()(int cell) const {
        const int i = cell % ROWS + 1;
        const int j = cell / ROWS + 1;
        const double source = i == 101 && j == 301 ? 1 : 0;
        to(i, j) = (from(i - 1, j) + from(i + 1, j) + from(i, j - 1) + from(i, j + 1)) / 4 + source;
    }
};

auto interior(const Plate &plate) {
    return Kokkos::subview(plate, std::make_pair(1, ROWS + 1), std::make_pair(1, COLUMNS + 1));
}

bool simulate(Plate &plate, gstage_error *error) {
    Plate next("next", ROWS + 2, COLUMNS + 2);
    gstage_writer *writer = nullptr;
    bool failed = gstage_writer_open("heat", nullptr, &writer, error);
    for (int output = 0; output < OUTPUTS && !failed; output++) {
        for (int i = 0; i < 10; i++) {
            Kokkos::parallel_for(ROWS * COLUMNS, Diffuse{plate, next});
            std::swap(plate, next);
        }
        failed = gstage_begin_step(writer, error) ||
                 gstage::put(writer, "T", interior(plate), error) || gstage_end_step(writer, error);
    }
    return !gstage_writer_close(writer, failed ? nullptr : error) && !failed;
} // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): Views count their references

bool read_back(const Plate &plate, gstage_error *error) {
    const Kokkos::View<double **, Kokkos::LayoutRight> copy("copy", ROWS, COLUMNS);
    gstage_reader *reader = nullptr;
    const bool failed = gstage_reader_open("heat", nullptr, &reader, error) ||
                        gstage_seek_step(reader, OUTPUTS - 1, nullptr, error) ||
                        gstage::get(reader, "T", copy, error);
    gstage_reader_close(reader);
    const auto got = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), copy);
    const auto own = Kokkos::create_mirror_view_and_copy(Kokkos::HostSpace(), plate);
    int differences = 0;
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLUMNS; j++)
            differences += got(i, j) != own(i + 1, j + 1);
    printf("%d cells differ\n", differences);
    return !failed;
}

} // namespace

int main(int argc, char **argv) {
    const Kokkos::ScopeGuard kokkos(argc, argv);
    Plate plate("plate", ROWS + 2, COLUMNS + 2);
    gstage_error error;
    if (simulate(plate, &error) && read_back(plate, &error))
        return 0;
    fprintf(stderr, "heat: %s\n", error.text);
    return 1;
}
