add_library(tutti_net_test_host STATIC plugin_host.cpp traffic.cpp)
target_link_libraries(tutti_net_test_host PUBLIC tutti_headers Threads::Threads ${CMAKE_DL_LIBS})

add_executable(tutti-net-bench bench.cpp)
target_link_libraries(tutti-net-bench PRIVATE tutti_net_test_host)

add_executable(tutti-net-conformance conformance_main.cpp lifetime_test.cpp message_test.cpp)
target_link_libraries(tutti-net-conformance PRIVATE tutti_net_test_host GTest::gtest)
install(TARGETS tutti-net-bench tutti-net-conformance)

# Holds a plugin target to the conformance suite, with settings given as NAME=VALUE.
function(tutti_add_conformance_test name plugin)
  cmake_parse_arguments(arg "" "" "OPTIONS;SETTINGS" ${ARGN})
  add_test(NAME ${name} COMMAND tutti-net-conformance $<TARGET_FILE:${plugin}> --gtest_filter=-Slow* ${arg_OPTIONS})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${arg_SETTINGS}" SKIP_RETURN_CODE 77 TIMEOUT 900 LABELS host)
  add_dependencies(host_tests tutti-net-conformance ${plugin})
  tutti_add_slow_test(${name} tutti-net-conformance $<TARGET_FILE:${plugin}> --gtest_filter=Slow* ${arg_OPTIONS} --cycles=10000)
  set_tests_properties(${name}.slow PROPERTIES ENVIRONMENT "${arg_SETTINGS}")
endfunction()

foreach(streams 1 3)
  tutti_add_conformance_test(net_socket_ipv4_streams_${streams} tutti-net-socket
                             SETTINGS TUTTI_SOCKET_STREAMS=${streams})
  tutti_add_conformance_test(net_socket_ipv6_streams_${streams} tutti-net-socket
                             SETTINGS TUTTI_SOCKET_STREAMS=${streams} OPTIONS --ip=::1)
endforeach()

tutti_add_test(net_socket_test SOURCES pairing_test.cpp socket_test.cpp ${PROJECT_SOURCE_DIR}/plugins/socket/pairing.cpp
               LIBRARIES tutti_net_test_host)
target_include_directories(net_socket_test PRIVATE ${PROJECT_SOURCE_DIR}/plugins)
target_compile_definitions(net_socket_test PRIVATE SOCKET_PLUGIN_PATH="$<TARGET_FILE:tutti-net-socket>")
add_dependencies(net_socket_test tutti-net-socket)

add_test(NAME net_bench COMMAND tutti-net-bench $<TARGET_FILE:tutti-net-socket> --min=4194304 --max=4194304)
set_tests_properties(net_bench PROPERTIES TIMEOUT 300)
