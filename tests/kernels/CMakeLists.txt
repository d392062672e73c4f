find_package(hwy REQUIRED)

# Include as "kernels/reference.h".
add_library(tutti_test_reference STATIC reference.cpp reference_elements.cpp)
target_include_directories(tutti_test_reference PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tutti_test_reference PUBLIC tutti_headers)

tutti_add_test(kernel_tests
  SOURCES average_test.cpp compression_test.cpp reduce_test.cpp copy_test.cpp numbers_test.cpp gpu_bodies_test.cpp
  LIBRARIES tutti_cpu_kernels tutti_test_reference hwy::hwy)
# Optimising the tests' own code takes longer than it saves.
target_compile_options(kernel_tests PRIVATE $<$<CONFIG:Release>:-O1>)

add_executable(tutti-kernel-bench kernel_bench.cpp)
target_link_libraries(tutti-kernel-bench PRIVATE tutti_cpu_kernels tutti_test_reference)
