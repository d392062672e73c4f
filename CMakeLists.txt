cmake_minimum_required(VERSION 3.22)
# tutti.hpp needs C++20, but a C project that fetches Tutti must not be made to enable C++.
set(users_have_cxx ${CMAKE_CXX_COMPILER_LOADED})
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
if(users_have_cxx)
  target_compile_features(tutti INTERFACE cxx_std_20)
endif()
include(cmake/package.cmake)

if(TUTTI_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
