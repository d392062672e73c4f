#include "reception.h"

#include <algorithm>
#include <span>

namespace tutti::tcp {

void Reception::invite(Listener& listener, const Token& own_token, size_t streams) {
  listener.poll();  // Strangers may have filled the kernel's backlog while nobody was expected.
  invitations_.emplace_back(listener, own_token, streams);
}

void Reception::answer(Descriptor socket, const Token& peer_token) {
  const std::optional<Address> remote = Address::peer_of(socket);
  if (!remote) return;
  Rail& rail = endpoint_.rail(Address::bound_to(socket), *remote);
  const auto rest = std::chrono::ceil<std::chrono::milliseconds>(rail.rest_left(Clock::now()));
  const Answer answer{peer_token, static_cast<uint32_t>(rest.count())};
  // A new socket has room for all of it. The peer dials again where one has failed.
  if (send(socket.get(), &answer, sizeof answer, MSG_NOSIGNAL) > 0) guests_.push_back({std::move(socket), &rail});
}

bool Reception::hear(Guest& guest) {
  if (guest.choice_bytes == sizeof(Choice)) return true;
  char* const rest = reinterpret_cast<char*>(&guest.choice) + guest.choice_bytes;
  const ssize_t got = recv(guest.socket.get(), rest, sizeof(Choice) - guest.choice_bytes, 0);
  if (got > 0) guest.choice_bytes += static_cast<size_t>(got);
  return got > 0 || (got < 0 && would_block(errno));
}

std::optional<Bundle> Reception::advance(const Token& peer_token) {
  for (Listener::Invitation& invitation : invitations_) {
    for (Descriptor& socket : invitation.collect()) answer(std::move(socket), peer_token);
  }
  guests_.remove_if([](Guest& guest) { return !hear(guest); });

  std::array<Guest*, max_streams> chosen{};
  for (Guest& guest : guests_) {
    if (guest.choice_bytes != sizeof(Choice)) continue;
    const Choice& choice = guest.choice;
    if (choice.check != choice.sum() || choice.stream >= choice.streams || choice.streams > max_streams) {
      throw Failure("its choice of streams was damaged");
    }
    chosen[choice.stream] = &guest;
  }
  if (!chosen[0]) return std::nullopt;
  const std::span kept(chosen.data(), chosen[0]->choice.streams);
  if (std::ranges::find(kept, nullptr) != kept.end()) return std::nullopt;
  Bundle bundle{.rails = chosen[0]->choice.rails, .has_fallback = chosen[0]->choice.has_fallback != 0};
  for (Guest* guest : kept) {
    bundle.sockets.push_back(std::move(guest->socket));
    bundle.rail_of_socket.push_back(guest->rail);
  }
  return bundle;
}

}  // namespace tutti::tcp
