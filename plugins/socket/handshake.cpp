#include "handshake.h"

#include <sys/random.h>

#include <algorithm>
#include <cstring>

namespace tutti::tcp {
namespace {

// A listener that is crowded by strangers may drop a real caller whose hello has yet to arrive.
constexpr int max_attempts = 16;

Token random_token() {
  Token token;
  while (getrandom(token.data(), token.size(), 0) != static_cast<ssize_t>(token.size())) {
    if (errno != EINTR) throw Failure("cannot get random bytes for a connection's token: " + error_text(errno));
  }
  return token;
}

}  // namespace

Handshake::Handshake(Endpoint& endpoint, const tutti_net_route_t& route)
    : peer_name_(route.peer_name ? route.peer_name : "the peer"), local_(endpoint.local(route.local_ip)) {
  handle_ = {.magic = magic_number, .streams = endpoint.streams(local_), .token = random_token()};
  if (route.connects) return;
  try {
    Listener& listener = endpoint.listener(local_);
    listener.address().write_to(handle_);
    invitation_.emplace(listener, handle_.token, handle_.streams);
    listener.poll();  // Strangers may have filled the kernel's backlog while nobody was expected.
  } catch (const Failure& failure) {
    throw Failure("cannot listen for " + describe() + ": " + failure.what());
  }
}

std::string Handshake::describe() const {
  const Address& local = invitation_ ? local_.listener->address() : local_.address;
  return peer_name_ + (remote_ ? " at " + remote_->text() : "") + " via " + local.text() + " (interface " +
         local_.interface.name + ")";
}

Handle Handshake::read_handle(const void* data, size_t bytes, bool from_listener) const {
  Handle peer{};
  if (data && bytes == sizeof peer) std::memcpy(&peer, data, sizeof peer);
  if (peer.magic != magic_number || peer.streams < 1 || peer.streams > max_streams) {
    throw Failure("the handle of " + describe() +
                  " is not from this version of the socket plugin. Every rank must load the same plugin");
  }
  const bool peer_listens = peer.ip_version == 4 || peer.ip_version == 6;
  if (peer_listens != from_listener || invitation_.has_value() == from_listener) {
    throw Failure("cannot join " + describe() + ": one side must connect and the other accept, as their routes say");
  }
  return peer;
}

std::vector<Descriptor> Handshake::accept(const void* peer_handle, size_t handle_bytes) {
  const Handle peer = read_handle(peer_handle, handle_bytes, false);
  try {
    std::vector<Descriptor> sockets = invitation_->collect(std::min(handle_.streams, peer.streams));
    for (const Descriptor& socket : sockets) {
      // A new socket has room for the whole token.
      if (send(socket.get(), peer.token.data(), sizeof(Token), MSG_NOSIGNAL) < 0) throw Failure(error_text(errno));
    }
    return sockets;
  } catch (const Failure& failure) {
    throw Failure("cannot accept " + describe() + ": " + failure.what());
  }
}

std::vector<Descriptor> Handshake::connect(const void* peer_handle, size_t handle_bytes) {
  const Handle peer = read_handle(peer_handle, handle_bytes, true);
  remote_ = Address::from_handle(peer, local_.address);
  dials_.resize(std::min(handle_.streams, peer.streams));
  bool all_proven = true;
  for (uint32_t stream = 0; stream < dials_.size(); ++stream) all_proven &= advance(dials_[stream], stream, peer);

  std::vector<Descriptor> sockets;
  if (all_proven) {
    for (Dial& dial : dials_) sockets.push_back(std::move(dial.socket));
  }
  return sockets;
}

bool Handshake::advance(Dial& dial, uint32_t stream, const Handle& peer) {
  if (!dial.socket) start(dial);
  const int fd = dial.socket.get();
  // While TCP's own handshake runs, send gives EAGAIN; if that fails, it gives the cause.
  const Hello hello{.magic = magic_number, .stream = stream, .token = peer.token};
  while (dial.answer_bytes < sizeof(Token)) {
    const bool greeting = dial.hello_bytes < sizeof hello;
    size_t& done = greeting ? dial.hello_bytes : dial.answer_bytes;
    const ssize_t moved =
        greeting ? send(fd, reinterpret_cast<const char*>(&hello) + done, sizeof hello - done, MSG_NOSIGNAL)
                 : recv(fd, dial.answer.data() + done, sizeof(Token) - done, 0);
    if (moved <= 0) {
      if (moved == 0 || !would_block(errno)) start_over_or_fail(dial, moved == 0 ? ECONNRESET : errno);
      return false;
    }
    done += static_cast<size_t>(moved);
  }
  if (!same_token(dial.answer, handle_.token)) fail_to_connect("another program answered");
  return true;
}

void Handshake::start(Dial& dial) {
  dial.socket = open_socket(*remote_);
  if (!dial.socket) fail_to_connect(error_text(errno));
  if (::connect(dial.socket.get(), remote_->get(), remote_->size()) != 0 && errno != EINPROGRESS) {
    fail_to_connect(error_text(errno));
  }
}

void Handshake::start_over_or_fail(Dial& dial, int error) {
  const bool dropped = error == ECONNRESET || error == EPIPE;
  if (!dropped || dial.attempts + 1 == max_attempts) fail_to_connect(error_text(error));
  dial = Dial{.attempts = dial.attempts + 1};
}

void Handshake::fail_to_connect(const std::string& cause) const {
  throw Failure("cannot connect to " + describe() + ": " + cause +
                ". If the peer is still running, choose an interface that both hosts share with TUTTI_SOCKET_IFNAME, "
                "or ports that the firewall lets through with TUTTI_PORT_RANGE");
}

}  // namespace tutti::tcp
