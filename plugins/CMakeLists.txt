# A module that exports tutti_net_v1 and nothing else.
function(tutti_add_plugin name)
  tutti_add_module(${name} ${ARGN})
  # Hidden visibility alone would still export the instances of standard templates.
  set(exports ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/common/exports.map)
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports})
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${exports})
  tutti_precompile_standard_headers(${name})
endfunction()

add_subdirectory(socket)
add_subdirectory(ib)
add_subdirectory(ucx)
add_subdirectory(nccl)
