file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(gstage_common STATIC ${sources})
target_include_directories(gstage_common PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(gstage_common SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})
target_compile_definitions(gstage_common
  PUBLIC GSTAGE_VERSION="${PROJECT_VERSION}" GSTAGE_BIN_TO_LIB="${GSTAGE_BIN_TO_LIB}")
target_link_libraries(gstage_common
  PUBLIC PkgConfig::BLOSC2 PkgConfig::MSGPACK Threads::Threads ${CMAKE_DL_LIBS} m)

# common/simd.h says why these files are compiled again.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.c)
  set(avx2_options -mavx2 -mbmi -mbmi2)
  set(avx512_options ${avx2_options}
      -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi -mavx512vbmi2 -mavx512bitalg)
  foreach(level avx2 avx512)
    add_library(gstage_${level} OBJECT ${simd_sources})
    target_include_directories(gstage_${level}
      PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
    target_include_directories(gstage_${level} SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
    target_compile_definitions(gstage_${level} PRIVATE SIMD_SUFFIX=${level})
    target_compile_options(gstage_${level} PRIVATE ${${level}_options})
    target_sources(gstage_common PRIVATE $<TARGET_OBJECTS:gstage_${level}>)
  endforeach()
endif()
