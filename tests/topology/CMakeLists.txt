if(NOT hwloc_FOUND)
  message(STATUS "hwloc was not found, so the tests of the topology are left out")
  return()
endif()

add_library(mock_vendors MODULE mock_vendors.cpp)
add_library(adapters_plugin MODULE adapters_plugin.cpp)
set_target_properties(mock_vendors adapters_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(adapters_plugin PRIVATE tutti_headers ${CMAKE_DL_LIBS})
target_compile_definitions(adapters_plugin PRIVATE SOCKET_PLUGIN_PATH="$<TARGET_FILE:tutti-net-socket>")

tutti_add_test(topology_test SOURCES machines.cpp topology_test.cpp use_test.cpp
  LIBRARIES tutti_topology tutti_test_job tutti::tutti fmt::fmt ${CMAKE_DL_LIBS})
target_compile_definitions(topology_test PRIVATE MOCK_VENDORS_PATH="$<TARGET_FILE:mock_vendors>"
  ADAPTERS_PATH="$<TARGET_FILE:adapters_plugin>" COMMAND_PATH="$<TARGET_FILE:tutti_launcher>")
add_dependencies(topology_test mock_vendors adapters_plugin tutti_launcher)
