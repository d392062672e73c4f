# Not named tutti-net-*, because it is no network of its own: the loader puts it in front of an NCCL plugin.
tutti_add_module(tutti-nccl-adapter connection.cpp lane.cpp plugin.cpp vendor.cpp)
target_link_libraries(tutti-nccl-adapter PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)

# Hidden visibility alone would still export the instances of standard templates.
target_link_options(tutti-nccl-adapter PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tutti-nccl-adapter PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
