# Compiler settings and layout. The build tree has the bin/ and lib/ of an installation.
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
foreach(language C CXX CUDA)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()

file(RELATIVE_PATH GSTAGE_BIN_TO_LIB ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
cmake_path(SET CMAKE_LIBRARY_OUTPUT_DIRECTORY NORMALIZE
           ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${GSTAGE_BIN_TO_LIB})
list(PREPEND CMAKE_INSTALL_RPATH "$ORIGIN" "$ORIGIN/${GSTAGE_BIN_TO_LIB}")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
cmake_path(IS_PREFIX PROJECT_SOURCE_DIR "${ZMQ_LIBDIR}" NORMALIZE has_own_libraries)
if(has_own_libraries) # those of ./dev, which CMake leaves out for lying inside the project
  list(APPEND CMAKE_INSTALL_RPATH ${ZMQ_LIBDIR})
endif()

set(on_host "$<COMPILE_LANGUAGE:C,CXX>")
add_compile_definitions("$<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>")
if(SKBUILD)
  add_compile_definitions(GSTAGE_WHEEL)
endif()
add_compile_options("$<${on_host}:-Wall;-Wextra;-Wshadow;-Wvla>")
add_compile_options("$<$<COMPILE_LANG_AND_ID:Fortran,GNU>:-Wall;-std=f2018>")
# nvcc takes `#pragma unroll` on a loop of unknown length as a hint; clang warns.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CUDA,Clang>:-Wno-pass-failed>")
if(GSTAGE_WERROR)
  set(CMAKE_COMPILE_WARNING_AS_ERROR ON)
endif()
if(GSTAGE_SANITIZE)
  add_compile_options(
    "$<${on_host}:-fsanitize=${GSTAGE_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${GSTAGE_SANITIZE})
endif()
add_link_options(LINKER:--as-needed)

function(gstage_export_only_api target)
  target_link_options(${target} PRIVATE
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endfunction()

# The caller may set `requires` and `include_subdirectory` for the pkg-config file.
function(gstage_add_library name)
  add_library(gstage_${name} SHARED ${ARGN})
  add_library(gstage::${name} ALIAS gstage_${name})
  set_target_properties(gstage_${name} PROPERTIES
                        VERSION ${PROJECT_VERSION} SOVERSION 1 EXPORT_NAME ${name})
  target_include_directories(gstage_${name} PUBLIC
                             $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(gstage_${name} PRIVATE gstage_common)
  gstage_export_only_api(gstage_${name})
  target_link_options(gstage_${name} PRIVATE LINKER:-z,nodelete) # threads call into it as they end
  install(TARGETS gstage_${name} EXPORT gstage)
  set(library gstage_${name})
  file(RELATIVE_PATH to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  string(REPLACE _ - package ${library})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/library.pc.in ${package}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${package}.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

# Has Kokkos's own compiler and flags apply to one source of one target.
function(gstage_use_kokkos target source)
  if(TARGET trilinos_kokkoscore) # Debian's Kokkos::kokkos names a directory that does not exist
    target_link_libraries(${target} PRIVATE trilinos_kokkoscore)
    target_include_directories(${target} SYSTEM PRIVATE ${Kokkos_INCLUDE_DIRS})
    return()
  endif()
  target_link_libraries(${target} PRIVATE Kokkos::kokkos)
  if(Kokkos_COMPILE_LANGUAGE AND NOT Kokkos_COMPILE_LANGUAGE STREQUAL CXX)
    set_source_files_properties(${source} PROPERTIES LANGUAGE ${Kokkos_COMPILE_LANGUAGE})
    set(architectures ${Kokkos_COMPILE_LANGUAGE}_ARCHITECTURES)
    if(Kokkos_${architectures})
      set_target_properties(${target} PROPERTIES ${architectures} "${Kokkos_${architectures}}")
    endif()
  elseif(CUDA IN_LIST Kokkos_DEVICES AND NOT CMAKE_CXX_COMPILER_ID STREQUAL Clang)
    kokkos_compilation(TARGET ${target})
  endif()
endfunction()

function(gstage_add_plugin name)
  add_library(gstage_${name} MODULE ${ARGN})
  target_link_libraries(gstage_${name} PRIVATE gstage_common)
  gstage_export_only_api(gstage_${name})
  install(TARGETS gstage_${name} DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()
