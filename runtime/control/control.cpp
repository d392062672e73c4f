#include "control/control.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "support/thread.h"

namespace tutti {
namespace {

// A connection has ended without a goodbye. A peer that never spoke may have finalized before it could.
Departure departure_after(const Error& error, bool has_spoken) {
  if (error.code() != TUTTI_ERROR_PEER) {
    return {Departure::Kind::unreachable, {TUTTI_ERROR_NETWORK, fmt::format("cannot be reached ({})", error.what())}};
  }
  const char* verdict = has_spoken ? "has died, or exited without finalizing" : "has exited or died";
  return {has_spoken ? Departure::Kind::died : Departure::Kind::exited,
          {TUTTI_ERROR_PEER, fmt::format("{} ({})", verdict, error.what())}};
}

}  // namespace

Control::Control(const Roster& roster, Listeners listeners, const Log& log)
    : roster_(roster),
      log_(log),
      acceptor_(roster, std::move(listeners), log),
      wake_event_(Descriptor::checked(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), "create an event")) {}

void Control::start() {
  thread_ = start_thread("tutti-control", [this] { run(); });
}

void Control::stop(Duration patience) {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    stop_by_ = Clock::now() + patience;
  }
  wake();
  thread_.join();
  peers_.clear();
}

void Control::post(int world_rank, Topic topic, const Writer& body, Descriptor attachment,
                   std::shared_ptr<void> receipt) {
  {
    const std::lock_guard lock(mutex_);
    outgoing_.push_back({world_rank, Message{topic, body.bytes(), std::move(attachment), std::move(receipt)}});
  }
  wake();
}

void Control::watch(int world_rank) {
  {
    const std::lock_guard lock(mutex_);
    if (!watched_.insert(world_rank).second) return;
    outgoing_.push_back({world_rank, std::nullopt});
  }
  wake();
}

void Control::wake() { eventfd_write(wake_event_.get(), 1); }

void Control::note_departure(int world_rank, const Departure& departure) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = departures_.emplace(world_rank, departure);
  if (!is_new && (entry->second.kind <= Departure::Kind::died || departure.kind >= entry->second.kind)) return;
  entry->second = departure;
  log_.write(departure.kind == Departure::Kind::finalized ? Level::debug : Level::info, Subsystem::health, "{} {}.",
             roster_.describe(world_rank), departure.cause.what());
}

void Control::note_unreachable(int world_rank, const Error& reason) {
  std::string_view sentence = reason.what();
  if (sentence.ends_with('.')) sentence.remove_suffix(1);
  note_departure(world_rank,
                 {Departure::Kind::unreachable, Error(reason.code(), fmt::format("cannot be reached: {}", sentence))});
}

std::optional<Departure> Control::departure_of(int world_rank) const {
  const std::lock_guard lock(mutex_);
  const auto found = departures_.find(world_rank);
  return found == departures_.end() ? std::nullopt : std::optional(found->second);
}

bool Control::is_gone(int world_rank) const {
  const std::optional<Departure> departure = departure_of(world_rank);
  return departure && departure->kind != Departure::Kind::unreachable;
}

bool Control::is_host_silent(int world_rank) const {
  const auto found = peers_.find(world_rank);
  if (found == peers_.end()) return false;
  if (const Descriptor* socket = socket_to(world_rank)) return is_unacknowledged(*socket, 8s);
  return found->second.dialer && !found->second.dialer->has_reached_host();
}

bool Control::has_lost_a_rank() const {
  const std::lock_guard lock(mutex_);
  return std::any_of(departures_.begin(), departures_.end(),
                     [](const auto& entry) { return entry.second.kind == Departure::Kind::died; });
}

const Descriptor* Control::socket_to(int world_rank) const {
  const auto found = peers_.find(world_rank);
  if (found == peers_.end() || found->second.connections.empty()) return nullptr;
  return &found->second.connections.front()->socket();
}

bool Control::is_ready(const Descriptor& descriptor) const {
  return std::binary_search(ready_sockets_.begin(), ready_sockets_.end(), descriptor.get());
}

void Control::run() {
  for (;;) {
    std::unique_lock lock(mutex_);
    const std::optional<Instant> stop_by = stop_by_;
    lock.unlock();
    try {
      take_outgoing();
      for (auto& connection : acceptor_.advance()) {
        Peer& peer = peers_[connection->peer_rank()];
        connection->queue({Topic::welcome});
        peer.has_spoken = true;
        peer.connections.push_back(std::move(connection));
      }
      for (auto& [world_rank, peer] : peers_) serve(world_rank, peer, stop_by.has_value());
      Instant next = stop_by.value_or(Instant::max());
      events_.assign(1, {wake_event_.get(), POLLIN, 0});
      for (const Chore& chore : chores_) next = std::min(next, chore(events_));
      if (stop_by && (is_flushed() || Clock::now() >= *stop_by)) return;
      sleep(next);
    } catch (...) {
      log_.write(Level::error, Subsystem::health, "The control thread failed, and tries again: {}",
                 current_error().what());
      if (stop_by) return;
      std::this_thread::sleep_for(100ms);
    }
  }
}

void Control::take_outgoing() {
  std::unique_lock lock(mutex_);
  std::vector<Outgoing> outgoing = std::exchange(outgoing_, {});
  lock.unlock();
  for (auto& [world_rank, message] : outgoing) {
    Peer& peer = peers_[world_rank];
    if (peer.connections.empty() && departure_of(world_rank)) continue;
    if (peer.connections.empty() && !peer.dialer) peer.dialer.emplace(roster_, acceptor_.interfaces(), world_rank);
    if (message) peer.unsent.push_back(std::move(*message));
  }
}

void Control::serve(int world_rank, Peer& peer, bool is_leaving) {
  if (is_leaving && peer.connections.empty())
    std::erase_if(peer.unsent, [](const Message& message) { return message.topic >= Topic::probe; });
  std::optional<Departure> trouble;
  try {
    if (peer.dialer && peer.connections.empty()) {
      if (auto connection = peer.dialer->advance()) peer.connections.push_back(std::move(connection));
    }
    if (!peer.connections.empty()) peer.dialer.reset();
  } catch (const Error& error) {
    trouble = {error.code() == TUTTI_ERROR_PEER ? Departure::Kind::exited : Departure::Kind::unreachable, error};
    peer.dialer.reset();
  }
  if (!peer.connections.empty()) {
    if (is_leaving && !std::exchange(peer.said_goodbye, true)) peer.unsent.push_back({Topic::goodbye});
    for (Message& message : std::exchange(peer.unsent, {})) peer.connections.front()->queue(std::move(message));
  }
  for (auto& connection : peer.connections) {
    try {
      connection->flush();
      read_from(world_rank, peer, *connection);
    } catch (const Error& error) {
      trouble = departure_after(error, peer.has_spoken);
      connection = nullptr;
      std::erase(peer.connections, nullptr);
      break;
    }
  }
  if (trouble && peer.connections.empty()) {
    peer.unsent.clear();
    note_departure(world_rank, *trouble);
  }
}

void Control::read_from(int world_rank, Peer& peer, Connection& connection) {
  if (!is_ready(connection.socket())) return;
  while (std::optional<Message> message = connection.receive()) {
    peer.has_spoken = true;
    if (message->topic == Topic::goodbye) {
      note_departure(world_rank, {Departure::Kind::finalized, Error(TUTTI_ERROR_PEER, "has finalized")});
      continue;
    }
    try {
      Reader body(message->body);
      const Handler& handler = handlers_[static_cast<size_t>(message->topic)];
      if (handler) handler(world_rank, body, std::move(message->attachment));
    } catch (...) {
      note_unreachable(world_rank, current_error());
    }
  }
}

bool Control::is_flushed() const {
  for (const auto& [world_rank, peer] : peers_) {
    if (!peer.unsent.empty()) return false;
    for (const auto& connection : peer.connections) {
      if (connection->has_output()) return false;
    }
  }
  const std::lock_guard lock(mutex_);
  return outgoing_.empty();
}

void Control::sleep(Instant until) {
  until = std::min(until, acceptor_.watch(events_));
  for (const auto& [world_rank, peer] : peers_) {
    if (peer.dialer) until = std::min(until, peer.dialer->watch(events_));
    for (const auto& connection : peer.connections) {
      const bool writes = connection->has_output() && !connection->is_throttled();
      events_.push_back({connection->socket().get(), static_cast<short>(writes ? POLLIN | POLLOUT : POLLIN), 0});
      if (connection->is_throttled()) until = std::min(until, Clock::now() + 1ms);
    }
  }
  const Instant now = Clock::now();
  const timespec limit = to_timespec(until > now ? std::min<Duration>(until - now, 1h) : Duration{});
  ppoll(events_.data(), events_.size(), &limit, nullptr);

  eventfd_t ignored = 0;
  if (events_[0].revents != 0) eventfd_read(wake_event_.get(), &ignored);
  ready_sockets_.clear();
  for (const pollfd& event : events_) {
    if (event.revents != 0) ready_sockets_.push_back(event.fd);
  }
  std::sort(ready_sockets_.begin(), ready_sockets_.end());
}

}  // namespace tutti
