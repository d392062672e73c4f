#include "peers/control.h"

#include <algorithm>

#include "peers/sentry.h"
#include "support/thread.h"

namespace tutti {
namespace {

constexpr Duration pause_without_memory = 10ms;
constexpr Duration patience_for_memory_when_leaving = 1s;
constexpr Duration patience_with_the_sentry = 1s;

bool has_some_memory() {
  // Volatile, or the compiler may leave the allocation out.
  void* volatile memory = ::operator new(4096, std::nothrow);
  const bool has_memory = memory != nullptr;
  ::operator delete(memory);
  return has_memory;
}

}  // namespace

Control::Control(const Roster& roster, Listeners listeners, const std::string& launcher_socket, const Log& log)
    : roster_(roster),
      log_(log),
      interfaces_(std::move(listeners.interfaces)),
      witness_(roster, launcher_socket),
      acceptor_(std::move(listeners.sockets), rules_for_visitors()) {
  subscribe(Topic::inquiry, [this](int from, Reader& body, Descriptor) {
    const int world_rank = body.get<int>();
    if (world_rank < 0 || world_rank >= roster_.size() || world_rank == roster_.own_rank) return;
    if (roster_.is_local(world_rank)) watch(world_rank);
    inquiries_.emplace(from, world_rank);
  });
  subscribe(Topic::obituary, [this](int /*from*/, Reader& body, Descriptor) {
    if (const auto found = peers_.find(body.get<int>()); found != peers_.end()) found->second.believe_refusals();
    wake();
  });
}

Acceptor<Connection>::Rules Control::rules_for_visitors() {
  const auto greet = [this](Descriptor socket) {
    const int names = name_in_handshake(Caller::count, 0, roster_.size());
    const Handshake handshake = Handshake::as_acceptor(roster_.secret, roster_.own_rank, names);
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
  const auto caller = static_cast<Caller>(connection->peer_rank() / roster_.size());
  const int world_rank = connection->peer_rank() % roster_.size();
  if (caller == Caller::rank) return peer_of(world_rank).adopt(connection);
  if (caller < Caller::launcher) return peer_of(world_rank).adopt_lifeline(caller, connection);
  note_report_of_death(world_rank, caller == Caller::launcher);
  connection.reset();
} catch (const Error& error) {
  log_.write(Level::debug, Subsystem::net, "Dropped a connection that proved nothing: {}.", error.what());
  throw;
}

void Control::note_report_of_death(int world_rank, bool has_kept_this_rank) {
  const Error cause(TUTTI_ERROR_PEER, "has died, or exited without finalizing (its launcher saw it end)");
  note_departure(world_rank, {Departure::Kind::died, cause});
  // The rank's connections may have told of it first.
  const std::lock_guard lock(mutex_);
  departures_.at(world_rank).has_kept_this_rank |= has_kept_this_rank;
}

void Control::start() {
  if (roster_.host_names.size() > 1) {
    const int own = roster_.own_rank, sentry = unmet_sentry_.emplace(sentry_of(roster_, own));
    // Two that are each other's sentries need one connection.
    if (own < sentry || sentry_of(roster_, sentry) != own) outgoing_.push_back({sentry, std::nullopt});
  }
  thread_ = start_thread("tutti-control", [this] { run(); });
  std::unique_lock lock(mutex_);
  met_sentry_.wait_for(lock, patience_with_the_sentry, [&] { return !unmet_sentry_; });
}

void Control::notice_sentry() {
  const std::lock_guard lock(mutex_);
  const auto sentry = unmet_sentry_ ? peers_.find(*unmet_sentry_) : peers_.end();
  if (sentry == peers_.end() || !sentry->second.has_met()) return;
  unmet_sentry_.reset();
  met_sentry_.notify_all();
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

bool Control::has_ended(int world_rank) const {
  const std::optional<Departure> departure = departure_of(world_rank);
  return departure && (departure->kind == Departure::Kind::finalized || local_ends_.has_ended(world_rank));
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
  Instant next = std::min(acceptor_.advance(), stop_by.value_or(Instant::max()));
  serve_peers(stop_by.has_value());
  if (ready_.contains(witness_.listener())) witness_.empty_queue();
  notice_sentry();
  answer_inquiries();
  next = std::min(next, local_ends_.advance());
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
  if (!peers_.contains(world_rank)) witness_.note_contact(world_rank);
  return peers_.try_emplace(world_rank, roster_, interfaces_, world_rank).first->second;
}

void Control::serve_peers(bool is_leaving) {
  for (auto& [world_rank, peer] : peers_) {
    peer.serve({ready_, is_leaving, is_leaving && witness_.has_left_out(world_rank),
                [this, from = world_rank](Message& message) { handle(from, message); }});
    if (peer.trouble && roster_.is_local(world_rank)) local_ends_.suspect(world_rank, peer.pid());
    if (peer.trouble) note_departure(world_rank, *peer.trouble);
    peer.trouble.reset();
  }
  const bool is_in_doubt = std::ranges::any_of(peers_, [](const auto& entry) { return entry.second.is_cut_off(); });
  for (auto& [world_rank, peer] : peers_) {
    if (peer.is_refused()) inquire_after(world_rank, peer, is_in_doubt);
  }
}

// One that is asked and refuses is inquired after in turn. That ends on this host at the latest, where a refusal is
// proof.
void Control::inquire_after(int world_rank, ControlPeer& peer, bool is_network_in_doubt) {
  const auto ask = [&](int witness) {
    if (witness != roster_.own_rank) post(witness, Topic::inquiry, Writer().put(world_rank));
  };
  if (!peer.asked_sentry) {
    const int sentry = sentry_of(roster_, world_rank), ward = ward_of(roster_, world_rank);
    ask(sentry);
    if (ward != sentry) ask(ward);
    peer.asked_sentry = sentry;
  }
  if (!is_gone(world_rank)) {
    if (!is_gone(*peer.asked_sentry)) return;
    for (const auto& [other, way] : peers_) {
      const bool is_neighbour = other != world_rank && roster_.of(other).host == roster_.of(world_rank).host;
      if (!is_neighbour || !way.is_in_touch() || is_gone(other)) continue;
      ask(other);
      peer.asked_sentry = other;
      return;
    }
    // Between two that have gone, nobody is left who could tell, and the job is most likely ending.
    int ward = ward_of(roster_, world_rank);
    while (!roster_.is_local(ward) && !is_gone(ward) && peers_.contains(ward) && peers_.at(ward).is_refused())
      ward = ward_of(roster_, ward);
    if (is_network_in_doubt || !is_gone(ward)) return;
  }
  peer.believe_refusals();
  wake();
}

void Control::answer_inquiries() {
  std::erase_if(inquiries_, [&](const auto& inquiry) {
    const auto [asker, world_rank] = inquiry;
    if (!is_gone(world_rank)) return false;
    post(asker, Topic::obituary, Writer().put(world_rank));
    return true;
  });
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
  witness_.add_events(events_);
  for (const auto& [world_rank, peer] : peers_) until = std::min(until, peer.add_events(events_));
  const Instant now = Clock::now();
  const timespec limit = to_timespec(until > now ? std::min<Duration>(until - now, Event::longest_sleep) : Duration{});
  ppoll(events_.data(), events_.size(), &limit, nullptr);

  if (events_[0].revents != 0) wake_event_.clear();
  ready_.assign(events_);
}

}  // namespace tutti
