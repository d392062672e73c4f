# Plugins for tests alone, in a folder that the loader does not search by itself.
set(folder ${CMAKE_CURRENT_BINARY_DIR}/plugins)
add_custom_target(test_plugins)
function(add_test_plugin name sources)
  add_library(test-${name} MODULE ${sources})
  target_compile_definitions(test-${name} PRIVATE ${ARGN})
  target_link_libraries(test-${name} PRIVATE tutti_headers Threads::Threads)
  set_target_properties(test-${name} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${folder} UNITY_BUILD OFF)
  add_dependencies(test_plugins test-${name})
endfunction()

foreach(version RANGE 8 12)
  add_test_plugin(nccl-net-v${version} strict_nccl_plugin.c VERSION=${version})
  add_test_plugin(nccl-net-collnet-v${version} "strict_nccl_plugin.c;strict_collnet.c" VERSION=${version})
  set(options)
  if(version GREATER 8 AND version LESS 12)
    set(options --gtest_filter=Table.*:*.CrossBetween*:*.StayUntil*:*.AKilledPeer*)
  endif()
  tutti_add_conformance_test(net_nccl_v${version} tutti-nccl-adapter OPTIONS ${options}
                             SETTINGS TUTTI_NCCL_PLUGIN_FILE=${folder}/libnccl-net-v${version}.so)
endforeach()

add_test_plugin(nccl-net-v7 old_nccl_plugin.c)
add_test_plugin(nccl-net-deviceless strict_nccl_plugin.c VERSION=11 FAULT=NO_DEVICE)
add_test_plugin(nccl-net-driverless strict_nccl_plugin.c VERSION=9 FAULT=FAILED_INIT)
add_test_plugin(nccl-net-incomplete strict_nccl_plugin.c VERSION=12 FAULT=NO_TEST)
add_test_plugin(nccl-net-unpinned strict_nccl_plugin.c VERSION=10 FAULT=NO_LOCKED_MEMORY)
add_test_plugin(nccl-net-twin strict_nccl_plugin.c VERSION=12 TWO_ADAPTERS)
add_test_plugin(nccl-net-cuda strict_nccl_plugin.c VERSION=12 NEEDS_CUDA)
target_link_options(test-nccl-net-cuda PRIVATE LINKER:-soname,libcuda.so.1)
add_test_plugin(tutti-net-future faulty_plugin.c FAULT=WRONG_ABI)
add_test_plugin(tutti-net-probeless faulty_plugin.c FAULT=NO_PROBE)
add_test_plugin(tutti-net-stuck faulty_plugin.c FAULT=STUCK_CONNECTION)
add_test_plugin(tutti-net-empty faulty_plugin.c FAULT=NO_DEVICE)
add_test_plugin(tutti-net-patchy faulty_plugin.c FAULT=NO_DEVICE_ON_HOST_1)

tutti_add_test(plugin_choice_test SOURCES choice_test.cpp adapter_test.cpp failover_test.cpp
               LIBRARIES tutti::tutti tutti_test_job tutti_test_exercise tutti_net_test_host)
target_compile_definitions(plugin_choice_test PRIVATE TEST_PLUGINS="${folder}")
add_dependencies(plugin_choice_test test_plugins tutti-nccl-adapter)

tutti_add_test(nccl_adapter_test SOURCES closing_test.cpp device_message_test.cpp reduction_test.cpp
               LIBRARIES tutti_net_test_host GTest::gmock)
target_compile_definitions(nccl_adapter_test PRIVATE TEST_PLUGINS="${folder}"
                           MODULE_FOLDER="$<TARGET_FILE_DIR:tutti-nccl-adapter>")
add_dependencies(nccl_adapter_test test_plugins tutti-nccl-adapter)
