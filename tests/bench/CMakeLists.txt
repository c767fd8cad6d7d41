# The peers are slow to compile, and are built only for `./dev bench`.
add_custom_target(bench_peers)

add_subdirectory(stream)

add_executable(bench_encoder encoder.c)
target_link_libraries(bench_encoder PRIVATE test_support)

add_executable(bench_decoder decoder.c)
target_link_libraries(bench_decoder PRIVATE reader_decode)

add_executable(bench_ratios ratios.c)
target_link_libraries(bench_ratios PRIVATE test_support)

add_executable(bench_index index.c)
target_link_libraries(bench_index PRIVATE test_support gstage::writer gstage::reader)

add_executable(bench_workers workers.c)
target_link_libraries(bench_workers PRIVATE test_support gstage::writer gstage::reader)

if(GSTAGE_HAS_CUDA)
  add_executable(bench_gpu_peers EXCLUDE_FROM_ALL gpu_peers.cu)
  target_link_libraries(bench_gpu_peers PRIVATE test_support)
  add_dependencies(bench_peers bench_gpu_peers)
  find_package(nvcomp 6 QUIET)
  if(nvcomp_FOUND)
    target_compile_definitions(bench_gpu_peers PRIVATE WITH_NVCOMP)
    target_link_libraries(bench_gpu_peers PRIVATE nvcomp::nvcomp)
  endif()
endif()
