# The device modules. Only kernels.cu goes through a GPU compiler, by a custom command: CMake's own HIP language does
# not find Debian's layout, and its CUDA language would add seconds to every configure. With TUTTI_WERROR, a
# register spill fails the build.
if(TUTTI_SANITIZE)
  set(wants_gpu OFF)
else()
  set(wants_gpu ON)
endif()
option(TUTTI_GPU "Build the CUDA and HIP modules where their toolkits are found" ${wants_gpu})
include(gpu_architectures.cmake)
if(NOT TUTTI_GPU)
  message(STATUS "TUTTI_GPU is off: the CUDA and HIP modules are left out")
  return()
endif()

# COMPILER is the start of the command, and CHECK a command to run after it. tutti_<backend>_runtime must exist.
function(tutti_add_device_module backend)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "ARCHITECTURES;SOURCES;COMPILER;CHECK")
  set(source ${PROJECT_SOURCE_DIR}/kernels/gpu/kernels.cu)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${backend})
  set(object ${folder}/kernels.o)
  file(MAKE_DIRECTORY ${folder})
  file(GLOB headers ${PROJECT_SOURCE_DIR}/kernels/gpu/*.h ${PROJECT_SOURCE_DIR}/kernels/scalar/*.h)
  add_custom_command(OUTPUT ${object}
    COMMAND ${arg_COMPILER} -std=c++20 -O2 -I${PROJECT_SOURCE_DIR}/kernels -I${PROJECT_SOURCE_DIR}/runtime/include
            -c ${source} -o ${object}
    COMMAND ${arg_CHECK}
    DEPENDS ${source} ${headers}
    WORKING_DIRECTORY ${folder}
    COMMENT "Building the ${backend} kernels"
    VERBATIM)
  # As objects, so that a test can link them with a mock of the runtime.
  add_library(tutti_${backend}_module OBJECT
    gpu_graphs.cpp gpu_memory.cpp gpu_module.cpp gpu_order.cpp gpu_sharing.cpp ${arg_SOURCES})
  target_include_directories(tutti_${backend}_module PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
  target_link_libraries(tutti_${backend}_module PRIVATE tutti_kernel_headers tutti_${backend}_runtime)
  set(name tutti-device-${backend})
  tutti_add_module(${name} ${object})
  target_link_libraries(${name} PRIVATE tutti_${backend}_module tutti_${backend}_runtime)
  target_link_options(${name} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/runtime/exports.map LINKER:-z,defs)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX INSTALL_RPATH_USE_LINK_PATH ON
    TUTTI_ARCHITECTURES "${arg_ARCHITECTURES}" TUTTI_CODE_FOLDER ${folder})
endfunction()

# It looks in CUDAToolkit_ROOT, CUDA_PATH, PATH and /usr/local/cuda.
find_package(CUDAToolkit 12 QUIET)
set(architectures "")
if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  tutti_cuda_architectures(architectures)
endif()
if(architectures)
  add_library(tutti_cuda_runtime INTERFACE)
  target_include_directories(tutti_cuda_runtime SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(tutti_cuda_runtime INTERFACE
    ${CUDA_cudart_static_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} rt)
  # One PTX serves them all, since the kernels use no instruction of a later architecture.
  list(GET architectures 0 oldest)
  list(JOIN architectures ,sm_ machines)
  set(flags --gpu-architecture=compute_${oldest} --gpu-code=compute_${oldest},sm_${machines} -Xptxas=--warn-on-spills)
  if(TUTTI_WERROR)
    list(APPEND flags -Xptxas=--warning-as-error)
  endif()
  # A test reads the machine code, and needs to know which source line each instruction is from.
  if(TUTTI_BUILD_TESTS)
    list(APPEND flags --keep --generate-line-info)
  endif()
  tutti_add_device_module(cuda ARCHITECTURES ${architectures} SOURCES gpu_cuda.cpp gpu_cuda_virtual.cpp
    COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} --fmad=false -Xcompiler=-fPIC,-fvisibility=hidden)
else()
  message(STATUS "No CUDA Toolkit 12 or later found: the CUDA module is left out")
endif()

find_program(TUTTI_HIPCC hipcc PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES bin)
find_path(TUTTI_HIP_INCLUDE_DIR hip/hip_runtime_api.h PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES include)
find_library(TUTTI_HIP_LIBRARY amdhip64 PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES lib)
# Where it finds nvcc, hipcc would otherwise compile for NVIDIA.
set(hipcc ${CMAKE_COMMAND} -E env HIP_PLATFORM=amd ${TUTTI_HIPCC})
set(architectures "")
if(TUTTI_HIPCC AND TUTTI_HIP_INCLUDE_DIR AND TUTTI_HIP_LIBRARY)
  tutti_hip_architectures(architectures ${hipcc})
endif()
if(architectures)
  add_library(tutti_hip_runtime INTERFACE)
  target_include_directories(tutti_hip_runtime SYSTEM INTERFACE ${TUTTI_HIP_INCLUDE_DIR})
  # CMake never names /usr/include, which a compiler with a sysroot does not search.
  target_compile_options(tutti_hip_runtime INTERFACE -idirafter${TUTTI_HIP_INCLUDE_DIR})
  target_compile_definitions(tutti_hip_runtime INTERFACE __HIP_PLATFORM_AMD__)
  target_link_libraries(tutti_hip_runtime INTERFACE ${TUTTI_HIP_LIBRARY})
  list(TRANSFORM architectures PREPEND --offload-arch= OUTPUT_VARIABLE flags)
  if(TUTTI_WERROR OR TUTTI_BUILD_TESTS)
    list(APPEND flags -save-temps)
  endif()
  # With -save-temps, the assembler warns about DWARF 5's checksums.
  if(TUTTI_BUILD_TESTS)
    list(APPEND flags -gdwarf-4 -gline-tables-only)
  endif()
  set(check "")
  if(TUTTI_WERROR)
    list(JOIN architectures , machines)
    set(check ${CMAKE_COMMAND} -DARCHITECTURES=${machines} -P ${CMAKE_CURRENT_SOURCE_DIR}/gpu_spills.cmake)
  endif()
  tutti_add_device_module(hip ARCHITECTURES ${architectures} SOURCES gpu_hip.cpp
    COMPILER ${hipcc} ${flags} -x hip -ffp-contract=off -fPIC -fvisibility=hidden
    CHECK ${check})
else()
  message(STATUS "No working hipcc and HIP runtime found: the HIP module is left out")
endif()
