tutti_add_test(plan_test SOURCES
  algorithms_test.cpp compression_test.cpp gpu_test.cpp planner_test.cpp scale_test.cpp verifier_test.cpp windows_test.cpp
  LIBRARIES tutti_plan GTest::gmock
  # Long, and in one thread.
  NOT_UNDER_TSAN Algorithms.* CompressedPlans.* GpuTraffic.*)
add_test(NAME plan_command_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/command_test.sh $<TARGET_FILE:tutti_launcher>)
