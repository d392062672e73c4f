if(NOT MPI_C_FOUND)
  message(STATUS "MPI was not found, so the tests of whole jobs are left out")
  return()
endif()

add_executable(job_worker worker.cpp)
target_link_libraries(job_worker PRIVATE tutti::tutti tutti_test_exercise)

add_executable(job_mpi_worker mpi_worker.cpp)
target_link_libraries(job_mpi_worker PRIVATE tutti::tutti tutti_test_exercise MPI::MPI_C)
target_compile_definitions(job_mpi_worker PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
set_target_properties(job_mpi_worker PROPERTIES ENABLE_EXPORTS ON)

# Each case of a script is a test of its own.
foreach(suite jobs hosts)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/${suite}_test.sh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${script})
  file(STRINGS ${script} cases REGEX "^case_[a-z0-9_]+\\(")
  foreach(case ${cases})
    string(REGEX REPLACE "^case_([a-z0-9_]+).*" "\\1" case "${case}")
    add_test(NAME ${suite}.${case} COMMAND ${script} ${PROJECT_BINARY_DIR} ${case})
    set_tests_properties(${suite}.${case} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
  endforeach()
endforeach()
