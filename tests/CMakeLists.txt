add_library(test_support STATIC support/samples.c support/rig.c)
target_link_libraries(test_support PUBLIC gstage_common)

function(gstage_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE test_support PkgConfig::CMOCKA)
endfunction()

function(gstage_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1200)
endfunction()

gstage_test_program(test_common unit/test_common.c)
gstage_test(common test_common)

gstage_test_program(test_decode unit/test_decode.c)
gstage_test(decode test_decode)

gstage_test_program(test_pitched unit/test_pitched.c)
gstage_test(pitched test_pitched)

gstage_test_program(test_recording unit/test_recording.c)
gstage_test(recording test_recording)

gstage_test_program(test_playback unit/test_playback.c)
target_link_libraries(test_playback PRIVATE gstage::reader)
gstage_test(playback test_playback)

# The parts of the reader that do no I/O, with their assertions on.
set(reader ${PROJECT_SOURCE_DIR}/client/reader)
add_library(reader_logic STATIC
  ${reader}/agreement/step_agreement.c ${reader}/index/catalog.c ${reader}/index/missing.c
  ${reader}/index/box_tree.c ${reader}/index/pieces.c
  ${reader}/index/persistent.c ${reader}/index/plan.c ${reader}/index/variable.c
  ${reader}/shared/slab.c ${reader}/shared/tile_fetch.c ${reader}/shared/tuning.c)
target_link_libraries(reader_logic PUBLIC gstage_common)
target_compile_options(reader_logic PRIVATE -UNDEBUG)
foreach(name catalog step_agreement)
  gstage_test_program(test_${name} unit/test_${name}.c)
  target_link_libraries(test_${name} PRIVATE reader_logic)
  gstage_test(${name} test_${name})
endforeach()

gstage_test_program(test_store unit/test_store.c)
target_link_libraries(test_store PRIVATE gstage_daemon_core)
gstage_test(store test_store)

gstage_test_program(test_ledger unit/test_ledger.c unit/rules.c)
target_link_libraries(test_ledger PRIVATE gstage_daemon_core)
gstage_test(ledger test_ledger 3000)

gstage_test_program(test_groups unit/test_groups.c)
target_link_libraries(test_groups PRIVATE gstage_daemon_core)
gstage_test(groups test_groups 2000)

gstage_test_program(test_disk unit/test_disk.c)
target_link_libraries(test_disk PRIVATE gstage_disk)
gstage_test(disk test_disk 20)

gstage_test_program(test_ingest unit/test_ingest.c)
target_link_libraries(test_ingest PRIVATE gstage_ingest)
gstage_test(ingest test_ingest)

gstage_test_program(test_survey unit/test_survey.c)
gstage_test_program(test_backend unit/test_backend.c)
gstage_test(backend_host test_backend host 150)
gstage_test(survey_host test_survey host 150)
if(GSTAGE_HAS_KOKKOS)
  gstage_test(backend_kokkos test_backend kokkos 100)
  gstage_test(survey_kokkos test_survey kokkos 100)
endif()
# The sanitizers cannot follow coroutines, and hipcc has CUDA's names for itself.
if(NOT GSTAGE_SANITIZE AND NOT HIP IN_LIST Kokkos_DEVICES)
  add_library(gstage_backend_emulated MODULE support/emulated_backend.cpp)
  target_link_libraries(gstage_backend_emulated PRIVATE gstage_common)
  target_compile_options(gstage_backend_emulated
    PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
  gstage_test(backend_cuda_emulated test_backend emulated 25)
  gstage_test(survey_cuda_emulated test_survey emulated 40)
  gstage_test_program(test_checksum_emulated unit/test_checksum_emulated.cpp)
  target_compile_options(test_checksum_emulated PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
  gstage_test(checksum_emulated test_checksum_emulated)
  gstage_test_program(test_ranged_copy unit/test_ranged_copy.cpp)
  target_compile_options(test_ranged_copy PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
  gstage_test(ranged_copy_emulated test_ranged_copy)
endif()

foreach(side backend client)
  add_library(gstage_${side}_mock MODULE support/mock_${side}.c)
  target_link_libraries(gstage_${side}_mock PRIVATE gstage_common)
endforeach()

if(GSTAGE_HAS_CUDA)
  gstage_test(backend_cuda test_backend cuda 400)
  gstage_test(survey_cuda test_survey cuda 1000)
  gstage_test_program(test_gpu_memory gpu/test_memory.cu)
  target_link_libraries(test_gpu_memory PRIVATE gstage::writer gstage::reader CUDA::cuda_driver)
endif()

if(GSTAGE_SANITIZE MATCHES fuzzer)
  add_subdirectory(fuzz)
endif()

add_subdirectory(gpu_decoder)
add_subdirectory(bench)
