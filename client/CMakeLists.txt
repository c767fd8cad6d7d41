gstage_add_library(writer
  writer/arena.c writer/attribute.c writer/batch.c writer/connect.c writer/connection.c
  writer/daemon.c writer/daemon_hold.c writer/mapping.c writer/order.c writer/put.c
  writer/reconnect.c writer/sender.c writer/slab.c writer/span.c writer/span_hold.c
  writer/step_state.c writer/steps.c writer/variables.c writer/window.c writer/writer.c)
if(GSTAGE_SANITIZE) # A library must not abort its host, so only test builds check its assertions.
  target_compile_options(gstage_writer PRIVATE -UNDEBUG)
endif()

gstage_add_library(reader
  reader/agreement.c reader/persistent.c reader/streams.c
  reader/catalog.c reader/connect.c reader/decoding.c reader/fetch.c reader/group.c
  reader/lookup.c reader/place.c reader/plan.c reader/reader.c reader/source.c reader/steps.c
  reader/missing.c reader/variable.c reader/verdict.c)
target_link_libraries(gstage_reader PRIVATE PkgConfig::ZMQ)

if(GSTAGE_HAS_MPI)
  gstage_add_library(mpi mpi/mpi.c)
  target_link_libraries(gstage_mpi
    PUBLIC gstage_writer gstage_reader $<BUILD_INTERFACE:MPI::MPI_C>)
endif()

add_executable(gstage cli/main.c cli/run.c cli/start.c cli/streams.c cli/table.c cli/watch.c
  writer/connect.c writer/daemon_hold.c)
target_link_libraries(gstage PRIVATE gstage_writer gstage_reader gstage_common)
add_dependencies(gstage gstaged)
install(TARGETS gstage)

if(GSTAGE_HAS_FORTRAN)
  add_subdirectory(fortran)
endif()
if(GSTAGE_HAS_PYTHON)
  add_subdirectory(python)
endif()
