find_package(nlohmann_json REQUIRED)
set(mpirun ${CMAKE_CURRENT_SOURCE_DIR}/mpirun-loopback)

tutti_add_test(cpp_api_test SOURCES cpp_api_test.cpp cpp_items_test.cpp cpp_requests_test.cpp
  LIBRARIES tutti::tutti Threads::Threads)
add_test(NAME cpp_misuse_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cpp_misuse_test.sh
  ${CMAKE_CXX_COMPILER} ${PROJECT_SOURCE_DIR}/runtime/include)
tutti_add_test(cpp_order_test SOURCES cpp_order_test.cpp LIBRARIES tutti_failing_new tutti::tutti Threads::Threads)
tutti_add_test(bench_test SOURCES bench_test.cpp LIBRARIES tutti_bench_core)
tutti_add_test(command_test SOURCES command_test.cpp LIBRARIES nlohmann_json::nlohmann_json)
target_compile_definitions(command_test PRIVATE
  COMMAND_PATH="$<TARGET_FILE:tutti_launcher>" MPIRUN_PATH="${mpirun}" VERSION="${PROJECT_VERSION}"
  HAVE_MPI=$<BOOL:${MPI_C_FOUND}>)
add_dependencies(command_test tutti_launcher)

find_program(PYTHON3_PROGRAM python3)
if(PYTHON3_PROGRAM)
  add_test(NAME bench_targets_test COMMAND ${PYTHON3_PROGRAM} -B ${CMAKE_CURRENT_SOURCE_DIR}/bench_targets_test.py)
  set_tests_properties(bench_targets_test PROPERTIES
    ENVIRONMENT "PYTHONPATH=${PROJECT_SOURCE_DIR}/benchmarks;PROGRAM=$<TARGET_FILE:tutti_launcher>")
  add_test(NAME check_skips_test COMMAND ${PYTHON3_PROGRAM} -B ${CMAKE_CURRENT_SOURCE_DIR}/check_skips_test.py)
endif()

add_test(NAME symbols_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/symbols_test.sh
  $<TARGET_FILE:tutti> $<TARGET_FILE:tutti_launcher> ${PROJECT_SOURCE_DIR}/runtime/include/tutti/tutti.h)

foreach(ranks 1 2 3 4 6)
  add_test(NAME example_conjugate_gradient.${ranks}
    COMMAND tutti_launcher run --launcher local -n ${ranks} $<TARGET_FILE:example_conjugate_gradient>)
  set_tests_properties(example_conjugate_gradient.${ranks} PROPERTIES TIMEOUT 900 ENVIRONMENT TUTTI_SOCKET_IFNAME=lo)
endforeach()

if(NOT MPI_C_FOUND)
  message(STATUS "MPI was not found, so the tests of the other examples are left out")
  return()
endif()

function(add_mpirun_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
endfunction()

add_mpirun_test(bench_requests_test ${CMAKE_CURRENT_SOURCE_DIR}/bench_requests_test.sh $<TARGET_FILE:tutti_launcher>)

foreach(example example_all_reduce example_integrate example_overlap example_sub_groups)
  add_mpirun_test(${example} ${mpirun} 5 $<TARGET_FILE:${example}>)
endforeach()
if(TARGET fashion_mnist)
  add_mpirun_test(example_fashion_mnist ${mpirun} 4 $<TARGET_FILE:fashion_mnist> 1)
endif()
