# The parts that do no I/O of their own are a library, for the tests.
add_library(gstage_daemon_core STATIC
  base.c config/keys.c config/load.c config/rules.c config/spelling.c config/units.c
  ledger/choice.c ledger/claims.c ledger/discard.c ledger/jobs.c ledger/ledger.c ledger/readers.c
  ledger/eviction.c ledger/listing.c ledger/writers.c
  store/heap.c store/part.c store/run.c store/versions.c)
target_compile_options(gstage_daemon_core PUBLIC -UNDEBUG) # its assertions hold in every build
target_link_libraries(gstage_daemon_core PUBLIC gstage_common PkgConfig::YAML)

# Ingest leaves the encoder to whoever links it, so that a test can bring its own.
add_library(gstage_ingest STATIC
  ingest/admission.c ingest/arena.c ingest/bounds.c ingest/declarations.c ingest/dispatch.c
  ingest/host_encode.c ingest/ingest.c ingest/queue.c ingest/range_scan.c ingest/receiver.c
  ingest/record.c ingest/slab.c ingest/slab_job.c ingest/tile_job.c ingest/writer.c)
target_link_libraries(gstage_ingest PUBLIC gstage_daemon_core PkgConfig::UV)

add_executable(gstaged
  cgroup.c control.c daemon.c doctor.c fabric.c holders.c lock.c loop.c machine.c mailbox.c main.c
  permits.c report.c report_writer.c
  egress/egress.c egress/fetch.c egress/port.c egress/requests.c egress/sessions.c egress/tuning.c
  encode/backend.c encode/encoder.c encode/engine.c encode/host_fallback.c encode/trial.c)
target_link_libraries(gstaged
  PRIVATE gstage_ingest PkgConfig::SODIUM PkgConfig::UV PkgConfig::ZMQ)
add_dependencies(gstaged gstage_backend_host)
install(TARGETS gstaged)
