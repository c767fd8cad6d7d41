if(GSTAGE_HAS_CUDA)
  add_library(example_grid_cuda STATIC grid_cuda.cu)
  target_compile_definitions(example_grid_cuda INTERFACE WITH_CUDA)
  target_link_libraries(example_grid_cuda PUBLIC CUDA::cudart_static)
endif()

function(add_examples suffix)
  add_executable(gstage-simulation${suffix} simulation.c)
  add_executable(gstage-analysis${suffix} analysis.c)
  target_link_libraries(gstage-simulation${suffix}
    PRIVATE gstage::writer $<TARGET_NAME_IF_EXISTS:example_grid_cuda> ${ARGN})
  target_link_libraries(gstage-analysis${suffix} PRIVATE gstage::reader ${ARGN})
endfunction()

add_examples("")
if(GSTAGE_HAS_MPI)
  add_examples(-mpi gstage::mpi)
  target_compile_definitions(gstage-simulation-mpi PRIVATE WITH_MPI)
  target_compile_definitions(gstage-analysis-mpi PRIVATE WITH_MPI)
  add_executable(gstage-steered steered.c)
  target_link_libraries(gstage-steered PRIVATE gstage::mpi)
endif()

# tpetra/ and hpx/ are projects of their own, for an installed gstage.
if(GSTAGE_HAS_KOKKOS)
  add_executable(gstage-heat kokkos/heat.cpp)
  target_link_libraries(gstage-heat PRIVATE gstage::writer gstage::reader)
  gstage_use_kokkos(gstage-heat kokkos/heat.cpp)
endif()
