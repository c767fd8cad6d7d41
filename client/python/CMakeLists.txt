# The package is laid out in python/ of the build tree, so that it can be used from there.
set(package ${PROJECT_BINARY_DIR}/python/gstage)
file(GLOB sources CONFIGURE_DEPENDS gstage/*.py gstage/*.pyi gstage/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source ${sources})
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

Python_add_library(gstage_python MODULE native/module.c native/reader.c native/writer.c)
set_target_properties(gstage_python PROPERTIES
  OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(gstage_python PRIVATE GSTAGE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gstage_python PRIVATE gstage_writer gstage_reader)
gstage_export_only_api(gstage_python)

set(GSTAGE_PYTHON_DIRECTORY ${CMAKE_INSTALL_LIBDIR}/python CACHE STRING
    "Where the Python package is installed, relative to the prefix")
cmake_path(ABSOLUTE_PATH GSTAGE_PYTHON_DIRECTORY BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE site)
file(RELATIVE_PATH to_libraries ${site}/gstage ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(gstage_python PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
install(TARGETS gstage_python DESTINATION ${GSTAGE_PYTHON_DIRECTORY}/gstage)
install(FILES ${sources} DESTINATION ${GSTAGE_PYTHON_DIRECTORY}/gstage)
