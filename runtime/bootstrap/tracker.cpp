#include "bootstrap/tracker.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "peers/acceptor.h"
#include "peers/connection.h"
#include "peers/endpoints.h"
#include "support/event.h"
#include "support/mpi_progress.h"
#include "support/poller.h"
#include "support/thread.h"
#include "support/user_key.h"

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
        acceptor_(std::move(listeners),
                  {std::bind_front(&Server::greet, this), std::bind_front(&Server::interview, this),
                   std::bind_front(&Server::note_shortage, this)}) {
    poller_.watch(outcome_.stop_event.get(), stop_id, EPOLLIN);
    for (const Descriptor& listener : acceptor_.listeners())
      poller_.watch(listener.get(), acceptor_id, EPOLLIN | EPOLLET);
    open_meeting();
  }

  void run() {
    for (check_time(); !is_done(); check_time()) {
      if (!serve_once()) return end_all({TUTTI_ERROR_ABORTED, "The tracker was destroyed before its work was done."});
    }
  }

 private:
  // A connection that has proven the key.
  struct Guest {
    std::unique_ptr<Connection> connection;
    std::shared_ptr<Meeting> meeting;  // Null until its first message.
    bool awaits_room = false;
  };

  // What events carry where they are not a guest's. So guests are served by age, and the order to stop comes last.
  static constexpr WorkerId acceptor_id = UINT64_MAX - 1;
  static constexpr WorkerId stop_id = UINT64_MAX;

  std::unique_ptr<Connection> greet(Descriptor socket) const {
    keep_alive(socket);
    poller_.watch(socket.get(), acceptor_id, EPOLLIN | EPOLLET);
    return std::make_unique<Connection>(std::move(socket), Handshake::as_acceptor(key_, tag_, 1), "");
  }

  // A worker that is dropped before this greeting tries again.
  void interview(std::unique_ptr<Connection>& connection) {
    connection->shake_hands();
    if (!connection->is_proven()) return;
    poller_.watch(connection->socket().get(), next_id_, EPOLLIN);
    guests_[next_id_].connection = std::move(connection);
    send(next_id_++, begin(Kind::greeting).bytes());
  }

  void note_shortage(int problem) {
    const auto has_joined = [](const auto& entry) { return entry.second.meeting != nullptr; };
    if (acceptor_.has_visitors() || !meeting_->expects_workers() || !std::ranges::all_of(guests_, has_joined)) return;
    meeting_->end_with({TUTTI_ERROR_SYSTEM, fmt::format("init: the tracker cannot accept more than {} workers: {}.",
                                                        guests_.size(), describe_errno(problem))});
  }

  void watch_for_room(WorkerId id, Guest& guest) const {
    const bool has_output = guest.connection->has_output();
    if (std::exchange(guest.awaits_room, has_output) != has_output)
      poller_.watch(guest.connection->socket().get(), id, has_output ? EPOLLIN | EPOLLOUT : EPOLLIN);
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
    const auto found = guests_.find(id);
    if (found == guests_.end()) return;
    // A gather's answer goes to every worker, and waits in one copy for those that are slow to read.
    if (!last_sent_ || *last_sent_ != body) last_sent_ = std::make_shared<std::string>(body);
    found->second.connection->queue_shared(Message().topic, last_sent_);
    found->second.connection->flush();
    watch_for_room(id, found->second);
  }

  // False once the tracker is stopped. Its work grows with the events, not with the workers.
  bool serve_once() {
    const Instant until = std::min(accept_by_, Clock::now() + longest_sleep);
    for (const epoll_event& event : poller_.wait(until, guests_.size() + 2)) {
      const WorkerId id = event.data.u64;
      if (id == stop_id) return false;
      if (id == acceptor_id) accept_by_ = {};
      const auto guest = guests_.find(id);
      if (guest != guests_.end() && !serve(id, guest->second)) guests_.erase(guest);
    }
    if (Clock::now() >= accept_by_) accept_by_ = acceptor_.advance();
    return true;
  }

  // False where the connection has ended.
  bool serve(WorkerId id, Guest& guest) {
    Connection& connection = *guest.connection;
    bool stays = true;
    try {
      connection.flush();
      watch_for_room(id, guest);
      // One message at a time, so that nobody holds the others up.
      const std::optional<Message> message = connection.receive();
      if (!message) return true;
      if (!guest.meeting) guest.meeting = meeting_to_join();
      guest.meeting->hear(id, message->body);
    } catch (const Error& error) {
      if (guest.meeting) guest.meeting->lose(id, error.what());
      stays = false;
    }
    if (guest.meeting && guest.meeting->failure()) outcome_.report(guest.meeting->failure(), false);
    return stays;
  }

  void check_time() {
    if (timeout_ != Duration{} && since_start_.lap() > timeout_ && !meeting_->has_assigned_ranks()) {
      meeting_->give_up(fmt::format("{} s (the tracker's timeout)", to_seconds(timeout_)));
    }
    if (!meeting_->failure()) return;
    since_failure_.lap();
    outcome_.report(meeting_->failure(), false);
  }

  void end_all(const Error& cause) {
    meeting_->end_with(cause);
    for (const auto& [id, guest] : guests_) {
      if (guest.meeting) guest.meeting->end_with(cause);
      if (!guest.meeting) send(id, failure_message(cause));
    }
    if (!is_done() || meeting_->failure()) outcome_.report(meeting_->failure().value_or(cause), false);
  }

  const Rules rules_;
  const Secret key_;
  const int tag_;
  Duration timeout_;
  Outcome& outcome_;
  Poller poller_;
  std::map<WorkerId, Guest> guests_;
  std::shared_ptr<const std::string> last_sent_;
  WorkerId next_id_ = 0;
  std::shared_ptr<Meeting> meeting_;  // The latest. Earlier ones live as long as their workers stay.
  Stopwatch since_start_;
  Stopwatch since_failure_;
  Instant accept_by_{};
  Acceptor<Connection> acceptor_;  // Ends first, so that the port is free before any worker sees its connection close.
};

}  // namespace

Tracker::Tracker(Charter charter, const Settings& settings) : outcome_(std::make_shared<Outcome>()) {
  Post post = open_post("tracker", charter.host, charter.ports, settings.text("TUTTI_SOCKET_IFNAME"));
  address_ = post.address;
  if (is_unfit_for_encryption(charter.secret, settings)) charter.secret += user_key();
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
