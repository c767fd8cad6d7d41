# The package is laid out in python/ of the build tree, so that it can be used from there.
set(package ${PROJECT_BINARY_DIR}/python/gstage)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     gstage/*.py gstage/*.pyi gstage/py.typed)
set(GSTAGE_PYTHON_DIRECTORY ${CMAKE_INSTALL_LIBDIR}/python CACHE STRING
    "Where the Python package is installed, relative to the prefix")
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH directory)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/${directory})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${source} ${PROJECT_BINARY_DIR}/python/${source}
       SYMBOLIC)
  install(FILES ${source} DESTINATION ${GSTAGE_PYTHON_DIRECTORY}/${directory})
endforeach()

# xarray finds its backend through the package's metadata. A wheel has that from pyproject.toml.
if(NOT SKBUILD)
  set(metadata ${PROJECT_BINARY_DIR}/python/gstage.dist-info)
  file(WRITE ${metadata}/METADATA
       "Metadata-Version: 2.1\nName: gstage\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${metadata}/entry_points.txt
       "[xarray.backends]\ngstage = gstage._xarray_backend:Backend\n")
  install(DIRECTORY ${metadata} DESTINATION ${GSTAGE_PYTHON_DIRECTORY})
endif()

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
Python_add_library(gstage_python MODULE ${sources})
set_target_properties(gstage_python PROPERTIES
  OUTPUT_NAME _native SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(gstage_python PRIVATE GSTAGE_VERSION="${PROJECT_VERSION}")
target_link_libraries(gstage_python PRIVATE gstage_writer gstage_reader)
gstage_export_only_api(gstage_python)

cmake_path(ABSOLUTE_PATH GSTAGE_PYTHON_DIRECTORY BASE_DIRECTORY ${CMAKE_INSTALL_PREFIX}
           OUTPUT_VARIABLE site)
file(RELATIVE_PATH to_libraries ${site}/gstage ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(gstage_python PROPERTIES INSTALL_RPATH "$ORIGIN/${to_libraries}")
install(TARGETS gstage_python DESTINATION ${GSTAGE_PYTHON_DIRECTORY}/gstage)
