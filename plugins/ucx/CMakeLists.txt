# Only the headers are needed: the plugin opens libucp itself.
find_path(UCX_INCLUDE_DIR ucp/api/ucp.h)
if(UCX_INCLUDE_DIR)
  file(STRINGS ${UCX_INCLUDE_DIR}/ucp/api/ucp.h ucx_is_recent REGEX UCP_OP_ATTR_FIELD_MEMH)
endif()
if(NOT ucx_is_recent)
  message(STATUS "UCX 1.13 or later (libucx-dev) was not found, so the ucx plugin is left out")
  return()
endif()

tutti_add_plugin(tutti-net-ucx adapters.cpp connection.cpp library.cpp lifetime.cpp plugin.cpp worker.cpp)
target_include_directories(tutti-net-ucx SYSTEM PRIVATE ${UCX_INCLUDE_DIR})
target_link_libraries(tutti-net-ucx PRIVATE ${CMAKE_DL_LIBS})
