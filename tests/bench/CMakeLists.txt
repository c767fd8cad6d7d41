add_executable(bench_encoder encoder.c)
target_link_libraries(bench_encoder PRIVATE test_support)

add_executable(bench_index index.c)
target_link_libraries(bench_index PRIVATE test_support gstage::writer gstage::reader)

add_library(bench_stream OBJECT stream.c workload.c)
target_link_libraries(bench_stream PUBLIC test_support)
if(GSTAGE_HAS_CUDA)
  add_library(bench_stream_gpu STATIC stream_gpu.cu)
  target_link_libraries(bench_stream_gpu PUBLIC CUDA::cudart_static PRIVATE gstage_common)
  target_compile_definitions(bench_stream_gpu INTERFACE WITH_CUDA)
  target_link_libraries(bench_stream PUBLIC bench_stream_gpu)
endif()

add_executable(bench_stream_gstage stream_gstage.c)
target_link_libraries(bench_stream_gstage PRIVATE bench_stream gstage::writer gstage::reader)

if(GSTAGE_HAS_FORTRAN)
  add_executable(bench_stream_fortran stream_fortran.f90)
  target_link_libraries(bench_stream_fortran PRIVATE bench_stream gstage::fortran)
  set_target_properties(bench_stream_fortran PROPERTIES LINKER_LANGUAGE C) # main is in C
endif()

# The peers are slow to compile, and are built only for `./dev bench`.
add_custom_target(bench_peers)
find_package(ADIOS2 2.10 QUIET COMPONENTS CXX)
if(ADIOS2_FOUND)
  add_executable(bench_stream_adios2 EXCLUDE_FROM_ALL stream_adios2.cpp)
  target_link_libraries(bench_stream_adios2
    PRIVATE bench_stream $<IF:$<TARGET_EXISTS:adios2::cxx>,adios2::cxx,adios2::cxx11>)
  add_dependencies(bench_peers bench_stream_adios2)
endif()
if(GSTAGE_HAS_CUDA)
  add_executable(bench_gpu_peers EXCLUDE_FROM_ALL gpu_peers.cu)
  target_link_libraries(bench_gpu_peers PRIVATE test_support)
  add_dependencies(bench_peers bench_gpu_peers)
  find_package(nvcomp 5 QUIET)
  if(nvcomp_FOUND)
    target_compile_definitions(bench_gpu_peers PRIVATE WITH_NVCOMP)
    target_link_libraries(bench_gpu_peers PRIVATE nvcomp::nvcomp)
  endif()
endif()
