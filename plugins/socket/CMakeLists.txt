tutti_add_plugin(tutti-net-socket address.cpp balancer.cpp budget.cpp channel.cpp dialer.cpp endpoint.cpp handshake.cpp
                 listener.cpp pairing.cpp plugin.cpp rail.cpp rail_watch.cpp reception.cpp stream.cpp)
