#include "listener.h"

#include <algorithm>

namespace tutti::tcp {
namespace {

// Callers kept waiting beyond the invited number. The oldest gives way; a real peer that is hit dials again.
constexpr size_t spare_callers = 32;
constexpr int accepts_per_poll = 256;

// Gives 0 or the cause of failure.
int start_listening(const Descriptor& socket, const Address& address) {
  const int on = 1;  // A range must be usable straight after another job has left it in TIME_WAIT.
  if (address.port() != 0) setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return bind(socket.get(), address.get(), address.size()) == 0 && listen(socket.get(), SOMAXCONN) == 0 ? 0 : errno;
}

Descriptor listen_within(const Address& ip, PortRange ports) {
  int error = 0;
  for (uint32_t port = ports.first; port <= ports.last; ++port) {
    Descriptor socket = open_socket(ip);
    error = socket ? start_listening(socket, ip.with_port(static_cast<uint16_t>(port))) : errno;
    if (error == 0) return socket;
    if (error != EADDRINUSE && error != EACCES) break;
  }
  throw_if_out_of_descriptors(error);
  if (ports.first != 0 && (error == EADDRINUSE || error == EACCES)) {
    throw Failure("no port of TUTTI_PORT_RANGE=" + std::to_string(ports.first) + "-" + std::to_string(ports.last) +
                  " is free (" + error_text(error) + "). Widen the range: every rank on a host needs ports of its own");
  }
  throw Failure(error_text(error) + ". TUTTI_SOCKET_IFNAME chooses the interface");
}

}  // namespace

Listener::Invitation::Invitation(Listener& listener, const Token& token, size_t streams)
    : listener_(listener), token_(token), streams_(streams) {
  listener_.invitations_.push_back(this);
  listener_.invited_streams_ += streams;
}

Listener::Invitation::~Invitation() {
  std::erase(listener_.invitations_, this);
  listener_.invited_streams_ -= streams_;
  if (listener_.invitations_.empty()) listener_.callers_.clear();
}

std::vector<Descriptor> Listener::Invitation::collect() {
  listener_.poll();
  return std::exchange(sockets_, {});
}

Listener::Listener(const Address& ip, PortRange ports)
    : socket_(listen_within(ip, ports)), address_(Address::bound_to(socket_)) {}

void Listener::poll() {
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    caller = hear(*caller) ? callers_.erase(caller) : caller + 1;
  }
  for (int i = 0; i < accepts_per_poll; ++i) {
    Caller caller{Descriptor(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC))};
    if (caller.socket) {
      if (!hear(caller)) callers_.push_back(std::move(caller));
      while (callers_.size() > invited_streams_ + spare_callers) callers_.pop_front();
    } else if (lacks_descriptors(errno)) {
      if (callers_.empty()) throw OutOfDescriptors(error_text(errno));
      callers_.pop_front();
    } else if (errno != ECONNABORTED) {
      return;
    }
  }
}

bool Listener::hear(Caller& caller) {
  char* const rest = reinterpret_cast<char*>(&caller.hello) + caller.hello_bytes;
  const ssize_t got = recv(caller.socket.get(), rest, sizeof(Hello) - caller.hello_bytes, 0);
  if (got <= 0) return got == 0 || !would_block(errno);
  caller.hello_bytes += static_cast<size_t>(got);
  if (caller.hello_bytes < sizeof(Hello)) return false;

  const Hello& hello = caller.hello;
  if (hello.magic != magic_number) return true;
  for (Invitation* invitation : invitations_) {
    if (same_token(hello.token, invitation->token_)) {
      invitation->sockets_.push_back(std::move(caller.socket));
      break;
    }
  }
  return true;
}

}  // namespace tutti::tcp
