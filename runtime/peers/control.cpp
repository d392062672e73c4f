#include "peers/control.h"

#include <algorithm>

#include "support/thread.h"

namespace tutti {
namespace {

constexpr Duration pause_without_memory = 10ms;
constexpr Duration patience_for_memory_when_leaving = 1s;

bool has_some_memory() {
  // Volatile, or the compiler may leave the allocation out.
  void* volatile memory = ::operator new(4096, std::nothrow);
  const bool has_memory = memory != nullptr;
  ::operator delete(memory);
  return has_memory;
}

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
      interfaces_(std::move(listeners.interfaces)),
      acceptor_(std::move(listeners.sockets), rules_for_visitors()) {}

Acceptor<Connection>::Rules Control::rules_for_visitors() {
  const auto greet = [this](Descriptor socket) {
    const Handshake handshake = Handshake::as_acceptor(roster_.secret, roster_.own_rank, roster_.size());
    return std::make_unique<Connection>(std::move(socket), handshake, "");
  };
  const auto warn = [this](int problem) {
    if (!std::exchange(has_warned_of_shortage_, true))
      log_.write(Level::warn, Subsystem::net, "Cannot accept a connection: {}.", describe_errno(problem));
  };
  return {greet, std::bind_front(&Control::interview, this), warn};
}

void Control::interview(std::unique_ptr<Connection>& connection) try {
  connection->shake_hands();
  if (!connection->is_proven()) return;
  Peer& peer = peers_[connection->peer_rank()];
  peer.connections.reserve(peer.connections.size() + 1);
  connection->queue({Topic::welcome});
  peer.has_spoken = true;
  peer.connections.push_back(std::move(connection));
} catch (const Error& error) {
  log_.write(Level::debug, Subsystem::net, "Dropped a connection that proved nothing: {}.", error.what());
  throw;
}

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
    if (watched_.contains(world_rank)) return;
    outgoing_.push_back({world_rank, std::nullopt});
    watched_.insert(world_rank);
  }
  wake();
}

void Control::wake() {
  if (!wake_event_.signal()) has_lost_descriptors_.store(true, std::memory_order_relaxed);
}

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
  if (has_lost_descriptors_.load(std::memory_order_relaxed)) {
    return Departure{
        Departure::Kind::unreachable,
        {TUTTI_ERROR_SYSTEM,
         "cannot be reached, since this process has closed Tutti's descriptors. Close all descriptors only "
         "before tutti_init, or in a child"}};
  }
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

std::optional<Instant> Control::time_to_stop() const {
  const std::lock_guard lock(mutex_);
  return stop_by_;
}

void Control::run() {
  while (!wake_event_.was_closed() && !has_lost_descriptors_.load(std::memory_order_relaxed)) {
    const std::optional<Instant> stop_by = time_to_stop();
    try {
      if (!serve_once(stop_by)) return;
    } catch (const std::bad_alloc&) {
      if (!await_memory()) return;
    } catch (...) {
      log_.write(Level::error, Subsystem::health, "The control thread failed, and tries again: {}",
                 current_error().what());
      if (stop_by) return;
      std::this_thread::sleep_for(100ms);
    }
  }
  has_lost_descriptors_.store(true, std::memory_order_relaxed);
}

// Going on at once would drop one new connection after the other, until the rank that dials gives up.
bool Control::await_memory() const {
  const Instant since = Clock::now();
  do {
    const std::optional<Instant> stop_by = time_to_stop();
    if (stop_by && Clock::now() >= std::min(*stop_by, since + patience_for_memory_when_leaving)) return false;
    std::this_thread::sleep_for(pause_without_memory);
  } while (!has_some_memory());
  return true;
}

bool Control::serve_once(std::optional<Instant> stop_by) {
  take_outgoing();
  Instant next = std::min(acceptor_.advance(), stop_by.value_or(Instant::max()));
  for (auto& [world_rank, peer] : peers_) serve(world_rank, peer, stop_by.has_value());
  events_.assign(1, {wake_event_.get(), POLLIN, 0});
  for (const Chore& chore : chores_) next = std::min(next, chore(events_));
  if (stop_by && (is_flushed() || Clock::now() >= *stop_by)) return false;
  sleep(next);
  return true;
}

void Control::take_outgoing() {
  std::unique_lock lock(mutex_);
  taken_.splice(taken_.end(), outgoing_);
  lock.unlock();
  for (; !taken_.empty(); taken_.pop_front()) {
    auto& [world_rank, message] = taken_.front();
    Peer& peer = peers_[world_rank];
    if (peer.connections.empty() && departure_of(world_rank)) continue;
    peer.is_wanted = true;
    if (message) peer.unsent.push_back(std::move(*message));
  }
}

void Control::dial(int world_rank, Peer& peer) {
  try {
    if (peer.connections.empty()) {
      if (!peer.dialer) peer.dialer.emplace(roster_, interfaces_, world_rank);
      std::unique_ptr<Connection> connection = peer.dialer->connect();
      if (!connection) return;
      peer.connections.push_back(std::move(connection));
    }
  } catch (const Error& error) {
    peer.trouble = {error.code() == TUTTI_ERROR_PEER ? Departure::Kind::exited : Departure::Kind::unreachable, error};
  } catch (const std::bad_alloc&) {
    // Starting over is safe, since the other end has not had the handshake's last answer.
    peer.dialer.reset();
    throw;
  }
  peer.dialer.reset();
  peer.is_wanted = false;
}

void Control::serve(int world_rank, Peer& peer, bool is_leaving) {
  if (is_leaving && peer.connections.empty())
    std::erase_if(peer.unsent, [](const Message& message) { return message.topic >= Topic::probe; });
  if (peer.is_wanted && !peer.trouble) dial(world_rank, peer);
  if (peer.unhandled) handle(world_rank, peer);
  if (!peer.connections.empty()) {
    if (is_leaving && !peer.said_goodbye) peer.unsent.push_back({Topic::goodbye});
    peer.said_goodbye = is_leaving;
    for (; !peer.unsent.empty(); peer.unsent.pop_front())
      peer.connections.front()->queue(std::move(peer.unsent.front()));
  }
  for (auto& connection : peer.connections) {
    try {
      connection->flush();
      read_from(world_rank, peer, *connection);
    } catch (const Error& error) {
      peer.trouble = departure_after(error, peer.has_spoken);
      connection = nullptr;
      std::erase(peer.connections, nullptr);
      break;
    }
  }
  if (peer.trouble && peer.connections.empty()) {
    peer.unsent.clear();
    peer.is_wanted = false;
    note_departure(world_rank, *peer.trouble);
  }
  peer.trouble.reset();
}

void Control::read_from(int world_rank, Peer& peer, Connection& connection) {
  if (!is_ready(connection.socket())) return;
  while ((peer.unhandled = connection.receive())) {
    peer.has_spoken = true;
    handle(world_rank, peer);
  }
}

void Control::handle(int world_rank, Peer& peer) {
  Message& message = *peer.unhandled;  // NOLINT(bugprone-unchecked-optional-access): both callers have looked.
  if (!peer.handlers_error) {
    try {
      if (message.topic == Topic::goodbye) {
        note_departure(world_rank, {Departure::Kind::finalized, Error(TUTTI_ERROR_PEER, "has finalized")});
      } else if (const Handler& handler = handlers_[static_cast<size_t>(message.topic)]) {
        Reader body(message.body);
        handler(world_rank, body, std::move(message.attachment));
      }
    } catch (const std::bad_alloc&) {
      if (can_be_handled_again(message.topic)) throw;
      peer.handlers_error = out_of_memory();
    } catch (...) {
      peer.handlers_error = current_error();
    }
  }
  if (peer.handlers_error) note_unreachable(world_rank, *peer.handlers_error);
  peer.handlers_error.reset();
  peer.unhandled.reset();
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
  acceptor_.watch(events_);
  for (const auto& [world_rank, peer] : peers_) {
    if (peer.dialer) until = std::min(until, peer.dialer->add_events(events_));
    for (const auto& connection : peer.connections) {
      events_.push_back(connection->awaited_events());
      if (connection->is_throttled()) until = std::min(until, Clock::now() + 1ms);
    }
  }
  const Instant now = Clock::now();
  const timespec limit = to_timespec(until > now ? std::min<Duration>(until - now, Event::longest_sleep) : Duration{});
  ppoll(events_.data(), events_.size(), &limit, nullptr);

  if (events_[0].revents != 0) wake_event_.clear();
  ready_sockets_.clear();
  for (const pollfd& event : events_) {
    if (event.revents != 0) ready_sockets_.push_back(event.fd);
  }
  std::sort(ready_sockets_.begin(), ready_sockets_.end());
}

}  // namespace tutti
