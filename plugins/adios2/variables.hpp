// The variables of a reader's open step, as ADIOS2 shows them.
#ifndef PLUGINS_ADIOS2_VARIABLES_HPP
#define PLUGINS_ADIOS2_VARIABLES_HPP

#include "plugins/adios2/arrays.hpp"

#include <gstage/reader.h>

namespace gstage::adios {

class StepVariable {
  public:
    StepVariable(gstage_reader *reader, const gstage_variable &variable, bool is_column_major);

    // Defines it in the engine's IO, with all of it selected; or of a local array, its first block.
    // As in BP5, this throws if the program has defined that name itself.
    void define(core::Engine &engine);

    // The caller deletes the list, which points into this object.
    adios2::MinVarInfo *list_blocks(size_t step);

    gstage_region block(size_t index) const;
    std::string read_text(size_t block) const;

    const gstage_variable info;
    const adios2::DataType type;
    const adios2::ShapeID kind; // a joined array and a list of strings are global arrays
    const Axes axes;
    const Dims shape;

  private:
    struct Listed {
        Dims start, count;
        std::string text;
        alignas(16) char value[16]; // a single value, or the address of its text
    };
    void describe_block(size_t index);

    gstage_reader *reader_;
    std::vector<Listed> listed_;
    std::vector<adios2::MinBlockInfo> blocks_;
};

} // namespace gstage::adios

#endif
