tutti_add_test(grow_test SOURCES grow_test.cpp LIBRARIES tutti_objects tutti_failing_new tutti_test_job)

add_executable(grow_worker worker.cpp)
target_link_libraries(grow_worker PRIVATE tutti::tutti)
tutti_add_script_cases(respawn respawn_test.sh 180)
tutti_add_slow_test(respawn.churn ${CMAKE_CURRENT_SOURCE_DIR}/respawn_test.sh ${PROJECT_BINARY_DIR} churn 200 2)
