# The header lies among the Fortran compiler's own, which another C compiler must not see.
configure_file(${GSTAGE_FORTRAN_BINDING} descriptors/ISO_Fortran_binding.h COPYONLY)
add_library(gstage_fortran_arguments STATIC arguments.c)
target_include_directories(gstage_fortran_arguments
  SYSTEM PUBLIC $<$<COMPILE_LANGUAGE:C>:${CMAKE_CURRENT_BINARY_DIR}/descriptors>)
target_link_libraries(gstage_fortran_arguments PUBLIC gstage_common)

# Writes out a template's two procedures for each declaration, and adds them to their generics.
function(specialize template suffix)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${template})
  file(READ ${template} text)
  foreach(declaration ${ARGN})
    string(MAKE_C_IDENTIFIER ${declaration} kind)
    string(CONFIGURE "${text}" procedures @ONLY)
    string(APPEND specifics "${procedures}")
    foreach(name put${suffix} get${suffix})
      string(APPEND generics "interface gstage_${name}\n  module procedure ${name}_${kind}\n"
                             "end interface\nprivate :: ${name}_${kind}\n")
    endforeach()
  endforeach()
  set(specifics "${specifics}" PARENT_SCOPE)
  set(generics "${generics}" PARENT_SCOPE)
endfunction()

set(numbers "integer(c_int8_t)" "integer(c_int16_t)" "integer(c_int32_t)" "integer(c_int64_t)"
            "real(c_float)" "real(c_double)" "complex(c_float)" "complex(c_double)")
set(specifics "")
set(generics "")
specialize(arrays.f90.in "" ${numbers})
specialize(attributes.f90.in _attribute ${numbers} "character(*)")
file(CONFIGURE OUTPUT specifics.inc CONTENT "${specifics}")
file(CONFIGURE OUTPUT generics.inc CONTENT "${generics}")

set(CMAKE_Fortran_MODULE_DIRECTORY ${PROJECT_BINARY_DIR}/fortran)
set(include_subdirectory /gstage/fortran)

function(add_fortran_library name module)
  gstage_add_library(${name} ${module}.f90 ${ARGN})
  target_link_libraries(gstage_${name} PRIVATE gstage_fortran_arguments)
  target_include_directories(gstage_${name} INTERFACE
    $<BUILD_INTERFACE:${CMAKE_Fortran_MODULE_DIRECTORY}>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}${include_subdirectory}>)
  install(FILES ${CMAKE_Fortran_MODULE_DIRECTORY}/${module}.mod
          DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}${include_subdirectory})
endfunction()

add_fortran_library(fortran gstage answers.c lookup.c reader.c writer.c)
target_include_directories(gstage_fortran PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(gstage_fortran PRIVATE gstage_writer gstage_reader)

if(GSTAGE_HAS_MPI)
  set(requires gstage-fortran)
  add_fortran_library(fortran_mpi gstage_mpi mpi.c)
  target_link_libraries(gstage_fortran_mpi PUBLIC gstage_fortran PRIVATE gstage_mpi)
endif()
