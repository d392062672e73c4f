# Part of Tutti's build, or a project of its own that finds an installed Tutti.
if(NOT TARGET tutti::tutti)
  cmake_minimum_required(VERSION 3.22)
  project(tutti_examples LANGUAGES C CXX)
  find_package(tutti 0.1 REQUIRED)
endif()

foreach(source all_reduce.cpp conjugate_gradient.cpp integrate.c mismatch.cpp overlap.cpp sub_groups.cpp survive.cpp)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE tutti::tutti)
endforeach()

find_package(ZLIB)
if(ZLIB_FOUND)
  add_executable(fashion_mnist fashion_mnist/dataset.cpp fashion_mnist/main.cpp fashion_mnist/network.cpp)
  target_link_libraries(fashion_mnist PRIVATE tutti::tutti ZLIB::ZLIB)
  # An unoptimised epoch takes minutes.
  target_compile_options(fashion_mnist PRIVATE -O3)
else()
  message(STATUS "zlib was not found, so the Fashion-MNIST example is left out")
endif()
