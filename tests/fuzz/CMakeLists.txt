set(GSTAGE_FUZZ_SECONDS 5 CACHE STRING "How long each fuzzer runs as a test")
add_custom_target(fuzzers)
foreach(name chunk config contact control index protocol units)
  add_executable(fuzz_${name} fuzz.c)
  target_compile_definitions(fuzz_${name} PRIVATE TARGET=fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE reader_logic gstage_daemon_core)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
  gstage_test(fuzz_${name} fuzz_${name} -seed=1 -timeout=10 -verbosity=0
              -max_total_time=${GSTAGE_FUZZ_SECONDS} -dict=${CMAKE_CURRENT_SOURCE_DIR}/words.dict)
endforeach()

add_executable(fuzz_recording recording.c)
target_link_libraries(fuzz_recording PRIVATE gstage::reader gstage_common)
target_link_options(fuzz_recording PRIVATE -fsanitize=fuzzer)
add_dependencies(fuzzers fuzz_recording)
gstage_test(fuzz_recording fuzz_recording -seed=1 -timeout=10 -verbosity=0 -len_control=0
            -max_len=400 -max_total_time=${GSTAGE_FUZZ_SECONDS})
