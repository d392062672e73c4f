cmake_minimum_required(VERSION 3.22)
project(tutti VERSION 0.1.0 DESCRIPTION "Collective communication over host, CUDA and HIP buffers" LANGUAGES C CXX)

include(cmake/build_settings.cmake)

add_subdirectory(kernels)
add_subdirectory(runtime)
add_subdirectory(plugins)
add_subdirectory(launcher)
add_subdirectory(bindings)
if(TUTTI_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
include(cmake/package.cmake)

if(TUTTI_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
