# Not named tutti-net-*, because it is no network of its own: the loader puts it in front of an NCCL plugin.
tutti_add_plugin(tutti-nccl-adapter connection.cpp lane.cpp plugin.cpp vendor.cpp)
target_link_libraries(tutti-nccl-adapter PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
