cmake_minimum_required(VERSION 3.24...3.31)
project(gstage VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Stages arrays from GPU simulations to analysis and visualization")

set(CMAKE_CXX_EXTENSIONS OFF)
include(GNUInstallDirs)
include(cmake/Features.cmake)
include(cmake/Conventions.cmake)

add_subdirectory(common)
add_subdirectory(plugins)
add_subdirectory(daemon)
add_subdirectory(client)
if(GSTAGE_EXAMPLES)
  add_subdirectory(examples)
endif()
if(GSTAGE_HAS_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

include(cmake/Install.cmake)
gstage_print_summary()
