#include "bootstrap/tracker_worker.h"

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "bootstrap/tracker.h"
#include "bootstrap/tracker_dial.h"
#include "support/interrupt.h"
#include "support/text.h"
#include "support/user_key.h"

namespace tutti::tracker {
namespace {

constexpr Duration time_for_verdict = 2s;
constexpr Duration time_to_tell_latecomers = 5s;
// A cancelled init that reaches the tracker can tell the other workers.
constexpr Duration dialling_time_when_cancelled = 200ms;
constexpr int longest_sleep_ms = 50;

// Not MASTER_PORT itself, where PyTorch's store is or will be, nor the next few, which people give to other jobs.
constexpr int distance_from_master_port = 101;
constexpr int launch_port_count = 8;

// Lists an init for cancel_init while it lives.
class Cancellable {
 public:
  Cancellable(std::string address, int rank) : address_(std::move(address)), rank_(rank) {
    const std::lock_guard lock(registry().mutex);
    registry().inits.push_back(this);
  }
  ~Cancellable() {
    const std::lock_guard lock(registry().mutex);
    std::erase(registry().inits, this);
  }

  static bool cancel(std::string_view address, int rank) {
    const std::lock_guard lock(registry().mutex);
    bool has_found = false;
    for (Cancellable* init : registry().inits) {
      if (init->address_ != address || (rank != TUTTI_NO_RANK && init->rank_ != rank)) continue;
      init->is_cancelled_ = has_found = true;
    }
    return has_found;
  }

  void check() const {
    if (is_cancelled_) fail(TUTTI_ERROR_ABORTED, "init was cancelled.");
    check_interrupt();
  }

 private:
  struct Registry {
    std::mutex mutex;
    std::vector<Cancellable*> inits;
  };
  // Never destroyed, since a program may exit during an init.
  static Registry& registry() {
    static auto* const instance = new Registry;
    return *instance;
  }

  const std::string address_;
  const int rank_;
  std::atomic<bool> is_cancelled_{false};
};

class Worker final : public Bootstrap {
 public:
  Worker(const Applicant& applicant, const Settings& settings, std::unique_ptr<Tracker> own_tracker)
      : applicant_(applicant),
        timeout_(settings.duration("TUTTI_TIMEOUT")),
        own_tracker_(std::move(own_tracker)),
        cancellable_(std::make_unique<Cancellable>(settings.text("TUTTI_TRACKER"), applicant.rank)) {}

  ~Worker() override {
    try {
      if (connection_) send(begin(Kind::finalized).bytes());
    } catch (const std::exception&) {
      // Out of memory. The tracker reports that this worker vanished.
    }
  }

  int rank() const override { return applicant_.rank; }
  int size() const override { return applicant_.size; }
  const char* name() const override { return "a tracker"; }

  void join_at(const Directions& directions) {
    try {
      const auto check = [&](Duration waited) {
        if (waited > dialling_time_when_cancelled) cancellable_->check();
      };
      connection_ = dial(directions, timeout_, check, &proven_user_key_);
      const std::string answer = ask(join_message(applicant_), Kind::welcome, timeout_);
      Reader welcome(answer);
      applicant_.rank = welcome.get<int>();
      applicant_.size = welcome.get<int>();
      ends_with_init_ = welcome.get_flag();
      if (rank() < 0 || rank() >= size() || size() > most_workers) fail_for_garbled_answer();
    } catch (...) {
      leave(current_error());
      throw;
    }
  }

  std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration timeout) override {
    if (mine.size() > most_block_bytes) {
      fail(TUTTI_ERROR_SETTING, "init: rank {} has {} bytes to share, but a tracker takes {}. Shorten its settings.",
           rank(), mine.size(), most_block_bytes);
    }
    timeout_ = timeout;
    const std::string answer = ask(begin(Kind::block).put_text(mine).bytes(), Kind::blocks, timeout);
    Reader reader(answer);
    return std::make_shared<RankTable>(size(), reader);
  }

  std::string agree_on_secret(Duration /*timeout*/) override { return proven_user_key_; }

  void note_abort(const Error& cause) noexcept override {
    try {
      leave(cause);
    } catch (const std::exception&) {
      connection_ = nullptr;  // Out of memory. The tracker reports that this worker vanished.
    }
  }

  void end_gathers() override {
    if (!connection_) return;
    try {
      send(begin(Kind::started).bytes());
      // The tracker may be a thread of this process, which must not exit before all have their last answer.
      for (Stopwatch waited; ends_with_init_ && waited.lap() < timeout_ && !receive();) cancellable_->check();
    } catch (const std::exception&) {
      // The tracker has ended, and this rank needs it no more.
    }
    if (ends_with_init_) connection_ = nullptr;
    cancellable_ = nullptr;
    own_tracker_ = nullptr;
  }

 private:
  [[noreturn]] static void fail_for_garbled_answer() {
    fail(TUTTI_ERROR_NETWORK, "init: the tracker's answer is garbled. Install the same Tutti on every host.");
  }

  void send(std::string body) {
    connection_->queue({.body = std::move(body)});
    connection_->flush();
  }

  // Sleeps briefly where no message has come.
  std::optional<Message> receive() {
    try {
      connection_->flush();
      if (std::optional<Message> message = connection_->receive()) return message;
    } catch (const Error& error) {
      fail(TUTTI_ERROR_PEER, "init: lost the tracker: {}. Its process must run until every rank has ended init.",
           error.what());
    }
    pollfd event = connection_->awaited_events();
    poll(&event, 1, longest_sleep_ms);
    return {};
  }

  // The answer without its kind.
  std::string ask(std::string question, Kind wanted, Duration timeout) {
    send(std::move(question));
    bool is_overdue = false;
    for (Stopwatch stopwatch;;) {
      cancellable_->check();
      if (const std::optional<Message> message = receive()) {
        Reader reader(message->body);
        const auto kind = reader.get<Kind>();
        if (kind == Kind::failure) throw get_error(reader);
        if (kind != wanted) fail_for_garbled_answer();
        return message->body.substr(sizeof kind);
      }
      const Duration waited = stopwatch.lap();
      if (waited > timeout + time_for_verdict) {
        fail(TUTTI_ERROR_TIMEOUT,
             "init: the tracker did not answer within {} s (TUTTI_TIMEOUT). Check that its process is not stopped.",
             to_seconds(timeout));
      }
      if (waited > timeout && !std::exchange(is_overdue, true)) {
        send(begin(Kind::overdue).put<int64_t>(timeout / 1ms).bytes());
      }
    }
  }

  void leave(const Error& cause) {
    if (!connection_) return;
    send(failure_message(cause));
    connection_ = nullptr;
    // This rank's own tracker ends with it, and first passes the cause on.
    if (own_tracker_) own_tracker_->wait_for_thread(time_to_tell_latecomers);
  }

  Applicant applicant_;
  Duration timeout_;
  std::unique_ptr<Tracker> own_tracker_;
  std::unique_ptr<Cancellable> cancellable_;
  std::unique_ptr<Connection> connection_;
  std::string proven_user_key_;
  bool ends_with_init_ = false;
};

Applicant describe_self(int rank, int size, const Settings& settings) {
  if (size < 0 || size > most_workers || rank < TUTTI_NO_RANK || rank >= (size == 0 ? most_workers : size)) {
    fail(TUTTI_ERROR_ARGUMENT, "init: rank {} of {} is out of range. Ranks count from 0, and a job has at most {}.",
         rank, size, most_workers);
  }
  const std::string task = settings.text("TUTTI_TASK_ID");
  if (task.size() > most_name_bytes) {
    fail(TUTTI_ERROR_SETTING, "TUTTI_TASK_ID has {} bytes. Shorten it to {}.", task.size(), most_name_bytes);
  }
  return {rank, size, getpid(), host_name().substr(0, most_name_bytes), task};
}

std::unique_ptr<Bootstrap> start(const Applicant& applicant, Directions directions, const Settings& settings,
                                 std::unique_ptr<Tracker> own_tracker) {
  if (settings.find("TUTTI_TRACKER_RETRIES") != nullptr) {
    directions.retries = static_cast<int>(settings.number("TUTTI_TRACKER_RETRIES"));
  }
  directions.encrypts = settings.flag("TUTTI_ENCRYPT");
  if (const std::string secret = settings.text("TUTTI_SECRET"); is_unfit_for_encryption(secret, settings))
    directions.unfit_secret = secret;
  auto worker = std::make_unique<Worker>(applicant, settings, std::move(own_tracker));
  worker->join_at(directions);
  return worker;
}

Ports ports_of(const Master& master, const Settings& settings) {
  if (const Ports range = parse_ports(settings.text("TUTTI_PORT_RANGE")); range.first != 0) {
    return {std::max(range.first, range.last - launch_port_count + 1), range.last};
  }
  int first = master.port + distance_from_master_port;
  if (first + launch_port_count - 1 > UINT16_MAX) first = master.port - distance_from_master_port;
  return {first, first + launch_port_count - 1};
}

}  // namespace

std::unique_ptr<Bootstrap> start_worker(int rank, int size, const Settings& settings) {
  const std::string address = settings.text("TUTTI_TRACKER");
  if (address.empty()) fail(TUTTI_ERROR_SETTING, "init: TUTTI_TRACKER is not set. Set it to the tracker's host:port.");
  const std::string secret = settings.text("TUTTI_SECRET");
  return start(describe_self(rank, size, settings),
               {.endpoints = parse_address(address), .key = make_key(secret), .may_use_user_key = secret.empty()},
               settings, nullptr);
}

std::unique_ptr<Bootstrap> start_worker_at(const Master& master, int rank, int size, const Settings& settings) {
  const Applicant applicant = describe_self(rank, size, settings);
  const bool is_local =
      master.has_all_ranks || master.host == "localhost" || master.host == "127.0.0.1" || master.host == "::1";
  // Every address, since on its own host the master's name often resolves to loopback.
  const Charter charter{.host = is_local ? "127.0.0.1" : "*",
                        .ports = ports_of(master, settings),
                        .rules = {.size = size, .until = TUTTI_TRACKER_UNTIL_INIT},
                        .secret = settings.text("TUTTI_SECRET"),
                        .job = fmt::format("{} {}", master.port, master.run)};
  Directions directions{.key = make_key(charter.secret, charter.job),
                        .job = charter.job,
                        .may_use_user_key = charter.secret.empty() && !is_local,
                        .are_guesses = true};
  std::unique_ptr<Tracker> tracker;
  if (rank == 0) {
    tracker = std::make_unique<Tracker>(charter, settings);
    directions.endpoints = parse_address(tracker->address());
  }
  for (int port = charter.ports.first; !tracker && port <= charter.ports.last; ++port) {
    directions.endpoints.push_back({is_local ? charter.host : master.host, port});
  }
  return start(applicant, std::move(directions), settings, std::move(tracker));
}

bool cancel_init(std::string_view address, int rank) { return Cancellable::cancel(trim(address), rank); }

}  // namespace tutti::tracker
