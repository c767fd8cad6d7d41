// A reader's gets, from ADIOS2's Get until the values are in place.
#ifndef PLUGINS_ADIOS2_GETS_HPP
#define PLUGINS_ADIOS2_GETS_HPP

#include "plugins/adios2/variables.hpp"

namespace gstage::adios {

class GetQueue {
  public:
    // Strings and single values are read at once, as by BP5: ADIOS2's own bindings rely on that.
    void add(gstage_reader *reader, const StepVariable &variable, const core::Selection &selection,
             void *data);

    // Makes the reads that are waiting, in one round trip.
    void perform(gstage_reader *reader);

  private:
    struct Get {
        const StepVariable *variable;
        gstage_selection selection;
        Axes::Memory memory;
    };
    static gstage_request request_for(const Get &get);
    static void read_around_holes(gstage_reader *reader, const Get &get);

    std::vector<Get> waiting_;
};

} // namespace gstage::adios

#endif
