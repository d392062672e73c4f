# The device modules. Only the kernel goes through a GPU compiler, by a custom command: CMake's own HIP language does
# not find Debian's layout, and its CUDA language would add seconds to every configure.
if(TUTTI_SANITIZE)
  set(wants_gpu OFF)
else()
  set(wants_gpu ON)
endif()
option(TUTTI_GPU "Build the CUDA and HIP modules where their toolkits are found" ${wants_gpu})
set(TUTTI_CUDA_ARCHITECTURES 80 CACHE STRING "Compute capabilities to compile for; the last also gets PTX")
set(TUTTI_HIP_ARCHITECTURES gfx90a CACHE STRING "AMD GPUs to compile for")
if(NOT TUTTI_GPU)
  message(STATUS "TUTTI_GPU is off: the CUDA and HIP modules are left out")
  return()
endif()

# The arguments after the backend are its compiler's command. tutti_<backend>_runtime must exist.
function(tutti_add_device_module backend)
  set(source ${PROJECT_SOURCE_DIR}/kernels/gpu/stage_kernel.cu)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/stage_kernel_${backend}.o)
  file(GLOB headers ${PROJECT_SOURCE_DIR}/kernels/gpu/*.h ${PROJECT_SOURCE_DIR}/kernels/scalar/*.h)
  add_custom_command(OUTPUT ${object}
    COMMAND ${ARGN} -std=c++20 -O2 -I${PROJECT_SOURCE_DIR}/kernels -I${PROJECT_SOURCE_DIR}/runtime/include
            -c ${source} -o ${object}
    DEPENDS ${source} ${headers}
    COMMENT "Building the ${backend} kernel"
    VERBATIM)
  set(name tutti-device-${backend})
  tutti_add_module(${name} gpu_module.cpp ${object})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
  target_link_libraries(${name} PRIVATE tutti_kernel_headers tutti_${backend}_runtime)
  target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map LINKER:-z,defs)
  set_target_properties(${name} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()

# It looks in CUDAToolkit_ROOT, CUDA_PATH, PATH and /usr/local/cuda.
find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  add_library(tutti_cuda_runtime INTERFACE)
  target_include_directories(tutti_cuda_runtime SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(tutti_cuda_runtime INTERFACE
    ${CUDA_cudart_static_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} rt)
  set(targets "")
  foreach(architecture IN LISTS TUTTI_CUDA_ARCHITECTURES)
    list(APPEND targets -gencode=arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  list(GET TUTTI_CUDA_ARCHITECTURES -1 newest)
  tutti_add_device_module(cuda ${CUDAToolkit_NVCC_EXECUTABLE} ${targets}
    -gencode=arch=compute_${newest},code=compute_${newest} --fmad=false -Xcompiler=-fPIC,-fvisibility=hidden)
else()
  message(STATUS "No CUDA Toolkit 12 or later found: the CUDA module is left out")
endif()

find_program(TUTTI_HIPCC hipcc PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES bin)
find_path(TUTTI_HIP_INCLUDE_DIR hip/hip_runtime_api.h PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES include)
find_library(TUTTI_HIP_LIBRARY amdhip64 PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES lib)
if(TUTTI_HIPCC AND TUTTI_HIP_INCLUDE_DIR AND TUTTI_HIP_LIBRARY)
  add_library(tutti_hip_runtime INTERFACE)
  target_include_directories(tutti_hip_runtime SYSTEM INTERFACE ${TUTTI_HIP_INCLUDE_DIR})
  target_compile_definitions(tutti_hip_runtime INTERFACE __HIP_PLATFORM_AMD__)
  target_link_libraries(tutti_hip_runtime INTERFACE ${TUTTI_HIP_LIBRARY})
  list(TRANSFORM TUTTI_HIP_ARCHITECTURES PREPEND --offload-arch= OUTPUT_VARIABLE targets)
  # Where it finds nvcc, hipcc would otherwise compile for NVIDIA.
  tutti_add_device_module(hip ${CMAKE_COMMAND} -E env HIP_PLATFORM=amd ${TUTTI_HIPCC} ${targets}
    -x hip -ffp-contract=off -fPIC -fvisibility=hidden)
else()
  message(STATUS "No hipcc and HIP runtime found: the HIP module is left out")
endif()
