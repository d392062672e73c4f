find_package(nlohmann_json REQUIRED)
tutti_add_test(health_test
  SOURCES chaos_test.cpp leave_test.cpp resets_test.cpp shrink_test.cpp strangers_test.cpp watchdog_test.cpp
  LIBRARIES tutti_objects tutti_failing_new tutti_test_job tutti_test_exercise nlohmann_json::nlohmann_json)

add_executable(stopping_rank stopping_rank.cpp)
target_link_libraries(stopping_rank PRIVATE tutti)
tutti_add_test(reclaim_test SOURCES reclaim_test.cpp LIBRARIES tutti_objects tutti_test_job tutti_test_exercise
  NOT_UNDER_TSAN *AThousand*)
target_compile_definitions(reclaim_test PRIVATE STOPPING_RANK="$<TARGET_FILE:stopping_rank>")
add_dependencies(reclaim_test stopping_rank)
