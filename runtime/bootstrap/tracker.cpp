#include "bootstrap/tracker.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "control/connection.h"
#include "control/sockets.h"
#include "support/log.h"
#include "support/thread.h"

namespace tutti::tracker {

// All that the thread shares with the handle, so that either may go first.
struct Outcome {
  const Descriptor stop_event = Descriptor::checked(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "create an event");
  std::mutex mutex;
  std::condition_variable changed;
  bool has_ended = false;
  std::optional<Error> failure;

  void report(const std::optional<Error>& cause, bool ends) {
    const std::lock_guard lock(mutex);
    if (!failure) failure = cause;
    has_ended = ends;
    changed.notify_all();
  }
};

namespace {

constexpr size_t most_unproven = 256;
constexpr int most_accepts_at_once = 32;
constexpr Duration time_to_join = 30s;
constexpr Duration time_to_join_without_descriptors = 1s;
constexpr Duration pause_without_descriptors = 50ms;
// How long a failed job waits to tell those that have not come yet.
constexpr Duration time_for_latecomers = 30s;
constexpr Duration longest_sleep = 200ms;

class Server {
 public:
  Server(const Charter& charter, std::vector<Descriptor> listeners, Outcome& outcome)
      : rules_(charter.rules),
        key_(make_key(charter.secret, charter.job)),
        timeout_(charter.timeout),
        outcome_(outcome),
        listeners_(std::move(listeners)) {
    open_meeting();
  }
  // The port is free before any worker sees its connection close.
  ~Server() { listeners_.clear(); }

  void run() {
    while (!is_done()) {
      if (!serve_once()) return end_all({TUTTI_ERROR_ABORTED, "The tracker was destroyed before its work was done."});
      check_time();
    }
  }

 private:
  struct Visitor {
    std::unique_ptr<Connection> connection;
    Instant arrival;
    std::shared_ptr<Meeting> meeting;  // Null until its first message.
  };
  using Visitors = std::map<WorkerId, Visitor>;

  void open_meeting() {
    meeting_ = std::make_shared<Meeting>(rules_, [this](WorkerId id, const std::string& body) { send(id, body); });
    since_failure_.reset();
  }

  bool expects_workers() {
    return meeting_->expects_workers() && (!meeting_->failure() || since_failure_.lap() < time_for_latecomers);
  }

  bool is_done() {
    if (rules_.until == TUTTI_TRACKER_UNTIL_DESTROYED) return false;
    return meeting_->is_complete() || (meeting_->failure() && !expects_workers());
  }

  std::shared_ptr<Meeting> meeting_to_join() {
    if (rules_.until == TUTTI_TRACKER_UNTIL_DESTROYED && !expects_workers()) {
      timeout_ = {};
      open_meeting();
    }
    return meeting_;
  }

  void send(WorkerId id, const std::string& body) {
    const auto found = visitors_.find(id);
    if (found == visitors_.end()) return;
    found->second.connection->queue({.body = body});
    found->second.connection->flush();
  }

  // False once the tracker is stopped.
  bool serve_once() {
    const bool is_paused = Clock::now() < paused_until_;
    std::vector<pollfd> events{{outcome_.stop_event.get(), POLLIN, 0}};
    for (const auto& [id, visitor] : visitors_) {
      const Connection& connection = *visitor.connection;
      events.push_back(
          {connection.socket().get(), static_cast<short>(POLLIN | (connection.has_output() ? POLLOUT : 0))});
    }
    for (const Descriptor& listener : listeners_) events.push_back({is_paused ? -1 : listener.get(), POLLIN, 0});
    const Duration sleep = is_paused ? pause_without_descriptors : longest_sleep;
    if (poll(events.data(), events.size(), static_cast<int>(sleep / 1ms)) < 0 && errno != EINTR) {
      fail_system("wait for the tracker's sockets");
    }
    auto event = events.begin() + 1;
    for (auto visitor = visitors_.begin(); visitor != visitors_.end(); ++event) {
      visitor =
          event->revents == 0 || serve(visitor->first, visitor->second) ? std::next(visitor) : visitors_.erase(visitor);
    }
    for (const Descriptor& listener : listeners_) {
      if ((event++)->revents != 0) accept_from(listener);
    }
    return events[0].revents == 0;
  }

  // False where the connection has ended.
  bool serve(WorkerId id, Visitor& visitor) {
    Connection& connection = *visitor.connection;
    bool stays = true;
    try {
      if (!connection.is_proven()) {
        connection.shake_hands();
        if (connection.is_proven()) connection.queue({.body = begin(Kind::greeting).bytes()});
      }
      connection.flush();
      // One message a turn, so that nobody holds the others up.
      const std::optional<Message> message = connection.is_proven() ? connection.receive() : std::nullopt;
      if (!message) return true;
      if (!visitor.meeting) visitor.meeting = meeting_to_join();
      visitor.meeting->hear(id, message->body);
    } catch (const Error& error) {
      if (visitor.meeting) visitor.meeting->lose(id, error.what());
      stays = false;
    }
    if (visitor.meeting && visitor.meeting->failure()) outcome_.report(visitor.meeting->failure(), false);
    return stays;
  }

  void accept_from(const Descriptor& listener) {
    for (int i = 0; i < most_accepts_at_once; ++i) {
      Descriptor socket(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      // After the first, nobody need be waiting.
      if (!socket && i == 0 && (errno == EMFILE || errno == ENFILE)) make_room(errno);
      if (!socket) break;
      hide_from_children(socket.get());
      tune_tcp(socket);
      keep_alive(socket);
      auto connection = std::make_unique<Connection>(std::move(socket), Handshake::as_acceptor(key_, 0, 1), "");
      visitors_.emplace(next_id_++, Visitor{std::move(connection), Clock::now()});
    }
    // The oldest go. A worker among them has had no greeting, and so tries again.
    size_t unproven = 0;
    for (auto visitor = visitors_.end(); visitor != visitors_.begin();) {
      --visitor;
      if (!visitor->second.connection->is_proven() && ++unproven > most_unproven) visitor = visitors_.erase(visitor);
    }
  }

  void make_room(int problem) {
    paused_until_ = Clock::now() + pause_without_descriptors;
    const auto has_joined = [](const Visitors::value_type& entry) { return entry.second.meeting != nullptr; };
    if (std::all_of(visitors_.begin(), visitors_.end(), has_joined) && meeting_->expects_workers()) {
      meeting_->end_with({TUTTI_ERROR_SYSTEM, fmt::format("init: the tracker cannot accept more than {} workers: {}.",
                                                          visitors_.size(), describe_errno(problem))});
    }
    drop_strangers(time_to_join_without_descriptors);
  }

  void drop_strangers(Duration age) {
    const Instant limit = Clock::now() - age;
    std::erase_if(visitors_, [&](const auto& entry) { return !entry.second.meeting && entry.second.arrival < limit; });
  }

  void check_time() {
    drop_strangers(time_to_join);
    if (timeout_ != Duration{} && since_start_.lap() > timeout_ && !meeting_->has_assigned_ranks()) {
      meeting_->give_up(fmt::format("{} s (the tracker's timeout)", to_seconds(timeout_)));
    }
    if (!meeting_->failure()) return;
    since_failure_.lap();
    outcome_.report(meeting_->failure(), false);
  }

  void end_all(const Error& cause) {
    meeting_->end_with(cause);
    for (const auto& [id, visitor] : visitors_) {
      if (visitor.meeting) visitor.meeting->end_with(cause);
      if (!visitor.meeting && visitor.connection->is_proven()) send(id, failure_message(cause));
    }
    outcome_.report(meeting_->failure(), false);
  }

  const Rules rules_;
  const Secret key_;
  Duration timeout_;
  Outcome& outcome_;
  std::vector<Descriptor> listeners_;
  Visitors visitors_;
  WorkerId next_id_ = 0;
  std::shared_ptr<Meeting> meeting_;  // The latest. Earlier ones live as long as their workers stay.
  Stopwatch since_start_;
  Stopwatch since_failure_;
  Instant paused_until_{};
};

}  // namespace

Tracker::Tracker(const Charter& charter, const Settings& settings) : outcome_(std::make_shared<Outcome>()) {
  Post post = open_post(charter.host, charter.ports, settings.text("TUTTI_SOCKET_IFNAME"));
  address_ = post.address;
  if (charter.secret.empty() && !post.is_loopback) {
    Log(settings, 0)
        .write(Level::warn, Subsystem::init,
               "The tracker at {} has no secret, so anyone who reaches it can join the job. "
               "Give it and every rank the same TUTTI_SECRET.",
               address_);
  }
  thread_ = start_thread("tutti-tracker", [charter, sockets = std::move(post.sockets), outcome = outcome_]() mutable {
    std::optional<Error> failure;
    try {
      Server(charter, std::move(sockets), *outcome).run();
    } catch (...) {
      failure = current_error();
    }
    outcome->report(failure, true);
  });
}

Tracker::~Tracker() {
  if (thread_.joinable()) stop();
}

bool Tracker::wait(Duration limit) const {
  std::unique_lock lock(outcome_->mutex);
  outcome_->changed.wait_for(lock, limit, [&] { return outcome_->has_ended || outcome_->failure; });
  if (const std::optional<Error>& failure = outcome_->failure) throw Error(*failure);
  return outcome_->has_ended;
}

void Tracker::wait_for_thread(Duration limit) const {
  std::unique_lock lock(outcome_->mutex);
  outcome_->changed.wait_for(lock, limit, [&] { return outcome_->has_ended; });
}

void Tracker::stop() const { eventfd_write(outcome_->stop_event.get(), 1); }

}  // namespace tutti::tracker
