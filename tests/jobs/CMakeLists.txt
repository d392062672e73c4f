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

tutti_add_script_cases(jobs jobs_test.sh 900)
tutti_add_script_cases(hosts hosts_test.sh 900)
