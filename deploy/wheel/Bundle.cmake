# Runs once the wheel's files are installed, and adds the libraries that they need. Each gets a name
# of its own, so that it never stands in for one that the application loads, or the other way round.
# auditwheel would do the same, but refuses the zlib-ng that c-blosc2 links.
find_program(patchelf patchelf REQUIRED)
set(package ${CMAKE_INSTALL_PREFIX}/gstage)
file(GLOB programs ${package}/bin/*)
file(GLOB modules ${package}/*.so ${package}/lib/*.so)

# The C and C++ runtimes, the GPU's driver, ADIOS2, and the UCX of the fabric and MPI are the
# machine's own.
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs} MODULES ${modules}
     RESOLVED_DEPENDENCIES_VAR libraries
     PRE_EXCLUDE_REGEXES "^ld" "^libgstage_" "^lib(adios2_core|cuda|uc[mpst])\\."
                         "^lib(c|m|dl|rt|pthread|resolv|util|gcc_s|stdc\\+\\+)\\.")

function(patch file)
  execute_process(COMMAND ${patchelf} ${ARGN} ${file} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

foreach(library ${libraries})
  cmake_path(GET library FILENAME name)
  string(REPLACE .so -gstage.so own_name ${name})
  file(COPY_FILE ${library} ${package}/lib/${own_name})
  file(CHMOD ${package}/lib/${own_name} PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
  patch(${package}/lib/${own_name} --set-soname ${own_name})
  # auditwheel takes zlib-ng's symbol versions for versions of the machine's zlib.
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C sed -i s/ZLIB_NG_/ZLIBNG__/g
                          ${package}/lib/${own_name} COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND modules ${package}/lib/${own_name})
  list(APPEND renamings --replace-needed ${name} ${own_name})
endforeach()

# common/os/plugin.c loads these before the plugins that need them.
foreach(name libcuda.so.1 libucp.so.0 libucs.so.0)
  list(APPEND removals --remove-needed ${name})
endforeach()

foreach(file ${programs} ${modules})
  cmake_path(GET file PARENT_PATH directory)
  file(RELATIVE_PATH to_libraries ${directory} ${package}/lib)
  patch(${file} ${renamings})
  patch(${file} ${removals})
  patch(${file} --force-rpath --set-rpath "$ORIGIN/${to_libraries}")
endforeach()

if(EXISTS ${package}/lib/libgstage_engine_adios2.so)
  patch(${package}/lib/libgstage_engine_adios2.so --force-rpath --set-rpath "$ORIGIN:$ORIGIN/stubs")
endif()
