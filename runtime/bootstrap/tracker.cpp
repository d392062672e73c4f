#include "bootstrap/tracker.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "bootstrap/tracker_lobby.h"
#include "peers/acceptor.h"
#include "peers/connection.h"
#include "peers/departure.h"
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
  Server(const Charter& charter, std::vector<Descriptor> listeners, bool is_loopback_only, Outcome& outcome)
      : rules_(charter.rules),
        key_(make_key(charter.secret, charter.job)),
        tag_(job_tag(charter.job)),
        timeout_(charter.timeout),
        on_setback_(charter.on_setback),
        outcome_(outcome),
        is_loopback_only_(is_loopback_only),
        lobby_(charter.replacements, std::bind_front(&Server::send, this), std::bind_front(&Server::note_loss, this)),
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
    if (losses_ > lobby_.admitted_newcomers()) outcome_.report(first_loss_, false);
  }

 private:
  // A connection that has proven the key.
  struct Guest {
    std::unique_ptr<Connection> connection;  // Null while a member is out of touch.
    std::shared_ptr<Meeting> meeting;        // Null until its first message, and for those who come to the lobby.
    bool is_in_lobby = false;
    bool awaits_room = false;
    uint64_t token = 0;  // Of a member that comes back after a reset.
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
    send(next_id_++, begin(Kind::greeting).put_flag(is_loopback_only_).bytes());
  }

  void note_shortage(int problem) {
    const auto has_joined = [](const auto& entry) { return entry.second.meeting || entry.second.is_in_lobby; };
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
    const auto on_failure = [this](const Error& cause) { report(cause, serves_for_ever()); };
    const auto on_start = [this](WorkerId id, const Applicant& worker) {
      if (rules_.until == TUTTI_TRACKER_UNTIL_INIT) return;
      lobby_.enrol(id, worker);
      guests_[id].is_in_lobby = true;
    };
    meeting_ =
        std::make_shared<Meeting>(rules_, Meeting::Hooks{std::bind_front(&Server::send, this), on_failure, on_start});
    since_failure_.reset();
  }

  bool serves_for_ever() const { return rules_.until == TUTTI_TRACKER_UNTIL_DESTROYED; }

  void report(const Error& cause, bool is_outlived) const {
    on_setback_&& is_outlived ? on_setback_(cause) : outcome_.report(cause, false);
  }

  void note_loss(const Error& cause, bool has_given_up) {
    // Only a tracker that follows one job to its end cares how that went.
    if (has_given_up && serves_for_ever()) return;
    if (losses_++ == 0) first_loss_ = cause;
    report(cause, true);
  }

  bool expects_workers() {
    return meeting_->expects_workers() && (!meeting_->failure() || since_failure_.lap() < time_for_latecomers);
  }

  bool is_done() {
    if (serves_for_ever()) return false;
    return (meeting_->is_complete() && !lobby_.has_members()) || (meeting_->failure() && !expects_workers());
  }

  std::shared_ptr<Meeting> meeting_to_join() {
    if (serves_for_ever() && !expects_workers()) {
      timeout_ = {};
      open_meeting();
    }
    return meeting_;
  }

  void send(WorkerId id, const std::string& body) {
    const auto found = guests_.find(id);
    if (found == guests_.end() || !found->second.connection) return;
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
      if (guest != guests_.end() && guest->second.connection && !serve(id, guest->second)) guests_.erase(guest);
    }
    if (Clock::now() >= accept_by_) accept_by_ = acceptor_.advance();
    return true;
  }

  // False where the connection has ended.
  bool serve(WorkerId id, Guest& guest) {
    Connection& connection = *guest.connection;
    try {
      connection.flush();
      watch_for_room(id, guest);
      // One message at a time, so that nobody holds the others up.
      const std::optional<Message> message = connection.receive();
      if (!message) return true;
      guest.is_in_lobby |= !guest.meeting && Lobby::is_addressed_by(message->body);
      if (guest.is_in_lobby && Reader(message->body).get<Kind>() == Kind::presence)
        return note_presence(id, guest, Reader(std::string_view(message->body).substr(sizeof(Kind))).get<uint64_t>());
      if (!guest.meeting && !guest.is_in_lobby) guest.meeting = meeting_to_join();
      guest.is_in_lobby ? lobby_.hear(id, message->body) : guest.meeting->hear(id, message->body);
      return true;
    } catch (const Error& error) {
      if (guest.token != 0 && error.code() == TUTTI_ERROR_PEER && !connection.was_closed_in_order()) {
        guest.connection = nullptr;
        out_of_touch_[id] = Clock::now();
        return true;
      }
      guest.is_in_lobby || !guest.meeting ? lobby_.lose(id, error.what()) : guest.meeting->lose(id, error.what());
      return false;
    }
  }

  // False where the connection has gone to its member, or has none.
  bool note_presence(WorkerId id, Guest& guest, uint64_t token) {
    if (lobby_.is_member(id)) {
      guest.token = token;
      return true;
    }
    const auto member = std::ranges::find_if(guests_, [&](const auto& entry) { return entry.second.token == token; });
    if (token == 0 || member == guests_.end()) return false;
    poller_.watch(guest.connection->socket().get(), member->first, EPOLLIN);
    member->second.connection = std::move(guest.connection);
    out_of_touch_.erase(member->first);
    return false;
  }

  void check_time() {
    if (timeout_ != Duration{} && since_start_.lap() > timeout_ && !meeting_->has_assigned_ranks() &&
        !meeting_->failure()) {
      // It ends even a tracker that outlives its jobs.
      on_setback_ = nullptr;
      meeting_->give_up(fmt::format("{} s (the tracker's timeout)", to_seconds(timeout_)));
    }
    if (meeting_->failure()) since_failure_.lap();
    std::erase_if(out_of_touch_, [&](const auto& entry) {
      if (Clock::now() < entry.second + patience_with_refusals) return false;
      guests_.erase(entry.first);
      lobby_.lose(entry.first, "its connection was reset, and it has made no other");
      return true;
    });
  }

  void end_all(const Error& cause) {
    on_setback_ = nullptr;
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
  std::function<void(const Error&)> on_setback_;
  Outcome& outcome_;
  const bool is_loopback_only_;
  Lobby lobby_;
  int losses_ = 0;
  std::optional<Error> first_loss_;
  std::map<WorkerId, Instant> out_of_touch_;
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

Charter charter_from(const Settings& settings) {
  if (const std::optional<Error>& problem = settings.problem()) throw Error(*problem);
  return {.ports = parse_ports(settings.text("TUTTI_PORT_RANGE")), .secret = settings.text("TUTTI_SECRET")};
}

Tracker::Tracker(Charter charter, const Settings& settings) : outcome_(std::make_shared<Outcome>()) {
  Post post = open_post("tracker", charter.host, charter.ports, settings.text("TUTTI_SOCKET_IFNAME"));
  address_ = post.address;
  if (is_unfit_for_encryption(charter.secret, settings)) charter.secret += user_key();
  charter.secret = secret_to_demand(charter.secret, post);
  thread_ = start_thread("tutti-tracker", [charter, post = std::move(post), outcome = outcome_]() mutable {
    std::optional<Error> failure;
    try {
      Server(charter, std::move(post.sockets), post.is_loopback, *outcome).run();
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
