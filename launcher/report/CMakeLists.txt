set(revision ${CMAKE_CURRENT_BINARY_DIR}/revision.cpp)
set(read_revision
  ${CMAKE_COMMAND} -DSOURCE=${PROJECT_SOURCE_DIR} -DOUTPUT=${revision} -P ${PROJECT_SOURCE_DIR}/cmake/revision.cmake)
add_custom_target(tutti_revision COMMAND ${read_revision} BYPRODUCTS ${revision} COMMENT "Reading the git revision" VERBATIM)
# For clang-tidy, which reads a tree that was never built.
execute_process(COMMAND ${read_revision})

add_library(tutti_report STATIC
  children.cpp compare.cpp facts.cpp job.cpp json.cpp launch.cpp links.cpp probes.cpp report.cpp survey.cpp text.cpp
  versions.cpp ${revision})
set_target_properties(tutti_report PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(json.cpp ${revision} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_dependencies(tutti_report tutti_revision)
target_link_libraries(tutti_report PRIVATE
  tutti::tutti tutti_base tutti_cpu_kernels Boost::program_options nlohmann_json::nlohmann_json)
# It spends its time waiting.
target_compile_options(tutti_report PRIVATE -Og)
target_link_libraries(tutti_launcher PRIVATE tutti_report)

if(MPI_C_FOUND)
  tutti_add_mpi_module(tutti-report-mpi mpi_star.cpp)
  add_dependencies(tutti_launcher tutti-report-mpi)
endif()
