# Shared with benchmarks/scale. It uses the public API, and leaves it to the program to link libtutti.so or its objects.
add_library(tutti_test_scale STATIC large_job.cpp usage.cpp)
target_include_directories(tutti_test_scale PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tutti_test_scale PUBLIC tutti_headers Threads::Threads)

tutti_add_test(scale_test
  SOURCES scale_test.cpp tables_test.cpp
  LIBRARIES tutti_objects tutti_test_job tutti_test_exercise tutti_test_scale)
