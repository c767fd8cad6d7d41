file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(gstage_common STATIC ${sources})
target_include_directories(gstage_common PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_include_directories(gstage_common SYSTEM PUBLIC ${XXHASH_INCLUDE_DIRS})
target_compile_definitions(gstage_common
  PUBLIC GSTAGE_VERSION="${PROJECT_VERSION}" PRIVATE GSTAGE_BIN_TO_LIB="${GSTAGE_BIN_TO_LIB}")
target_link_libraries(gstage_common
  PUBLIC PkgConfig::BLOSC2 PkgConfig::MSGPACK PkgConfig::ZSTD Threads::Threads ${CMAKE_DL_LIBS} m)

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_library(gstage_checksum_avx2 OBJECT codec/checksum.c)
  target_include_directories(gstage_checksum_avx2
    PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(gstage_checksum_avx2 SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
  target_compile_definitions(gstage_checksum_avx2 PRIVATE CHECKSUM_AVX2)
  target_compile_options(gstage_checksum_avx2 PRIVATE -mavx2)
  target_sources(gstage_common PRIVATE $<TARGET_OBJECTS:gstage_checksum_avx2>)
endif()
