tutti_add_module(tutti-net-socket address.cpp channel.cpp endpoint.cpp handshake.cpp listener.cpp plugin.cpp stream.cpp)

# Hidden visibility alone would still export the instances of standard templates.
target_link_options(tutti-net-socket PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tutti-net-socket PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
