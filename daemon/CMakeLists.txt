# The parts that do no I/O of their own are a library, for the tests.
file(GLOB sources CONFIGURE_DEPENDS base.c config/*.c ledger/*.c ledger/groups/*.c store/*.c)
add_library(gstage_daemon_core STATIC ${sources})
target_compile_options(gstage_daemon_core PUBLIC -UNDEBUG) # its assertions hold in every build
target_link_libraries(gstage_daemon_core PUBLIC gstage_common PkgConfig::YAML)

# Ingest leaves the encoder to whoever links it, so that a test can bring its own.
file(GLOB sources CONFIGURE_DEPENDS ingest/*.c)
add_library(gstage_ingest STATIC ${sources})
target_link_libraries(gstage_ingest PUBLIC gstage_daemon_core PkgConfig::UV)

# The disk needs no socket, so a test can drive it together with the ledger.
file(GLOB sources CONFIGURE_DEPENDS disk/*.c mailbox.c)
add_library(gstage_disk STATIC ${sources})
target_link_libraries(gstage_disk PUBLIC gstage_daemon_core PkgConfig::UV)

file(GLOB sources CONFIGURE_DEPENDS *.c egress/*.c encode/*.c)
list(REMOVE_ITEM sources ${CMAKE_CURRENT_SOURCE_DIR}/base.c ${CMAKE_CURRENT_SOURCE_DIR}/mailbox.c)
add_executable(gstaged ${sources})
target_link_libraries(gstaged
  PRIVATE gstage_disk gstage_ingest PkgConfig::SODIUM PkgConfig::UV PkgConfig::ZMQ)
add_dependencies(gstaged gstage_backend_host)
install(TARGETS gstaged)
