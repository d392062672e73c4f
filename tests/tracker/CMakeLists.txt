tutti_add_test(tracker_test SOURCES tracker_test.cpp keys_test.cpp memory_test.cpp
  LIBRARIES tutti_objects tutti_failing_new tutti_test_job)

add_test(NAME tracker_processes_test
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/processes_test.sh $<TARGET_FILE:example_all_reduce>)
set_tests_properties(tracker_processes_test PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
