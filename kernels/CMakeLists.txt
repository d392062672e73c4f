find_package(hwy REQUIRED)

# scalar/ and gpu/, which are headers alone.
add_library(tutti_kernel_headers INTERFACE)
target_include_directories(tutti_kernel_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(tutti_kernel_headers INTERFACE tutti_headers)

add_library(tutti_cpu_kernels STATIC cpu/average.cpp cpu/compression.cpp cpu/copy.cpp cpu/reduce.cpp cpu/scale.cpp)
target_link_libraries(tutti_cpu_kernels PUBLIC tutti_kernel_headers PRIVATE hwy::hwy)
# The loops are vectorised by hand, so -O3 would only make them larger and slower to compile. Those of the average are not.
target_compile_options(tutti_cpu_kernels PRIVATE $<$<CONFIG:Release>:-O2>)
set_source_files_properties(cpu/average.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
if(TUTTI_SANITIZE)
  # Instrumented vector code is slow to compile, and the targets share their source.
  target_compile_definitions(tutti_cpu_kernels PUBLIC TUTTI_ONE_SIMD_TARGET=HWY_AVX2)
  target_compile_options(tutti_cpu_kernels PRIVATE -O1 -g1)
elseif(TUTTI_DEMO)
  include(CheckCXXSourceRuns)
  set(CMAKE_REQUIRED_LIBRARIES hwy::hwy)
  foreach(simd HWY_AVX3 HWY_AVX2)
    check_cxx_source_runs("#include <hwy/targets.h>\nint main() { return !(hwy::SupportedTargets() & ${simd}); }" TUTTI_HAS_${simd})
    if(TUTTI_HAS_${simd})
      target_compile_definitions(tutti_cpu_kernels PUBLIC TUTTI_ONE_SIMD_TARGET=${simd})
      break()
    endif()
  endforeach()
endif()
# These checks would keep every vector temporary in memory.
if(TUTTI_SANITIZE MATCHES address)
  target_compile_options(tutti_cpu_kernels PRIVATE -fno-sanitize-address-use-after-scope)
endif()
if(TUTTI_SANITIZE MATCHES undefined)
  target_compile_options(tutti_cpu_kernels PRIVATE -fno-sanitize=null,alignment,object-size,pointer-overflow)
endif()
# Highway includes compression.cpp and reduce.cpp in themselves, once for each target.
set_target_properties(tutti_cpu_kernels PROPERTIES UNITY_BUILD OFF)
