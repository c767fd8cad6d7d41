include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/gstage)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)
install(EXPORT gstage NAMESPACE gstage:: FILE gstageConfig.cmake DESTINATION ${package_directory})
write_basic_package_version_file(gstageConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/gstageConfigVersion.cmake DESTINATION ${package_directory})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
