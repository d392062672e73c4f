# These hold bindings/nccl to NCCL's own header, which includes CUDA's.
find_path(NCCL_INCLUDE_DIR nccl.h PATHS /usr/local/cuda/include)
find_path(NCCL_CUDA_INCLUDE_DIR cuda_runtime.h HINTS ${NCCL_INCLUDE_DIR} PATHS /usr/local/cuda/include)
find_library(NCCL_LIBRARY nccl HINTS ${NCCL_INCLUDE_DIR}/../lib PATHS /usr/local/cuda/lib64 /usr/local/cuda/lib)
if(NCCL_INCLUDE_DIR AND NCCL_CUDA_INCLUDE_DIR)
  file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h is_recent REGEX "NCCL_SHRINK_ABORT")
endif()
if(NOT is_recent)
  set(reason "No nccl.h of version 2.27 or later, or no cuda_runtime.h, was found")
  message(STATUS "${reason}: the tests of NCCL's API are skipped")
  add_test(NAME nccl_api_test COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${reason}.")
  set_tests_properties(nccl_api_test PROPERTIES SKIP_REGULAR_EXPRESSION Skipped)
  return()
endif()

add_test(NAME nccl_symbols_test COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/symbols_test.sh
  ${NCCL_INCLUDE_DIR}/nccl.h ${NCCL_LIBRARY} $<TARGET_FILE:tutti_nccl> $<TARGET_FILE:tutti_rccl>)

add_library(nccl_checks OBJECT checks.c)
target_include_directories(nccl_checks SYSTEM PUBLIC ${NCCL_INCLUDE_DIR} ${NCCL_CUDA_INCLUDE_DIR})
target_compile_options(nccl_checks PUBLIC -Og)
target_link_libraries(nccl_checks PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
# RUNPATH, which LD_LIBRARY_PATH overrides, rather than RPATH.
target_link_options(nccl_checks INTERFACE LINKER:--enable-new-dtags)

add_executable(nccl_program collectives.c communicators.c one_process.c program.c)
target_compile_definitions(nccl_program PRIVATE _GNU_SOURCE)
target_link_libraries(nccl_program PRIVATE nccl_checks $<IF:$<BOOL:${NCCL_LIBRARY}>,${NCCL_LIBRARY},tutti_nccl>)
add_dependencies(nccl_program tutti_nccl tutti_rccl)

# Further arguments name scenarios. ASan's own library need not come first, since these replace none of its functions.
function(add_program_test name replacement)
  add_test(NAME ${name} COMMAND env ${replacement} $<TARGET_FILE:nccl_program> ${ARGN})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900
    ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;CUDA_VISIBLE_DEVICES=-1;HIP_VISIBLE_DEVICES=-1"
    ENVIRONMENT_MODIFICATION "ASAN_OPTIONS=path_list_append:verify_asan_link_order=0")
endfunction()

add_program_test(nccl_library_path_test LD_LIBRARY_PATH=$<TARGET_FILE_DIR:tutti_nccl>)
add_program_test(nccl_preload_test LD_PRELOAD=$<TARGET_FILE:tutti_nccl>
  every_collective_moves_its_blocks one_thread_drives_all_ranks)
add_program_test(rccl_preload_test LD_PRELOAD=$<TARGET_FILE:tutti_rccl>
  every_collective_moves_its_blocks rccl_all_to_alls_move_their_blocks rccl_moves_float8_but_does_not_reduce_it)

tutti_add_test(nccl_order_test SOURCES order_test.cpp LIBRARIES tutti_failing_new nccl_checks tutti_nccl)
set_tests_properties(nccl_order_test PROPERTIES
  ENVIRONMENT "TUTTI_SOCKET_IFNAME=lo;TUTTI_TIMEOUT=60;TUTTI_DEBUG=none;CUDA_VISIBLE_DEVICES=-1")

# A third copy of the library, for the emulated device. LD_LIBRARY_PATH puts the real GPU's in its place.
tutti_add_nccl_library(tutti_nccl_emulated nccl 2 emulated tutti-test/nccl)
add_executable(nccl_gpu_program gpu_program.cpp)
target_include_directories(nccl_gpu_program PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(nccl_gpu_program PRIVATE nccl_checks tutti_nccl_emulated tutti tutti_kernel_headers)

function(add_gpu_test name driver setting)
  add_dependencies(nccl_gpu_program ${driver})
  add_test(NAME ${name} COMMAND nccl_gpu_program $<TARGET_FILE:${driver}>)
  # The ranks' kernels wait for each other, so their streams must not share a hardware queue.
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77
    ENVIRONMENT "${setting};CUDA_DEVICE_MAX_CONNECTIONS=32")
endfunction()

add_gpu_test(nccl_emulated_test tutti-device-emulated TUTTI_PLUGIN_PATH=$<TARGET_FILE_DIR:tutti-device-emulated>)
if(TARGET tutti-device-cuda)
  add_gpu_test(nccl_cuda_test tutti-test-driver-cuda LD_LIBRARY_PATH=$<TARGET_FILE_DIR:tutti_nccl>)
endif()

add_executable(nccl_clients clients.cpp client_nccl_tests.cpp client_pytorch.cpp client_vllm.cpp)
target_include_directories(nccl_clients PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(nccl_clients PRIVATE nccl_checks tutti_nccl_emulated tutti)
add_dependencies(nccl_clients tutti-device-emulated tutti-net-socket)
# The second sends everything through the proxy and the socket plugin.
foreach(disable 0 1)
  add_test(NAME nccl_clients_test.shm_disable_${disable} COMMAND env NCCL_SHM_DISABLE=${disable}
    NCCL_P2P_DISABLE=${disable} $<TARGET_FILE:nccl_clients> $<TARGET_FILE:tutti-device-emulated>)
  set_tests_properties(nccl_clients_test.shm_disable_${disable} PROPERTIES TIMEOUT 900
    ENVIRONMENT "TUTTI_PLUGIN_PATH=$<TARGET_FILE_DIR:tutti-device-emulated>;NCCL_SOCKET_IFNAME=lo")
endforeach()
