file(GLOB sources CONFIGURE_DEPENDS writer/*.c)
gstage_add_library(writer ${sources})

file(GLOB_RECURSE sources CONFIGURE_DEPENDS reader/*.c)
gstage_add_library(reader ${sources})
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

file(GLOB sources CONFIGURE_DEPENDS cli/*.c)
add_executable(gstage ${sources} writer/connect.c writer/daemon_hold.c)
target_link_libraries(gstage PRIVATE gstage_writer gstage_reader gstage_common)
add_dependencies(gstage gstaged)
install(TARGETS gstage)

if(GSTAGE_HAS_FORTRAN)
  add_subdirectory(fortran)
endif()
if(GSTAGE_HAS_PYTHON)
  add_subdirectory(python)
endif()
