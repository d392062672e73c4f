# Not installed, and apart from the real modules, so that only the tests find them.
set(driver_folder ${PROJECT_BINARY_DIR}/lib/tutti-test)
function(tutti_add_test_driver name)
  add_library(${name} MODULE ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
  target_link_libraries(${name} PRIVATE tutti_kernel_headers Threads::Threads)
  target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map)
  target_compile_options(${name} PRIVATE -O1)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${driver_folder})
  add_dependencies(device_test ${name})
endfunction()

tutti_add_test(device_test
  SOURCES collectives_test.cpp compression_test.cpp cpp_api_test.cpp device_trial.cpp endings_test.cpp
    faults_test.cpp fused_test.cpp
    gpu_job.cpp in_network_test.cpp memory_test.cpp order_test.cpp ranks_test.cpp registration_test.cpp routes_test.cpp
    counters_test.cpp scans_test.cpp streams_test.cpp transfers_test.cpp
  LIBRARIES tutti tutti_failing_new tutti_test_compressed_call tutti_test_job tutti_test_exercise tutti_kernel_headers
    ${CMAKE_DL_LIBS}
  # Sweeps over kinds and sizes, which would take it 15 minutes. GpuRanks, GpuScans and the others take the same paths.
  NOT_UNDER_TSAN GpuCollectives.* HostsWithAdapters.Long* *EveryKindIs* *EveryProtocol* *OneLaunch* *NoPayload* *1024*)
target_include_directories(device_test PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_compile_definitions(device_test PRIVATE TUTTI_HAS_HWLOC=$<BOOL:${hwloc_FOUND}>)
# Optimising the tests' own code takes longer than it saves.
target_compile_options(device_test PRIVATE $<$<CONFIG:Release>:-O1>)
# The other sources' variables would hide its constants.
set_source_files_properties(registration_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(tutti_emulated_gpu OBJECT emulated_block.cpp emulated_fibers.cpp emulated_grid.cpp emulated_kernel.cpp
  emulated_memory.cpp emulated_pages.cpp emulated_queues.cpp emulated_weak_memory.cpp)
target_include_directories(tutti_emulated_gpu PUBLIC ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(tutti_emulated_gpu PUBLIC tutti_kernel_headers)
target_compile_definitions(tutti_emulated_gpu PUBLIC TUTTI_EMULATED_GPU)
set_source_files_properties(emulated_kernel.cpp PROPERTIES COMPILE_OPTIONS -O1)
if(TUTTI_SANITIZE MATCHES thread)
  # It reports the C library for freeing a dynamic module's thread-local storage.
  target_compile_options(tutti_emulated_gpu PUBLIC -ftls-model=initial-exec)
  # These touch only their own thread's memory, and switch lanes millions of times.
  set_source_files_properties(emulated_block.cpp emulated_fibers.cpp PROPERTIES
    COMPILE_OPTIONS -fno-sanitize=thread SKIP_UNITY_BUILD_INCLUSION ON)
  # It finds a missing order without a write that lands late.
  set_tests_properties(device_test PROPERTIES ENVIRONMENT TUTTI_TEST_STRONG_MEMORY=1)
endif()
tutti_add_test_driver(tutti-device-emulated emulated_module.cpp)
target_link_libraries(tutti-device-emulated PRIVATE tutti_emulated_gpu)
tutti_add_test(emulator_test
  SOURCES emulated_module.cpp emulator_block_test.cpp emulator_memory_test.cpp emulator_queues_test.cpp
  LIBRARIES tutti_emulated_gpu)
tutti_add_test(fences_test SOURCES fences_test.cpp LIBRARIES tutti_emulated_gpu)
tutti_add_test(fused_flags_test SOURCES fused_flags_test.cpp LIBRARIES tutti_emulated_gpu)

foreach(plugin device switch)
  tutti_add_test_driver(tutti-net-${plugin} ${plugin}_plugin.cpp)
  target_link_libraries(tutti-net-${plugin} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
target_link_libraries(tutti-net-switch PRIVATE tutti_test_reference)
add_dependencies(device_test tutti-net-socket)

foreach(backend cuda hip)
  if(TARGET tutti-device-${backend})
    tutti_add_test_driver(tutti-test-driver-${backend} gpu_driver.cpp gpu_virtual_memory.cpp)
    target_link_libraries(tutti-test-driver-${backend} PRIVATE tutti_${backend}_runtime)
    add_dependencies(device_test tutti-device-${backend})
  endif()
endforeach()
