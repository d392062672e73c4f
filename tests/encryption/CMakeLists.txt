tutti_add_test(encryption_test SOURCES connection_test.cpp jobs_test.cpp
  LIBRARIES tutti_objects tutti_failing_new tutti_test_job tutti_test_exercise tutti_test_reference)
target_compile_definitions(encryption_test PRIVATE TUTTI_PROGRAM="$<TARGET_FILE:tutti_launcher>")
add_dependencies(encryption_test tutti_launcher)

add_executable(wiretap wiretap.cpp)
add_executable(marked_rank marked_rank.cpp)
target_include_directories(marked_rank PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(marked_rank PRIVATE tutti::tutti)
tutti_add_script_cases(encryption wire_test.sh 180)

# The network's faults once more, with encryption.
if(MPI_C_FOUND)
  set(script ${PROJECT_SOURCE_DIR}/tests/jobs/network_test.sh ${PROJECT_BINARY_DIR})
  add_test(NAME encryption.flipped_bits COMMAND ${script} flipped_bits)
  set_tests_properties(encryption.flipped_bits PROPERTIES TIMEOUT 180 SKIP_RETURN_CODE 77 ENVIRONMENT TUTTI_ENCRYPT=1)
  foreach(case link_that_keeps_flipping_bits_is_named refusals_for_a_while abort_beside_a_paused_peer
               every_link_that_reaches_the_peer_carries_data traffic_leaves_the_first_interface_while_it_is_down)
    tutti_add_slow_test(encryption.${case} env TUTTI_ENCRYPT=1 ${script} ${case})
  endforeach()
endif()
