find_package(nlohmann_json REQUIRED)
tutti_add_test(guest_test
  SOURCES inputs_test.cpp memory_test.cpp names_test.cpp outputs_test.cpp waits_test.cpp
  LIBRARIES tutti_objects tutti_failing_new tutti_test_job nlohmann_json::nlohmann_json)

add_executable(guest_worker worker.cpp)
target_link_libraries(guest_worker PRIVATE tutti::tutti)
tutti_add_script_cases(guest guest_test.sh 900)
