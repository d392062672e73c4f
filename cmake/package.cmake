# Installs the library, its headers, and the files by which CMake and pkg-config find them.
# Each file locates the prefix from its own path, so an installed tree can be moved.
include(CMakePackageConfigHelpers)

install(TARGETS tutti LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
install(DIRECTORY runtime/include/tutti DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

set(package_folder ${PROJECT_BINARY_DIR}/package)
set(config_destination ${CMAKE_INSTALL_LIBDIR}/cmake/tutti)
configure_package_config_file(cmake/tutti-config.cmake.in ${package_folder}/tutti-config.cmake
  INSTALL_DESTINATION ${config_destination} PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(${package_folder}/tutti-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${package_folder}/tutti-config.cmake ${package_folder}/tutti-config-version.cmake
  DESTINATION ${config_destination})

file(RELATIVE_PATH pkgconfig_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pkgconfig_to_prefix ${pkgconfig_to_prefix})
file(RELATIVE_PATH prefix_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(RELATIVE_PATH prefix_to_lib ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
configure_file(cmake/tutti.pc.in ${package_folder}/tutti.pc @ONLY)
install(FILES ${package_folder}/tutti.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  install(DIRECTORY examples docs DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN __pycache__ EXCLUDE)
  install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_CONTACT "The Tutti project")
  set(CPACK_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
  set(CPACK_PACKAGE_FILE_NAME tutti-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_PACKAGE_DESCRIPTION "The library, its headers and network plugins, and the tutti command.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_COMPRESSION_TYPE gzip)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "openmpi-bin | mpich")
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "ibverbs-providers, libucx0")
  set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/cmake/deb_dependencies.cmake)
  file(WRITE ${package_folder}/triggers "activate-noawait ldconfig\n")
  set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${package_folder}/triggers)
  include(CPack)
endif()
