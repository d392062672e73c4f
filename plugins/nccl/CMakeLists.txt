# Not named tutti-net-*, because it is no network of its own: the loader puts it in front of an NCCL plugin.
tutti_add_plugin(tutti-nccl-adapter collnet.cpp connection.cpp background_calls.cpp cuda_context.cpp lane.cpp
                 library.cpp lifetime.cpp memory.cpp plugin.cpp reducer.cpp reduction.cpp vendor.cpp)
target_link_libraries(tutti-nccl-adapter PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
# A thread that is stuck in the plugin returns into the adapter.
target_link_options(tutti-nccl-adapter PRIVATE LINKER:-z,nodelete)
