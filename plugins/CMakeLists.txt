gstage_add_plugin(backend_host host/backend.cpp)
target_compile_options(gstage_backend_host PRIVATE -fno-math-errno)

if(GSTAGE_HAS_CUDA)
  gstage_add_plugin(backend_cuda cuda/backend.cpp cuda/encoder.cu cuda/sharing.cpp)
  gstage_add_plugin(client_cuda cuda/client.cpp cuda/gather.cu)
  foreach(plugin gstage_backend_cuda gstage_client_cuda)
    target_link_libraries(${plugin} PRIVATE CUDA::cuda_driver CUDA::cudart_static)
    target_compile_options(${plugin} PRIVATE $<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-lineinfo>)
    # The toolkit's stub of the driver must never be found at run time.
    set_target_properties(${plugin} PROPERTIES
      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "" INSTALL_RPATH_USE_LINK_PATH OFF)
  endforeach()
endif()

if(GSTAGE_HAS_KOKKOS)
  gstage_add_plugin(backend_kokkos kokkos/backend.cpp)
  gstage_use_kokkos(gstage_backend_kokkos kokkos/backend.cpp)
  if(CUDA IN_LIST Kokkos_DEVICES)
    find_package(CUDAToolkit REQUIRED)
    target_sources(gstage_backend_kokkos PRIVATE cuda/sharing.cpp)
    target_link_libraries(gstage_backend_kokkos PRIVATE CUDA::cuda_driver)
  endif()
endif()

if(GSTAGE_HAS_UCX)
  gstage_add_plugin(transport_ucx ucx/transport.c)
  target_link_libraries(gstage_transport_ucx PRIVATE PkgConfig::UCX)
endif()
