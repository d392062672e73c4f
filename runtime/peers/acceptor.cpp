#include "peers/acceptor.h"

namespace tutti {
namespace {

constexpr size_t most_unproven = 256;
constexpr int most_accepts_at_once = 16;
constexpr Duration time_to_prove = 30s;
constexpr Duration pause_without_descriptors = 100ms;

}  // namespace

void Acceptor::accept_from(const Descriptor& listener, bool is_tcp) {
  for (int i = 0; i < most_accepts_at_once; ++i) {
    Descriptor socket = accept_on(listener);
    if (!socket) {
      if (errno != EMFILE && errno != ENFILE) return;
      if (paused_until_ == Instant{}) {
        log_.write(Level::warn, Subsystem::net, "Cannot accept a connection: {}.", describe_errno(errno));
      }
      paused_until_ = Clock::now() + pause_without_descriptors;
      if (!unproven_.empty()) unproven_.pop_front();
      return;
    }
    hide_from_children(socket.get());
    if (is_tcp) tune_tcp(socket);
    if (unproven_.size() == most_unproven) unproven_.pop_front();
    const Handshake handshake = Handshake::as_acceptor(roster_.secret, roster_.own_rank, roster_.size());
    unproven_.push_back({std::make_unique<Connection>(std::move(socket), handshake, ""), Clock::now() + time_to_prove});
  }
}

void Acceptor::advance(const std::function<void(std::unique_ptr<Connection>&)>& take) {
  const Instant now = Clock::now();
  if (now >= paused_until_) {
    accept_from(listeners_.local, false);
    for (const Descriptor& listener : listeners_.tcp) accept_from(listener, true);
  }
  for (auto entry = unproven_.begin(); entry != unproven_.end();) {
    try {
      entry->connection->shake_hands();
      if (entry->connection->is_proven()) take(entry->connection);
    } catch (const Error& error) {
      log_.write(Level::debug, Subsystem::net, "Dropped a connection that proved nothing: {}.", error.what());
      entry->connection = nullptr;
    }
    entry = entry->connection && now <= entry->deadline ? std::next(entry) : unproven_.erase(entry);
  }
}

Instant Acceptor::watch(std::vector<pollfd>& events) const {
  for (const Unproven& entry : unproven_) {
    events.push_back(
        {entry.connection->socket().get(), static_cast<short>(entry.connection->has_output() ? POLLOUT : POLLIN), 0});
  }
  if (Clock::now() < paused_until_) return paused_until_;
  events.push_back({listeners_.local.get(), POLLIN, 0});
  for (const Descriptor& listener : listeners_.tcp) events.push_back({listener.get(), POLLIN, 0});
  return unproven_.empty() ? Instant::max() : unproven_.front().deadline;
}

}  // namespace tutti
