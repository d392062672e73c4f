find_package(GTest REQUIRED)

# A GoogleTest program that ctest runs as one test.
function(tutti_add_test name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gtest_main)
  # Optimising GoogleTest's macros takes longer than running them.
  target_compile_options(${name} PRIVATE -Og)
  add_test(NAME ${name} COMMAND ${name} --gtest_filter=-Slow*)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900)
endfunction()

add_subdirectory(kernels)
add_subdirectory(plan)
add_subdirectory(net)
add_subdirectory(runtime)
add_subdirectory(nccl_adapter)
add_subdirectory(device)
add_subdirectory(jobs)
add_subdirectory(programs)
add_subdirectory(ucx)
