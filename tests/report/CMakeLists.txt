tutti_add_test(report_pairs_test SOURCES pairs_test.cpp)
target_include_directories(report_pairs_test PRIVATE ${PROJECT_SOURCE_DIR}/launcher)

add_library(report_faulty MODULE faulty_plugin.c)
target_link_libraries(report_faulty PRIVATE tutti_headers ${CMAKE_DL_LIBS})
set_target_properties(report_faulty PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/tutti-test)

tutti_add_script_cases(report report_test.sh 900)
# It compares measured speeds, which other tests would disturb.
set_tests_properties(report.throttled_link_and_blocked_pair PROPERTIES RUN_SERIAL ON)
