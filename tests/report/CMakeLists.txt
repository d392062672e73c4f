tutti_add_test(report_pairs_test SOURCES pairs_test.cpp)
target_include_directories(report_pairs_test PRIVATE ${PROJECT_SOURCE_DIR}/launcher)

add_library(report_faulty MODULE faulty_plugin.c)
target_link_libraries(report_faulty PRIVATE tutti_headers ${CMAKE_DL_LIBS})
set_target_properties(report_faulty PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tutti-test)

# Each case of the script is a test of its own.
set(script ${CMAKE_CURRENT_SOURCE_DIR}/report_test.sh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
file(STRINGS ${script} cases REGEX "^case_[a-z0-9_]+\\(")
foreach(case ${cases})
  string(REGEX REPLACE "^case_([a-z0-9_]+).*" "\\1" case "${case}")
  add_test(NAME report.${case} COMMAND ${script} ${PROJECT_BINARY_DIR} ${case})
  set_tests_properties(report.${case} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
endforeach()
