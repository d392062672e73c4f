# Which GPUs to compile for. A list that the user gives is taken as it is, so an unknown name in it fails the build.
set(TUTTI_CUDA_ARCHITECTURES "" CACHE STRING
  "Compute capabilities to compile for; the oldest also gets PTX. Empty: 80, 90 and 100, as far as nvcc has them")
set(TUTTI_HIP_ARCHITECTURES "" CACHE STRING
  "AMD GPUs to compile for. Empty: gfx90a and gfx942, as far as hipcc has them")

function(tutti_cuda_architectures out)
  set(chosen ${TUTTI_CUDA_ARCHITECTURES})
  if(NOT chosen)
    execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
    foreach(architecture 80 90 100)
      if(known MATCHES "sm_${architecture}\n")
        list(APPEND chosen ${architecture})
      else()
        message(STATUS "This nvcc does not compile for sm_${architecture}, which is left out")
      endif()
    endforeach()
  endif()
  list(SORT chosen COMPARE NATURAL)
  set(${out} ${chosen} PARENT_SCOPE)
endfunction()

# The arguments after `out` start hipcc.
function(tutti_hip_architectures out)
  set(chosen ${TUTTI_HIP_ARCHITECTURES})
  if(NOT chosen)
    foreach(architecture gfx90a gfx942)
      # It only prints its commands, and some versions exit with 0 after an error.
      execute_process(COMMAND ${ARGN} --offload-arch=${architecture} "-###" -x hip -c /dev/null
        RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE said)
      if(status EQUAL 0 AND NOT said MATCHES "error: ")
        list(APPEND chosen ${architecture})
      else()
        message(STATUS "This hipcc does not compile for ${architecture}, which is left out")
      endif()
    endforeach()
  endif()
  set(${out} ${chosen} PARENT_SCOPE)
endfunction()
