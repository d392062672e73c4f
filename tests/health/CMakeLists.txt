find_package(nlohmann_json REQUIRED)
tutti_add_test(health_test
  SOURCES chaos_test.cpp leave_test.cpp resets_test.cpp shrink_test.cpp strangers_test.cpp timeline_test.cpp
    watchdog_test.cpp
  LIBRARIES tutti_objects tutti_failing_new tutti_test_job tutti_test_exercise nlohmann_json::nlohmann_json)

add_executable(stopping_rank stopping_rank.cpp)
target_link_libraries(stopping_rank PRIVATE tutti)
tutti_add_test(reclaim_test SOURCES reclaim_test.cpp LIBRARIES tutti_objects tutti_test_job tutti_test_exercise
  NOT_UNDER_TSAN *AThousand*)
target_compile_definitions(reclaim_test PRIVATE STOPPING_RANK="$<TARGET_FILE:stopping_rank>")
add_dependencies(reclaim_test stopping_rank)

add_executable(pair_rank pair_rank.cpp)
target_include_directories(pair_rank PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(pair_rank PRIVATE tutti::tutti)
add_dependencies(pair_rank tutti-net-socket)
tutti_add_script_cases(deaths deaths_test.sh 180)
foreach(case first_connection_is_refused_for_long refusals_beside_a_failed_interface_are_no_death)
  tutti_add_slow_test(deaths.${case} ${CMAKE_CURRENT_SOURCE_DIR}/deaths_test.sh ${PROJECT_BINARY_DIR} slow_${case})
endforeach()

add_executable(timeline_rank timeline_rank.cpp)
target_include_directories(timeline_rank PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(timeline_rank PRIVATE tutti::tutti)
tutti_add_script_cases(timeline timeline_test.sh 180)
