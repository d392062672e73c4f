# libnccl.so.2 and librccl.so.1. They have a folder of their own, so that they replace the real ones only on request.
add_library(tutti_nccl_objects OBJECT
  calls.cpp collective_api.cpp communicator.cpp communicator_api.cpp failure.cpp group_call.cpp lifecycle.cpp memory.cpp
  refusal.cpp snapshot.cpp tasks.cpp transfers.cpp world.cpp)
set_target_properties(tutti_nccl_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(tutti_nccl_objects PRIVATE tutti_headers fmt::fmt)

# `folder` lies in the build tree's lib.
function(tutti_add_nccl_library target name version backend folder)
  set(sources ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  add_library(${target} SHARED ${sources}/backend.cpp)
  target_compile_definitions(${target} PRIVATE TUTTI_NCCL_BACKEND="${backend}")
  target_link_libraries(${target} PRIVATE tutti_nccl_objects tutti fmt::fmt Threads::Threads)
  # nodelete: the thread of a non-blocking init must outlive a dlclose.
  target_link_options(${target} PRIVATE LINKER:--version-script=${sources}/exports.map LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/${folder} BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN/..")
endfunction()

tutti_add_nccl_library(tutti_nccl nccl 2 cuda tutti-nccl)
tutti_add_nccl_library(tutti_rccl rccl 1 hip tutti-nccl)
install(TARGETS tutti_nccl tutti_rccl LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/tutti-nccl)
