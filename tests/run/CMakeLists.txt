if(NOT TARGET job_worker)
  add_executable(job_worker ../jobs/worker.cpp)
  target_link_libraries(job_worker PRIVATE tutti::tutti tutti_test_exercise)
endif()

add_library(own_nccl SHARED nccl_probe.c)
target_compile_definitions(own_nccl PRIVATE OWN_NCCL)
set_target_properties(own_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/own)
add_executable(nccl_probe nccl_probe.c)
target_link_libraries(nccl_probe PRIVATE own_nccl)
# An RPATH, which LD_LIBRARY_PATH does not override.
target_link_options(nccl_probe PRIVATE LINKER:--disable-new-dtags)
add_dependencies(nccl_probe tutti_nccl tutti_rccl)

tutti_add_script_cases(run.plan plan_test.sh 90)
tutti_add_script_cases(run.local local_test.sh 90)
tutti_add_script_cases(run.world world_test.sh 180)
tutti_add_script_cases(run.slurm slurm_test.sh 180)
tutti_add_script_cases(run.admission admission_test.sh 180)
if(MPI_C_FOUND)
  tutti_add_script_cases(run.mpi mpi_test.sh 90)
  tutti_add_script_cases(run.witness witness_test.sh 180)
  set(case rank_that_was_left_out_does_not_outlive_the_winner)
  tutti_add_slow_test(run.witness.${case} ${CMAKE_CURRENT_SOURCE_DIR}/witness_test.sh ${PROJECT_BINARY_DIR} slow_${case})
  tutti_add_script_cases(run.mpich mpi_test.sh 90 MPIRUN=mpirun.mpich)
endif()

# The module for Debian's MPICH, beside whichever MPI the build is for.
find_package(PkgConfig REQUIRED)
pkg_check_modules(mpich QUIET IMPORTED_TARGET mpich)
if(MPI_C_FOUND AND mpich_FOUND)
  add_library(test_mpich_module MODULE ${PROJECT_SOURCE_DIR}/runtime/bootstrap/mpi_module.cpp)
  target_include_directories(test_mpich_module PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
  target_compile_definitions(test_mpich_module PRIVATE MPICH_SKIP_MPICXX)
  target_link_libraries(test_mpich_module PRIVATE tutti_headers PkgConfig::mpich)
  set_target_properties(test_mpich_module PROPERTIES
    OUTPUT_NAME tutti-mpi-mpich LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/mpich)
endif()
