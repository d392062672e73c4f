find_path(IBVERBS_INCLUDE_DIR infiniband/verbs.h)
find_library(IBVERBS_LIBRARY ibverbs)
if(IBVERBS_INCLUDE_DIR AND IBVERBS_LIBRARY)
  # The newest of the functions that the plugin calls.
  include(CheckLibraryExists)
  check_library_exists(${IBVERBS_LIBRARY} ibv_is_fork_initialized "" IBVERBS_IS_RECENT)
endif()
if(NOT IBVERBS_IS_RECENT)
  message(STATUS "No recent libibverbs (libibverbs-dev) was found, so the ib plugin is left out")
  return()
endif()

add_library(tutti_ib_core STATIC channel.cpp diagnosis.cpp failover.cpp gid.cpp greeter.cpp handle.cpp lane.cpp memory.cpp path.cpp
            port.cpp rail.cpp settings.cpp)
target_include_directories(tutti_ib_core SYSTEM PUBLIC ${IBVERBS_INCLUDE_DIR})
target_link_libraries(tutti_ib_core PUBLIC tutti_headers Threads::Threads ${IBVERBS_LIBRARY})
tutti_precompile_standard_headers(tutti_ib_core)

tutti_add_plugin(tutti-net-ib plugin.cpp)
target_link_libraries(tutti-net-ib PRIVATE tutti_ib_core)
