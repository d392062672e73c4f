add_library(tutti_plan STATIC
  algorithms/bruck.cpp
  algorithms/compressed.cpp
  algorithms/direct.cpp
  algorithms/double_tree.cpp
  algorithms/halving_doubling.cpp
  algorithms/in_network.cpp
  algorithms/pairwise.cpp
  algorithms/rails.cpp
  algorithms/recursive_doubling.cpp
  algorithms/ring.cpp
  algorithms/star.cpp
  algorithms/tree.cpp
  algorithms/two_level.cpp
  algorithms/two_level_ring.cpp
  algorithms/two_shot.cpp
  boards.cpp
  builder.cpp
  estimate.cpp
  gpu.cpp
  gpu_estimate.cpp
  gpu_traffic.cpp
  host_estimate.cpp
  planner.cpp
  shape.cpp
  team.cpp
  user_operator.cpp
  verifier.cpp
  verify/expressions.cpp
  verify/form.cpp
  verify/schedule.cpp
  verify/subject.cpp
  verify/symbolic_memory.cpp)
target_include_directories(tutti_plan PUBLIC .. ../include ../../kernels)
# Every algorithm uses the same names for its parts.
set_target_properties(tutti_plan PROPERTIES UNITY_BUILD OFF)
# benchmarks/simgrid adds this folder without the rest of the project.
if(COMMAND tutti_join_sources)
  tutti_join_sources(tutti_plan verifier verif ${untimed_in_demo})
endif()
