gstage_add_library(writer
  writer/arena.c writer/attribute.c writer/batch.c writer/connect.c writer/connection.c
  writer/daemon.c writer/daemon_hold.c writer/mapping.c writer/order.c writer/put.c
  writer/reconnect.c writer/sender.c writer/slab.c writer/span.c writer/span_hold.c
  writer/step_state.c writer/steps.c writer/variables.c writer/window.c writer/writer.c)

gstage_add_library(reader
  reader/lookup.c reader/read.c reader/reader.c reader/steps.c reader/streams.c
  reader/agreement/daemon_link.c reader/agreement/group.c reader/agreement/session.c
  reader/agreement/step_agreement.c reader/agreement/step_index.c reader/agreement/wait.c
  reader/index/catalog.c reader/index/missing.c reader/index/persistent.c reader/index/plan.c
  reader/index/variable.c
  reader/transport/direct.c reader/transport/inline.c reader/transport/transports.c
  reader/transport/zeromq.c reader/transport/zeromq_socket.c
  reader/decode/decoder.c reader/decode/place.c
  reader/shared/slab.c reader/shared/tile_fetch.c reader/shared/tuning.c)
target_link_libraries(gstage_reader PRIVATE PkgConfig::ZMQ)

if(GSTAGE_HAS_MPI)
  gstage_add_library(mpi mpi/mpi.c)
  target_link_libraries(gstage_mpi
    PUBLIC gstage_writer gstage_reader $<BUILD_INTERFACE:MPI::MPI_C>)
endif()

if(GSTAGE_SANITIZE) # A library must not abort its host, so only test builds check its assertions.
  target_compile_options(gstage_writer PRIVATE -UNDEBUG)
  target_compile_options(gstage_reader PRIVATE -UNDEBUG)
endif()

add_executable(gstage cli/cli.c cli/main.c cli/run.c cli/start.c cli/streams.c cli/table.c
  cli/watch.c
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
