if(NOT MPI_C_FOUND)
  message(STATUS "MPI was not found, so the tests of whole jobs are left out")
  return()
endif()

find_package(PkgConfig REQUIRED)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)

add_executable(job_worker worker.cpp)
target_link_libraries(job_worker PRIVATE tutti::tutti tutti_test_exercise)

foreach(name mpi_worker mpi_guest)
  add_executable(job_${name} ${name}.cpp)
  target_link_libraries(job_${name} PRIVATE tutti::tutti tutti_test_exercise MPI::MPI_C)
  target_compile_definitions(job_${name} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  set_target_properties(job_${name} PROPERTIES ENABLE_EXPORTS ON)
endforeach()
target_link_libraries(job_mpi_worker PRIVATE PkgConfig::sodium)

tutti_add_script_cases(jobs jobs_test.sh 900)
tutti_add_script_cases(hosts hosts_test.sh 900)
tutti_add_script_cases(network network_test.sh 180)
