# Every program has the same method, and a staging of its own.
add_library(bench_stream OBJECT
  board.c main.c processor_cpu.c reading.c settings.c workload.c writing.c)
target_link_libraries(bench_stream PUBLIC test_support)
if(GSTAGE_HAS_CUDA)
  add_library(bench_stream_gpu STATIC processor_gpu.cu)
  target_link_libraries(bench_stream_gpu PUBLIC CUDA::cudart_static PRIVATE gstage_common)
  target_compile_definitions(bench_stream_gpu INTERFACE WITH_CUDA)
  target_link_libraries(bench_stream PUBLIC bench_stream_gpu)
endif()

add_executable(bench_stream_gstage staging_gstage.c)
target_link_libraries(bench_stream_gstage PRIVATE bench_stream gstage::writer gstage::reader)

if(GSTAGE_HAS_MPI)
  add_executable(bench_stream_mpi staging_gstage.c)
  target_compile_definitions(bench_stream_mpi PRIVATE WITH_MPI)
  target_link_libraries(bench_stream_mpi PRIVATE bench_stream gstage::mpi)
endif()

if(GSTAGE_HAS_FORTRAN)
  add_executable(bench_stream_fortran staging_fortran.f90)
  target_link_libraries(bench_stream_fortran PRIVATE bench_stream gstage::fortran)
  set_target_properties(bench_stream_fortran PROPERTIES LINKER_LANGUAGE C) # main is in C
endif()

if(GSTAGE_HAS_PYTHON)
  add_library(bench_stream_python MODULE staging_python.c)
  target_link_libraries(bench_stream_python PRIVATE bench_stream)
endif()

find_package(ADIOS2 2.10 QUIET COMPONENTS CXX)
if(ADIOS2_FOUND)
  add_executable(bench_stream_adios2 EXCLUDE_FROM_ALL staging_adios2.cpp)
  target_link_libraries(bench_stream_adios2
    PRIVATE bench_stream $<IF:$<TARGET_EXISTS:adios2::cxx>,adios2::cxx,adios2::cxx11>)
  add_dependencies(bench_peers bench_stream_adios2)
endif()

# The same program, with the ADIOS2 that the engine was built for.
if(GSTAGE_HAS_ADIOS2)
  add_executable(bench_stream_engine staging_adios2.cpp)
  target_include_directories(bench_stream_engine SYSTEM PRIVATE ${GSTAGE_ADIOS2_INCLUDE})
  target_link_libraries(bench_stream_engine
    PRIVATE bench_stream ${GSTAGE_ADIOS2_LIBDIR}/libadios2_cxx.so.2.12)
  # PyPI's build keeps the libraries that it needs where only the loader finds them.
  target_link_options(bench_stream_engine PRIVATE LINKER:--allow-shlib-undefined)
endif()
