# The benchmark of the folder that `./dev gpu` builds.
add_executable(gpu_bench
  alone.cpp deregistration.cpp main.cpp nccl.cpp pairs.cpp patterns.cpp reductions.cpp rig.cpp sweep.cpp timing.cpp)
target_include_directories(gpu_bench PRIVATE ${PROJECT_SOURCE_DIR}/runtime ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(gpu_bench PRIVATE tutti tutti_kernel_headers Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(gpu_bench PRIVATE $<$<CONFIG:Release>:-O1>)
add_dependencies(gpu_bench tutti-device-emulated tutti-net-socket)

add_custom_target(gpu_kit DEPENDS gpu_bench device_test)
foreach(target nccl_gpu_program tutti_nccl tutti_rccl tutti_python tutti_torch)
  if(TARGET ${target})
    add_dependencies(gpu_kit ${target})
  endif()
endforeach()

if(TARGET tutti_torch)
  add_test(NAME gpu_kit_training COMMAND ${TUTTI_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/training.py tutti cpu)
  set_tests_properties(gpu_kit_training PROPERTIES TIMEOUT 300 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python")
endif()

add_test(NAME gpu_bench COMMAND gpu_bench emulated device graph send deregister staged reductions alone sweep)
set_tests_properties(gpu_bench PROPERTIES TIMEOUT 300)
