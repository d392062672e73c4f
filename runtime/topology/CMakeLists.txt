# What libtutti and the `tutti` command share. cpus.cpp and interfaces.cpp need the runtime, and are in tutti_base.
add_library(tutti_topology STATIC
  adapter_probe.cpp amd_probe.cpp discover.cpp home.cpp nvidia_probe.cpp placement.cpp ring_order.cpp
  runtime_probe.cpp topology.cpp)
target_include_directories(tutti_topology PUBLIC ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(tutti_topology PRIVATE tutti_base)
# It runs once in a process.
target_compile_options(tutti_topology PRIVATE -O1)
set_target_properties(tutti_topology PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

find_package(PkgConfig REQUIRED)
pkg_check_modules(hwloc IMPORTED_TARGET hwloc>=2.1)
if(hwloc_FOUND)
  target_sources(tutti_topology PRIVATE hwloc_probe.cpp)
  target_link_libraries(tutti_topology PRIVATE PkgConfig::hwloc)
else()
  target_sources(tutti_topology PRIVATE no_hwloc.cpp)
  message(STATUS "hwloc was not found, so ranks are placed without regard to the topology")
endif()
