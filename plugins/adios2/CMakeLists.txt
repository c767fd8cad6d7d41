# The engine names ADIOS2's library but not its directory: it uses the one that the program loaded.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
gstage_add_plugin(engine_adios2 ${sources})
target_include_directories(gstage_engine_adios2 SYSTEM PRIVATE ${GSTAGE_ADIOS2_INCLUDE})
target_link_libraries(gstage_engine_adios2
  PRIVATE gstage_writer gstage_reader "-l:libadios2_core.so.2.12")
target_link_options(gstage_engine_adios2 PRIVATE "-L${GSTAGE_ADIOS2_LIBDIR}")

# It is preloaded into other programs, so it has no sanitizer, and nothing of gstage_common's links.
add_library(gstage_adios2 MODULE entry.c ${PROJECT_SOURCE_DIR}/common/os/plugin.c)
target_include_directories(gstage_adios2 PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(gstage_adios2 PRIVATE GSTAGE_BIN_TO_LIB="${GSTAGE_BIN_TO_LIB}")
target_compile_options(gstage_adios2 PRIVATE -fexceptions -fno-sanitize=all)
target_link_options(gstage_adios2 PRIVATE -fno-sanitize=all LINKER:-z,nodelete)
target_link_libraries(gstage_adios2 PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(gstage_adios2 gstage_engine_adios2)
install(TARGETS gstage_adios2 DESTINATION ${CMAKE_INSTALL_LIBDIR})

# A manylinux wheel may name no library that it lacks, so it gets an empty one of that name. That is
# never loaded, since the engine is loaded only after the real one.
if(SKBUILD)
  file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;")
  add_library(gstage_adios2_stub MODULE ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
  set_target_properties(gstage_adios2_stub PROPERTIES OUTPUT_NAME adios2_core SUFFIX .so.2.12)
  install(TARGETS gstage_adios2_stub DESTINATION ${CMAKE_INSTALL_LIBDIR}/stubs)
endif()
