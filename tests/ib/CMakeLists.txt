if(NOT TARGET tutti-net-ib)
  return()
endif()

tutti_add_test(ib_ports_test SOURCES pairing_test.cpp ports_test.cpp LIBRARIES tutti_ib_core)
target_include_directories(ib_ports_test PRIVATE ${PROJECT_SOURCE_DIR}/plugins)

add_library(ib_all_ports MODULE all_ports_plugin.cpp)
set_target_properties(ib_all_ports PROPERTIES PREFIX "")
target_link_libraries(ib_all_ports PRIVATE tutti_headers ${CMAKE_DL_LIBS})
target_compile_definitions(ib_all_ports PRIVATE IB_PLUGIN_PATH="$<TARGET_FILE:tutti-net-ib>")
add_dependencies(ib_all_ports tutti-net-ib)

add_executable(ib_verbs_test verbs_test.cpp)
target_include_directories(ib_verbs_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(ib_verbs_test PRIVATE tutti_net_test_host GTest::gtest_main)
target_compile_options(ib_verbs_test PRIVATE -Og)
target_compile_definitions(ib_verbs_test PRIVATE ALL_PORTS_PLUGIN_PATH="$<TARGET_FILE:ib_all_ports>")
add_dependencies(ib_verbs_test ib_all_ports)

add_executable(ib_adapters_test adapters_test.cpp)
target_include_directories(ib_adapters_test PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_include_directories(ib_adapters_test SYSTEM PRIVATE ${IBVERBS_INCLUDE_DIR})
target_link_libraries(ib_adapters_test PRIVATE tutti_net_test_host GTest::gtest_main GTest::gmock)
target_compile_definitions(ib_adapters_test PRIVATE IB_PLUGIN_PATH="$<TARGET_FILE:tutti-net-ib>")
set_target_properties(ib_adapters_test PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(ib_adapters_test tutti-net-ib)

add_test(NAME ib_softroce COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/softroce_test.sh ${PROJECT_BINARY_DIR})
# COST starts it first. Later it would wait for both cores to be free.
set_tests_properties(ib_softroce PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77 PROCESSORS 2 COST 200)
tutti_add_slow_test(ib_softroce_full ${CMAKE_CURRENT_SOURCE_DIR}/softroce_test.sh ${PROJECT_BINARY_DIR} full)
tutti_add_slow_test(ib_softroce ${CMAKE_CURRENT_SOURCE_DIR}/softroce_test.sh ${PROJECT_BINARY_DIR} slow)
tutti_add_slow_test(ib_failover ${CMAKE_CURRENT_SOURCE_DIR}/failover_test.sh ${PROJECT_BINARY_DIR})
