add_subdirectory(socket)
add_subdirectory(ib)
add_subdirectory(ucx)
add_subdirectory(nccl)
