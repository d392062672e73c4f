#include "handshake.h"

#include <sys/random.h>

#include <algorithm>
#include <cstring>

namespace tutti::tcp {
namespace {

Token random_token() {
  Token token;
  while (getrandom(token.data(), token.size(), 0) != static_cast<ssize_t>(token.size())) {
    if (errno != EINTR) throw Failure("cannot get random bytes for a connection's token: " + error_text(errno));
  }
  return token;
}

bool is_plausible(const Handle& handle) {
  if (handle.magic != magic_number || handle.address_count > max_addresses) return false;
  return handle.known_address < handle.address_count &&
         std::ranges::all_of(
             std::span(handle.addresses).first(handle.address_count),
             [](const OfferedAddress& address) { return address.streams >= 1 && address.streams <= max_streams; });
}

}  // namespace

Handshake::Handshake(Endpoint& endpoint, const tutti_net_route_t& route)
    : endpoint_(endpoint),
      peer_name_(route.peer_name ? route.peer_name : "the peer"),
      known_local_(endpoint.local(route.local_ip)),
      handle_{.magic = magic_number, .token = random_token()} {
  if (!route.connects) reception_.emplace(endpoint);
  for (Endpoint::Local* local : affordable_locals()) {
    try {
      offer(*local);
    } catch (const Failure& failure) {
      note(failure);
      // Any other address may have gone with its interface.
      if (local == &known_local_) throw Failure("cannot listen for " + describe() + ": " + failure.what());
    }
  }
}

std::vector<Endpoint::Local*> Handshake::affordable_locals() {
  std::vector<Endpoint::Local*> locals = endpoint_.locals_beside(known_local_);
  if (locals.size() == 1) return locals;
  size_t descriptors = 1;  // That which joins the streams for a sleeper.
  for (const Endpoint::Local* local : locals)
    descriptors += endpoint_.streams(*local) + (reception_ && !local->listener ? 1 : 0);
  if (!endpoint_.budget().allows(descriptors, endpoint_.host())) return {&known_local_};
  claim_.emplace(endpoint_.budget(), descriptors);
  return locals;
}

// The runtime tries again, and that handshake then asks for less.
void Handshake::note(const Failure& failure) {
  if (dynamic_cast<const OutOfDescriptors*>(&failure)) endpoint_.budget().note_exhausted();
}

void Handshake::offer(Endpoint::Local& local) {
  const auto is_on_same_interface = [&](const Endpoint::Local* other) {
    return other->interface.name == local.interface.name;
  };
  OfferedAddress offered{
      .prefix_bits = local.interface.prefix_bits,
      .interface = static_cast<uint16_t>(std::ranges::find_if(locals_, is_on_same_interface) - locals_.begin()),
      .streams = static_cast<uint16_t>(endpoint_.streams(local))};
  if (reception_) reception_->invite(endpoint_.listener(local), handle_.token, offered.streams);
  (reception_ ? local.listener->address() : local.address).write_to(offered);
  if (&local == &known_local_) handle_.known_address = handle_.address_count;
  handle_.addresses[handle_.address_count++] = offered;
  locals_.push_back(&local);
}

std::string Handshake::describe() const {
  return peer_name_ + " via " + known_local_.address.text() + " (interface " + known_local_.interface.name + ")";
}

Handle Handshake::read_handle(const void* data, size_t bytes, bool from_listener) const {
  Handle peer{};
  if (data && bytes == sizeof peer) std::memcpy(&peer, data, sizeof peer);
  if (!is_plausible(peer)) {
    throw Failure("the handle of " + describe() +
                  " is not from this version of the socket plugin. Every rank must load the same plugin");
  }
  const bool peer_listens = peer.addresses[0].port != 0;
  if (peer_listens != from_listener || reception_.has_value() == from_listener) {
    throw Failure("cannot join " + describe() + ": one side must connect and the other accept, as their routes say");
  }
  return peer;
}

std::optional<Bundle> Handshake::accept(const void* peer_handle, size_t handle_bytes) {
  const Handle peer = read_handle(peer_handle, handle_bytes, false);
  try {
    return reception_->advance(peer.token);
  } catch (const Failure& failure) {
    note(failure);
    throw Failure("cannot accept " + describe() + ": " + failure.what());
  }
}

std::optional<Bundle> Handshake::connect(const void* peer_handle, size_t handle_bytes) {
  if (!dialer_) dialer_.emplace(endpoint_, locals_, handle_, read_handle(peer_handle, handle_bytes, true), peer_name_);
  try {
    return dialer_->advance();
  } catch (const OutOfDescriptors& failure) {
    note(failure);
    throw Failure("cannot connect to " + describe() + ": " + failure.what());
  } catch (const Failure& failure) {
    throw Failure("cannot connect to " + describe() + ": " + failure.what() +
                  ". If the peer is still running, choose an interface that both hosts share with TUTTI_SOCKET_IFNAME, "
                  "or ports that the firewall lets through with TUTTI_PORT_RANGE");
  }
}

}  // namespace tutti::tcp
