find_package(nlohmann_json REQUIRED)
tutti_add_test(health_test
  SOURCES chaos_test.cpp leave_test.cpp resets_test.cpp shrink_test.cpp strangers_test.cpp watchdog_test.cpp
  LIBRARIES tutti_objects tutti_failing_new tutti_test_job tutti_test_exercise nlohmann_json::nlohmann_json)
