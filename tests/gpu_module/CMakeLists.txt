# The CUDA module's own logic, on a mock of the runtime.
if(NOT TARGET tutti-device-cuda)
  return()
endif()
tutti_add_test(gpu_module_test
  SOURCES mock_devices.cpp mock_memory.cpp mock_streams.cpp memory_test.cpp module_test.cpp order_test.cpp
  LIBRARIES tutti_kernel_headers $<TARGET_OBJECTS:tutti_cuda_module>)
add_dependencies(gpu_module_test tutti_cuda_module)
target_include_directories(gpu_module_test PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_include_directories(gpu_module_test SYSTEM PRIVATE
  $<TARGET_PROPERTY:tutti_cuda_runtime,INTERFACE_INCLUDE_DIRECTORIES>)
