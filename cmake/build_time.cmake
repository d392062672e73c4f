# What keeps builds short. Most of a compile goes into headers, so sources either share a unity file or read the standard
# library precompiled. Code on the data path takes the second way, which leaves its machine code as it is.

# GCC spends up to a tenth of its time collecting garbage. With this limit it rarely does.
cmake_host_system_information(RESULT machine QUERY TOTAL_PHYSICAL_MEMORY NUMBER_OF_LOGICAL_CORES)
list(JOIN machine " / " memory_per_core)
math(EXPR mib_per_core "${memory_per_core}")
if(mib_per_core GREATER 6000)
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1048576>)
endif()

# Moves the target's sources that match a regular expression into one unity file, which is compiled with the further
# arguments. Call it once the target has all its settings. Their objects are linked after the target's own, so that the
# linker prefers the target's copy of an inline function to a less optimised one.
function(tutti_join_sources target group pattern)
  get_target_property(joined ${target} SOURCES)
  set(others ${joined})
  list(FILTER joined INCLUDE REGEX "^(${pattern})[^.]*\\.cpp$")
  list(REMOVE_ITEM others ${joined})
  set(part ${target}_${group})
  add_library(${part} OBJECT ${joined})
  foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES LINK_LIBRARIES)
    get_property(value TARGET ${target} PROPERTY ${property})
    set_property(TARGET ${part} PROPERTY ${property} ${value})
  endforeach()
  target_compile_options(${part} PRIVATE ${ARGN})
  set_target_properties(${part} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  set_property(TARGET ${target} PROPERTY SOURCES ${others})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL OBJECT_LIBRARY)
    target_link_libraries(${target} INTERFACE $<TARGET_OBJECTS:${part}>)
    add_dependencies(${target} ${part})
  else()
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${part}>)
  endif()
endfunction()

# For libraries that are compiled with the build type's own flags. Unity builds have too few files to gain from it.
function(tutti_precompile_standard_headers)
  if(CMAKE_UNITY_BUILD)
    return()
  endif()
  if(NOT TARGET tutti_standard_headers)
    file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
    add_library(tutti_standard_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
    target_precompile_headers(tutti_standard_headers PRIVATE <algorithm> <array> <atomic> <chrono> <cmath> <functional>
      <list> <map> <memory> <mutex> <optional> <set> <span> <stdexcept> <string> <thread> <vector>)
  endif()
  foreach(target IN LISTS ARGN)
    target_precompile_headers(${target} REUSE_FROM tutti_standard_headers)
  endforeach()
endfunction()
