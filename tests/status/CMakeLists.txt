add_executable(paced_rank paced_rank.cpp)
target_link_libraries(paced_rank PRIVATE tutti::tutti)
add_dependencies(paced_rank tutti-net-socket)
