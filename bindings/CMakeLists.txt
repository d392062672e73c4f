add_subdirectory(nccl)
add_subdirectory(python)
