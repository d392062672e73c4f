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

}  // namespace

Control::Control(const Roster& roster, Listeners listeners, const Log& log)
    : roster_(roster),
      log_(log),
      interfaces_(std::move(listeners.interfaces)),
      witness_(roster, listeners.sockets.empty() ? -1 : listeners.sockets.front().get()),
      acceptor_(std::move(listeners.sockets), rules_for_visitors()) {}

Acceptor<Connection>::Rules Control::rules_for_visitors() {
  const auto greet = [this](Descriptor socket) {
    witness_.inspect(socket);
    const Handshake handshake = Handshake::as_acceptor(roster_.secret, roster_.own_rank, 2 * roster_.size());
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
  const int name = connection->peer_rank();
  ControlPeer& peer = peer_of(name % roster_.size());
  name < roster_.size() ? peer.adopt(connection) : peer.adopt_lifeline(connection);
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

bool Control::is_watched(int world_rank) const {
  const std::lock_guard lock(mutex_);
  return watched_.contains(world_rank);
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
  return found != peers_.end() && found->second.is_host_silent();
}

int Control::repairs_of(int world_rank) const {
  const auto found = peers_.find(world_rank);
  return found == peers_.end() ? 0 : found->second.repairs();
}

bool Control::has_lost_a_rank() const {
  const std::lock_guard lock(mutex_);
  return std::any_of(departures_.begin(), departures_.end(),
                     [](const auto& entry) { return entry.second.kind == Departure::Kind::died; });
}

const Descriptor* Control::socket_to(int world_rank) const {
  const auto found = peers_.find(world_rank);
  return found == peers_.end() ? nullptr : found->second.socket();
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
  Instant next = std::min(accept(), stop_by.value_or(Instant::max()));
  serve_peers(stop_by.has_value());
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
    ControlPeer& peer = peer_of(world_rank);
    if (peer.is_in_touch() || !departure_of(world_rank)) peer.post(message);
  }
}

ControlPeer& Control::peer_of(int world_rank) {
  return peers_.try_emplace(world_rank, roster_, interfaces_, world_rank).first->second;
}

Instant Control::accept() {
  const std::unique_lock lock = witness_.lock_for_accepting();
  return acceptor_.advance();
}

void Control::serve_peers(bool is_leaving) {
  const bool is_in_doubt = std::ranges::any_of(peers_, [](const auto& entry) { return entry.second.is_cut_off(); });
  for (auto& [world_rank, peer] : peers_) {
    peer.serve({ready_, is_leaving, is_leaving && witness_.has_left_out(world_rank), is_in_doubt,
                [this, from = world_rank](Message& message) { handle(from, message); }});
    if (peer.trouble) note_departure(world_rank, *peer.trouble);
    peer.trouble.reset();
  }
}

void Control::handle(int world_rank, Message& message) {
  std::optional<Error>& handlers_error = peer_of(world_rank).handlers_error;
  if (!handlers_error) {
    try {
      if (message.topic == Topic::goodbye) {
        const bool has_left_out = Reader(message.body).get_flag();
        note_departure(world_rank,
                       {Departure::Kind::finalized, Error(TUTTI_ERROR_PEER, "has finalized"), !has_left_out});
      } else if (const Handler& handler = handlers_[static_cast<size_t>(message.topic)]) {
        Reader body(message.body);
        handler(world_rank, body, std::move(message.attachment));
      }
    } catch (const std::bad_alloc&) {
      if (can_be_handled_again(message.topic)) throw;
      handlers_error = out_of_memory();
    } catch (...) {
      handlers_error = current_error();
    }
  }
  if (handlers_error) note_unreachable(world_rank, *handlers_error);
  handlers_error.reset();
}

bool Control::is_flushed() const {
  if (!std::ranges::all_of(peers_, [](const auto& entry) { return entry.second.is_flushed(); })) return false;
  const std::lock_guard lock(mutex_);
  return outgoing_.empty();
}

void Control::sleep(Instant until) {
  acceptor_.watch(events_);
  for (const auto& [world_rank, peer] : peers_) until = std::min(until, peer.add_events(events_));
  const Instant now = Clock::now();
  const timespec limit = to_timespec(until > now ? std::min<Duration>(until - now, Event::longest_sleep) : Duration{});
  ppoll(events_.data(), events_.size(), &limit, nullptr);

  if (events_[0].revents != 0) wake_event_.clear();
  ready_.assign(events_);
}

}  // namespace tutti
