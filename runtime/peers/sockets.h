// The sockets of the control plane. All are non-blocking and close on exec.
#pragma once

#include <sys/types.h>

#include <span>
#include <string_view>
#include <vector>

#include "support/clock.h"
#include "support/descriptor.h"
#include "support/secret.h"
#include "topology/interfaces.h"

namespace tutti {

// A rank's listening sockets.
struct Listeners {
  Descriptor local;  // An abstract Unix socket, which leaves nothing behind.
  std::vector<Interface> interfaces;
  std::vector<Descriptor> tcp;  // One for each interface.
};

Listeners listen_locally(const Nonce& name);
// Listens on those of the interfaces that work, and fills in their ports. `port_range` is "first-last" or empty.
void listen_on_interfaces(Listeners& listeners, const std::vector<Interface>& interfaces, std::string_view port_range);

// An abstract Unix socket. Empty, with errno set, where that fails.
Descriptor listen_on_name(const std::string& name);
// Empty, with errno set, where nobody waits.
Descriptor accept_on(const Descriptor& listener);

// These begin to connect. Where that fails at once they return an empty descriptor and set errno.
Descriptor dial_name(const std::string& name);
Descriptor dial_local(const Nonce& name);
Descriptor dial_tcp(const IpAddress& address);

// Passes a memory file to the socket of that name. Success proves that its owner shares this host.
bool can_pass_memory_to(const Nonce& name);

// Sends what fits, with a descriptor if `attachment` is not -1. Like send(2), but never raises SIGPIPE.
ssize_t send_with(const Descriptor& socket, std::string_view bytes, int attachment);
// Takes what has arrived, like recv(2). A descriptor that came with it goes to `attachment`, or is closed if that is
// null.
ssize_t receive_with(int socket, std::span<char> buffer, Descriptor* attachment);

void tune_tcp(const Descriptor& socket);
IpAddress local_address_of(const Descriptor& socket);
// The pid is in this process's PID namespace, and 0 where the peer is outside it.
ucred peer_of(const Descriptor& socket);
// Whether sent bytes are waiting, and the other host has acknowledged nothing for that long.
bool is_unacknowledged(const Descriptor& socket, Duration time);

}  // namespace tutti
