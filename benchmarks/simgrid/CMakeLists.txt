# A project of its own, so that Tutti's build needs no SimGrid. `run` builds it.
cmake_minimum_required(VERSION 3.22)
project(tutti_simgrid CXX)
set(CMAKE_CXX_STANDARD 20)

find_library(simgrid simgrid REQUIRED)
add_subdirectory(../../runtime/plan plan)
add_executable(compare child.cpp compare.cpp replay.cpp)
target_link_libraries(compare PRIVATE tutti_plan ${simgrid})
add_executable(gpu_times child.cpp gpu_replay.cpp gpu_times.cpp)
target_link_libraries(gpu_times PRIVATE tutti_plan ${simgrid})
