add_custom_command(OUTPUT parsers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/build_fuzzer.sh ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS build_fuzzer.sh DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/parsers.d COMMENT "Building the fuzzer" VERBATIM)
add_custom_target(fuzzer ALL DEPENDS parsers)

add_test(NAME fuzz_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/fuzz_test.sh ${CMAKE_CURRENT_BINARY_DIR})
set_tests_properties(fuzz_test PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)

# Never built: it only gives clang-tidy the fuzzer's flags.
add_library(fuzz_parsers OBJECT EXCLUDE_FROM_ALL parsers.cpp)
target_link_libraries(fuzz_parsers PRIVATE tutti_objects)
