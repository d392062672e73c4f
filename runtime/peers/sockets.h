// The sockets of ranks, trackers and reducers. All are non-blocking, send at once, and are hidden from children.
#pragma once

#include <sys/types.h>

#include <span>
#include <string_view>

#include "support/clock.h"
#include "support/descriptor.h"
#include "topology/interfaces.h"

namespace tutti {

// Both ends are included. 0 is any free port.
struct Ports {
  int first = 0;
  int last = 0;
};

// These give an empty descriptor and set errno where they fail. A name is that of an abstract Unix socket, which
// leaves nothing behind.
Descriptor listen_on_name(const std::string& name);
Descriptor listen_on_first_free(IpAddress address, Ports ports);
Descriptor accept_on(const Descriptor& listener);
// These only begin to connect.
Descriptor dial_name(const std::string& name);
Descriptor dial_name_from(const std::string& own_name, const std::string& name);
Descriptor dial_tcp(const IpAddress& address, bool avoids_pacing = false);

// 0 once the socket has connected, EINPROGRESS until then, or why it has not.
int connect_result(const Descriptor& socket);
// Whether the errno value means that descriptors or memory have run out.
bool is_shortage(int problem);

// Passes a memory file to the socket of that name. Success proves that its owner shares this host.
bool can_pass_memory_to(const std::string& name);

// Sends what fits, with a descriptor if `attachment` is not -1. Like send(2), but never raises SIGPIPE.
ssize_t send_with(const Descriptor& socket, std::string_view bytes, int attachment);
// Takes what has arrived, like recv(2). A descriptor that came with it goes to `attachment`, or is closed if that is
// null.
ssize_t receive_with(int socket, std::span<char> buffer, Descriptor* attachment);

// Makes a connection end when the other host has been silent for a minute or two.
void keep_alive(const Descriptor& socket);
// Makes closing it tell the other end of a reset.
void reset_on_close(const Descriptor& socket);
// Takes that back.
void close_in_order(const Descriptor& socket);
// For a listener whose clients bound what is in flight themselves. BBR's pacing on top of that made 16 MiB at
// 1 Gbit/s take 188 ms instead of 144.
void avoid_pacing(const Descriptor& socket);
IpAddress local_address_of(const Descriptor& socket);
IpAddress remote_address_of(const Descriptor& socket);
// The name of a Unix socket's other end, also after that has closed. Empty where it has none.
std::string name_of_peer(const Descriptor& socket);
// The pid is in this process's PID namespace, and 0 where the peer is outside it.
ucred peer_of(const Descriptor& socket);
// Whether sent bytes are waiting, and the other host has acknowledged nothing for that long.
bool is_unacknowledged(const Descriptor& socket, Duration time);

}  // namespace tutti
