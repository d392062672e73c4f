#include "bootstrap/tracker.h"

#include <sys/epoll.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>

#include "peers/admission.h"
#include "peers/connection.h"
#include "peers/sockets.h"
#include "support/event.h"
#include "support/mpi_progress.h"
#include "support/thread.h"

namespace tutti::tracker {

// All that the thread shares with the handle, so that either may go first.
struct Outcome {
  const Event stop_event;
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
        tag_(job_tag(charter.job)),
        timeout_(charter.timeout),
        outcome_(outcome),
        listeners_(std::move(listeners)) {
    watch(EPOLL_CTL_ADD, outcome_.stop_event.descriptor(), stop_id, EPOLLIN);
    watch_listeners(EPOLL_CTL_ADD, EPOLLIN);
    open_meeting();
  }
  // The port is free before any worker sees its connection close.
  ~Server() { listeners_.clear(); }

  void run() {
    for (check_time(); !is_done(); check_time()) {
      if (!serve_once()) return end_all({TUTTI_ERROR_ABORTED, "The tracker was destroyed before its work was done."});
    }
  }

 private:
  struct Visitor {
    std::unique_ptr<Connection> connection;
    Instant arrival;
    std::shared_ptr<Meeting> meeting;  // Null until its first message.
    bool awaits_room = false;
  };

  // What events carry where they are not a visitor's. The listeners count down from the second.
  static constexpr WorkerId stop_id = UINT64_MAX;
  static constexpr WorkerId first_listener_id = stop_id - 1;

  void watch(int operation, const Descriptor& socket, WorkerId id, uint32_t events) {
    epoll_event event{.events = events, .data = {.u64 = id}};
    if (epoll_ctl(poller_.get(), operation, socket.get(), &event) != 0) fail_system("watch the tracker's sockets");
  }

  void watch_listeners(int operation, uint32_t events) {
    for (size_t i = 0; i < listeners_.size(); ++i) watch(operation, listeners_[i], first_listener_id - i, events);
  }

  void watch_for_room(WorkerId id, Visitor& visitor) {
    const bool has_output = visitor.connection->has_output();
    if (std::exchange(visitor.awaits_room, has_output) != has_output)
      watch(EPOLL_CTL_MOD, visitor.connection->socket(), id, has_output ? EPOLLIN | EPOLLOUT : EPOLLIN);
  }

  void dismiss(WorkerId id) {
    strangers_.erase(id);
    visitors_.erase(id);
  }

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
    // A gather's answer goes to every worker, and waits in one copy for those that are slow to read.
    if (!last_sent_ || *last_sent_ != body) last_sent_ = std::make_shared<std::string>(body);
    found->second.connection->queue_shared(Message().topic, last_sent_);
    found->second.connection->flush();
    watch_for_room(id, found->second);
  }

  // False once the tracker is stopped. Its work grows with the events, not with the workers.
  bool serve_once() {
    if (paused_until_ && Clock::now() >= *paused_until_) {
      paused_until_.reset();
      watch_listeners(EPOLL_CTL_MOD, EPOLLIN);
    }
    events_.resize(visitors_.size() + listeners_.size() + 1);
    const Duration sleep = paused_until_ ? pause_without_descriptors : longest_sleep;
    const int count =
        epoll_wait(poller_.get(), events_.data(), static_cast<int>(events_.size()), static_cast<int>(sleep / 1ms));
    if (count < 0 && errno != EINTR) fail_system("wait for the tracker's sockets");
    // Visitors by age, then listeners, and the order to stop last.
    const std::span ready(events_.data(), static_cast<size_t>(std::max(count, 0)));
    std::sort(ready.begin(), ready.end(), [](const auto& a, const auto& b) { return a.data.u64 < b.data.u64; });
    for (const epoll_event& event : ready) {
      const WorkerId id = event.data.u64;
      if (id == stop_id) return false;
      if (first_listener_id - id < listeners_.size()) {
        accept_from(listeners_[first_listener_id - id]);
      } else if (const auto visitor = visitors_.find(id); visitor != visitors_.end()) {
        serve(id, visitor->second) ? watch_for_room(id, visitor->second) : dismiss(id);
      }
    }
    return true;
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
      strangers_.erase(id);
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
      Descriptor socket =
          open_descriptor([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
      // After the first, nobody need be waiting.
      if (!socket && i == 0 && (errno == EMFILE || errno == ENFILE)) make_room(errno);
      if (!socket) break;
      hide_from_children(socket.get());
      tune_tcp(socket);
      keep_alive(socket);
      watch(EPOLL_CTL_ADD, socket, next_id_, EPOLLIN);
      auto connection = std::make_unique<Connection>(std::move(socket), Handshake::as_acceptor(key_, tag_, 1), "");
      visitors_.emplace(next_id_, Visitor{std::move(connection), Clock::now()});
      strangers_.insert(next_id_++);
    }
    // The oldest go. A worker among them has had no greeting, and so tries again.
    std::vector<WorkerId> unproven;
    for (const WorkerId id : strangers_) {
      if (!visitors_.at(id).connection->is_proven()) unproven.push_back(id);
    }
    for (size_t i = 0; i + most_unproven < unproven.size(); ++i) dismiss(unproven[i]);
  }

  void make_room(int problem) {
    paused_until_ = Clock::now() + pause_without_descriptors;
    watch_listeners(EPOLL_CTL_MOD, 0);
    if (strangers_.empty() && meeting_->expects_workers()) {
      meeting_->end_with({TUTTI_ERROR_SYSTEM, fmt::format("init: the tracker cannot accept more than {} workers: {}.",
                                                          visitors_.size(), describe_errno(problem))});
    }
    drop_strangers(time_to_join_without_descriptors);
  }

  void drop_strangers(Duration age) {
    const Instant limit = Clock::now() - age;
    while (!strangers_.empty() && visitors_.at(*strangers_.begin()).arrival < limit) dismiss(*strangers_.begin());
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
    if (!is_done() || meeting_->failure()) outcome_.report(meeting_->failure().value_or(cause), false);
  }

  const Rules rules_;
  const Secret key_;
  const int tag_;
  Duration timeout_;
  Outcome& outcome_;
  std::vector<Descriptor> listeners_;
  const Descriptor poller_ = Descriptor::checked(epoll_create1(EPOLL_CLOEXEC), "watch the tracker's sockets");
  std::vector<epoll_event> events_;
  std::map<WorkerId, Visitor> visitors_;
  std::set<WorkerId> strangers_;  // The visitors that have not joined.
  std::shared_ptr<const std::string> last_sent_;
  WorkerId next_id_ = 0;
  std::shared_ptr<Meeting> meeting_;  // The latest. Earlier ones live as long as their workers stay.
  Stopwatch since_start_;
  Stopwatch since_failure_;
  std::optional<Instant> paused_until_;
};

}  // namespace

Tracker::Tracker(Charter charter, const Settings& settings) : outcome_(std::make_shared<Outcome>()) {
  Post post = open_post("tracker", charter.host, charter.ports, settings.text("TUTTI_SOCKET_IFNAME"));
  address_ = post.address;
  charter.secret = secret_to_demand(charter.secret, post);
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
  const Instant end = Clock::now() + limit;
  const auto has_news = [&] { return outcome_->has_ended || outcome_->failure; };
  while (!outcome_->changed.wait_until(lock, std::min(end, Clock::now() + 10ms), has_news) && Clock::now() < end) {
    lock.unlock();
    advance_mpi();
    lock.lock();
  }
  if (const std::optional<Error>& failure = outcome_->failure) throw Error(*failure);
  return outcome_->has_ended;
}

void Tracker::wait_for_thread(Duration limit) const {
  std::unique_lock lock(outcome_->mutex);
  outcome_->changed.wait_for(lock, limit, [&] { return outcome_->has_ended; });
}

void Tracker::stop() const { outcome_->stop_event.signal(); }

}  // namespace tutti::tracker
