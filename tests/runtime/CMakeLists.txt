# Both use the public API, and leave it to the test to link libtutti.so or its objects.
add_library(tutti_test_job STATIC job.cpp)
target_include_directories(tutti_test_job PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(tutti_test_job PUBLIC MODULE_FOLDER="${PROJECT_BINARY_DIR}/lib/tutti")
target_link_libraries(tutti_test_job PUBLIC tutti_headers GTest::gmock Threads::Threads)
add_dependencies(tutti_test_job tutti-net-socket)

add_library(tutti_test_exercise STATIC exercise.cpp)
target_include_directories(tutti_test_exercise PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tutti_test_exercise PUBLIC tutti_headers tutti_test_reference)

add_library(tutti_test_compressed_call STATIC compressed_call.cpp)
target_link_libraries(tutti_test_compressed_call PUBLIC tutti_test_job tutti_test_reference)

add_library(tutti_failing_new OBJECT failing_new.cpp)
target_include_directories(tutti_failing_new PUBLIC ${PROJECT_SOURCE_DIR}/tests)

tutti_add_test(runtime_test
  SOURCES arguments_test.cpp collectives_test.cpp counters_test.cpp faults_test.cpp float_mode_test.cpp groups_test.cpp
          hosts_test.cpp numbers_test.cpp order_test.cpp paths_test.cpp settings_test.cpp transfers_test.cpp tuning_test.cpp
          writer_test.cpp
  LIBRARIES tutti_objects tutti_failing_new tutti_test_job tutti_test_exercise
  # Long, and in one thread.
  NOT_UNDER_TSAN TuningTable.WithManyRules*)
target_compile_definitions(runtime_test PRIVATE SOURCE_FOLDER="${PROJECT_SOURCE_DIR}")

add_executable(dying_rank dying_rank.cpp)
target_link_libraries(dying_rank PRIVATE tutti)
tutti_add_test(operations_test
  SOURCES compression_test.cpp mixed_calls_test.cpp operators_test.cpp progress_test.cpp request_faults_test.cpp
          requests_test.cpp scans_test.cpp
  LIBRARIES tutti tutti_failing_new tutti_test_compressed_call tutti_test_job tutti_test_reference
  # Long, and on the paths of the shorter case.
  NOT_UNDER_TSAN Compression.*OverPasses)
target_compile_definitions(operations_test PRIVATE DYING_RANK="$<TARGET_FILE:dying_rank>")
add_dependencies(operations_test dying_rank)
