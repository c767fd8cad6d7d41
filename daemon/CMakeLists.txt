# The parts that do no I/O of their own are a library, for the tests.
add_library(gstage_daemon_core STATIC
  base.c config/keys.c config/load.c config/rules.c config/spelling.c config/units.c
  ledger/choice.c ledger/claims.c ledger/discard.c ledger/jobs.c ledger/ledger.c ledger/readers.c
  ledger/room.c ledger/survey.c ledger/writers.c
  store/heap.c store/part.c store/run.c store/versions.c)
target_compile_options(gstage_daemon_core PUBLIC -UNDEBUG) # its assertions hold in every build
target_link_libraries(gstage_daemon_core PUBLIC gstage_common PkgConfig::YAML)

add_executable(gstaged
  cgroup.c lock.c fabric.c permits.c
  control.c doctor.c holders.c loop.c machine.c mailbox.c main.c outline.c report.c
  egress/fetch.c egress/requests.c egress/server.c egress/session.c
  encode/encoder.c encode/jobs.c
  encode/rescue.c encode/trial.c
  ingest/arena.c ingest/bounds.c ingest/detour.c ingest/dispatch.c ingest/fill.c
  ingest/queue.c ingest/receiver.c ingest/room.c ingest/writer.c)
target_link_libraries(gstaged
  PRIVATE gstage_daemon_core PkgConfig::SODIUM PkgConfig::UV PkgConfig::ZMQ)
add_dependencies(gstaged gstage_backend_host)
install(TARGETS gstaged)
