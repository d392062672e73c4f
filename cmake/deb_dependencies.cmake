# Run by CPack. The .deb depends only on what the library and the command link: a module whose library is missing is
# passed over at run time.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()
file(GLOB_RECURSE binaries ${CPACK_TEMPORARY_DIRECTORY}/*)
list(FILTER binaries INCLUDE REGEX "/(bin/tutti|libtutti\\.so\\.[0-9]+\\.[0-9.]+)$")
set(folder ${CPACK_TOPLEVEL_DIRECTORY}/dependencies)
file(WRITE ${folder}/debian/control "")
file(WRITE ${folder}/debian/shlibs.local "libtutti 0\n")
file(GLOB_RECURSE library ${CPACK_TEMPORARY_DIRECTORY}/*/libtutti.so)
cmake_path(GET library PARENT_PATH library_folder)
execute_process(COMMAND dpkg-shlibdeps -O -l${library_folder} ${binaries} WORKING_DIRECTORY ${folder}
  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_VARIABLE problem RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "dpkg-shlibdeps, which is in dpkg-dev, failed (${status}): ${problem}")
endif()
string(REPLACE "shlibs:Depends=" "" CPACK_DEBIAN_PACKAGE_DEPENDS "${found}")
