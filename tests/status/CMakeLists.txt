tutti_add_test(status_test SOURCES live_test.cpp summary_test.cpp LIBRARIES tutti_objects tutti_status_core tutti_test_job
  NOT_UNDER_TSAN Summary.*)
set_target_properties(status_test PROPERTIES UNITY_BUILD ON)
target_include_directories(status_test PRIVATE ${PROJECT_SOURCE_DIR}/launcher)
target_sources(status_test PRIVATE gpu_test.cpp ../device/gpu_job.cpp)
target_link_libraries(status_test PRIVATE tutti_test_reference)
add_dependencies(status_test tutti-device-emulated)

add_executable(paced_rank paced_rank.cpp)
target_link_libraries(paced_rank PRIVATE tutti::tutti)
target_compile_options(paced_rank PRIVATE -Og)
add_dependencies(paced_rank tutti-net-socket)
tutti_add_script_cases(status status_test.sh 180)
tutti_add_slow_test(status.survey ${CMAKE_CURRENT_SOURCE_DIR}/survey ${PROJECT_BINARY_DIR})
# A rank that loses its core to another test does come late.
set_tests_properties(status.survey.slow PROPERTIES RUN_SERIAL ON)
