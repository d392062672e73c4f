tutti_add_plugin(tutti-net-socket address.cpp channel.cpp endpoint.cpp handshake.cpp listener.cpp plugin.cpp stream.cpp)
