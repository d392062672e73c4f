tutti_add_test(reducer_test SOURCES reducer_test.cpp
  LIBRARIES tutti_objects tutti_test_job tutti_test_exercise tutti_test_reference)
target_compile_definitions(reducer_test PRIVATE TUTTI_PROGRAM="$<TARGET_FILE:tutti_launcher>")
add_dependencies(reducer_test tutti_launcher)
