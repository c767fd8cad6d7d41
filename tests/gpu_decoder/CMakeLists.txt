# The reader's way to a GPU, with its assertions on, and with no daemon or index.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/client/reader/decode/*.c)
add_library(reader_decode STATIC ${sources} reading.c)
target_link_libraries(reader_decode PUBLIC reader_logic test_support)
target_compile_options(reader_decode PRIVATE -UNDEBUG)

gstage_test_program(test_gpu_decoder test_gpu_decoder.c)
target_link_libraries(test_gpu_decoder PRIVATE reader_decode)

if(TARGET gstage_backend_emulated)
  add_library(gstage_decoder_emulated MODULE emulated_decoder.cpp)
  target_link_libraries(gstage_decoder_emulated PRIVATE gstage_common)
  # A misaligned access stops the test, as it would stop a GPU.
  target_compile_options(gstage_decoder_emulated PRIVATE -O1 -fno-strict-aliasing
    -Wno-unknown-pragmas -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  gstage_test(decoder_cuda_emulated test_gpu_decoder emulated 30)
  if(GSTAGE_HAS_KOKKOS)
    gstage_test(decoder_cuda_emulated_kokkos test_gpu_decoder kokkos 20 1 "*_the_gpu")
  endif()
endif()
if(GSTAGE_HAS_CUDA)
  gstage_test(decoder_cuda test_gpu_decoder cuda 200)
endif()
