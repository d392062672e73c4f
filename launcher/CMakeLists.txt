find_package(Boost REQUIRED COMPONENTS program_options CONFIG)
find_package(nlohmann_json REQUIRED)

# The parts of the benchmark that tests call directly.
add_library(tutti_bench_core STATIC
  bench/call.cpp bench/collective.cpp bench/element.cpp bench/measure.cpp bench/results.cpp bench/test_data.cpp
  bench/html_report.cpp bench/plot.cpp bench/progress_report.cpp bench/tutti_contender.cpp
  bench/overlap.cpp bench/tuning_rules.cpp)
target_include_directories(tutti_bench_core INTERFACE .)
target_link_libraries(tutti_bench_core PUBLIC tutti::tutti tutti_plan PRIVATE tutti_base fmt::fmt)
tutti_join_sources(tutti_bench_core reports "bench/(.*_report|plot|results|tuning_rules)" -Og)
tutti_precompile_standard_headers(tutti_bench_core)

# `tutti run` and `tutti tracker`. They mostly wait, so optimising them would only slow the build.
add_library(tutti_run OBJECT
  run/hosts.cpp run/identity.cpp run/keeper.cpp run/launchers.cpp run/messages.cpp run/rank_table.cpp
  run/host_options.cpp run/nccl_library.cpp run/run.cpp run/shim.cpp run/signalling.cpp run/slurm.cpp
  run/death_reporter.cpp run/supervisor.cpp tracker.cpp)
target_link_libraries(tutti_run PRIVATE tutti_tracker tutti_topology Boost::program_options nlohmann_json::nlohmann_json)
target_compile_options(tutti_run PRIVATE -Og)
set_source_files_properties(tracker.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
set_target_properties(tutti_run PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

add_library(tutti_reducer OBJECT reducer/reducer.cpp reducer/served_rail.cpp reducer/server.cpp)
target_link_libraries(tutti_reducer PRIVATE tutti_reducer_link Boost::program_options)
set_target_properties(tutti_reducer PROPERTIES UNITY_BUILD ON)

add_library(tutti_status_core STATIC status/findings.cpp status/jobs.cpp status/json.cpp status/prometheus.cpp status/text.cpp)
target_link_libraries(tutti_status_core PUBLIC tutti_summary)
add_library(tutti_status STATIC status/status.cpp status/watch.cpp)
target_link_libraries(tutti_status PRIVATE tutti_status_core Boost::program_options)
foreach(target tutti_status_core tutti_status)
  target_compile_options(${target} PRIVATE -Og)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
endforeach()

add_executable(tutti_launcher
  command_line.cpp main.cpp manual.cpp process.cpp topo.cpp words.cpp
  bench/bench.cpp bench/json_report.cpp bench/memory.cpp bench/mpi_loader.cpp bench/options.cpp bench/table_report.cpp
  bench/algorithms.cpp bench/floors.cpp bench/job_settings.cpp bench/rows.cpp bench/tune.cpp)
set_target_properties(tutti_launcher PROPERTIES OUTPUT_NAME tutti)
target_link_libraries(tutti_launcher PRIVATE
  tutti_bench_core tutti_reducer tutti_run tutti_status tutti_tracker tutti_topology
  Boost::program_options fmt::fmt nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
install(TARGETS tutti_launcher)
add_subdirectory(plan)
add_subdirectory(report)
install(FILES completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tutti)

if(CMAKE_CROSSCOMPILING)
  message(STATUS "The manual page is left out, since writing it runs the program")
else()
  add_custom_command(OUTPUT tutti.1 COMMAND tutti_launcher --manual > tutti.1 DEPENDS tutti_launcher)
  add_custom_target(tutti_manual ALL DEPENDS tutti.1)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tutti.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()

if(MPI_C_FOUND)
  tutti_add_mpi_module(tutti-bench-mpi bench/mpi_contender.cpp)
  add_dependencies(tutti_launcher tutti-bench-mpi)
else()
  message(STATUS "MPI was not found, so 'tutti bench --compare mpi' is left out")
endif()

# The first use tutti.hpp, whose Error cannot stand beside the runtime's own.
tutti_join_sources(tutti_launcher sweeps "bench/(algorithms|bench|memory|rows|tune)")
tutti_join_sources(tutti_launcher words "command_line|manual|words|bench/(.*_report|job_settings|mpi_loader|options)" -Og)

# `tutti` with no other command than `bench`, for ./dev demo.
get_target_property(sources tutti_launcher SOURCES)
list(FILTER sources INCLUDE REGEX "^main|^bench/|TARGET_OBJECTS")
add_executable(tutti_bench_only EXCLUDE_FROM_ALL ${sources})
target_compile_definitions(tutti_bench_only PRIVATE TUTTI_BENCH_ONLY)
target_link_libraries(tutti_bench_only PRIVATE tutti_bench_core tutti_base Boost::program_options)
set_target_properties(tutti_bench_only PROPERTIES OUTPUT_NAME tutti RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench-only)
get_property(modules GLOBAL PROPERTY tutti_modules)
list(FILTER modules INCLUDE REGEX "^tutti-(bench-)?mpi")
add_dependencies(tutti_bench_only tutti ${modules})
