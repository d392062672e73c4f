if(NOT TARGET tutti-net-ib)
  return()
endif()

tutti_add_test(ib_ports_test SOURCES ports_test.cpp LIBRARIES tutti_ib_core)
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

add_test(NAME ib_softroce COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/softroce_test.sh ${PROJECT_BINARY_DIR})
set_tests_properties(ib_softroce PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77 PROCESSORS 2)
tutti_add_slow_test(ib_softroce_full ${CMAKE_CURRENT_SOURCE_DIR}/softroce_test.sh ${PROJECT_BINARY_DIR} full)
tutti_add_slow_test(ib_softroce ${CMAKE_CURRENT_SOURCE_DIR}/softroce_test.sh ${PROJECT_BINARY_DIR} slow)
