#include "bootstrap/tracker_worker.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "bootstrap/tracker.h"
#include "support/interrupt.h"
#include "support/text.h"

namespace tutti::tracker {
namespace {

constexpr Duration time_for_verdict = 2s;
constexpr Duration time_to_tell_latecomers = 5s;
// A cancelled init that reaches the tracker can tell the other workers.
constexpr Duration dialling_time_when_cancelled = 200ms;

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
  Worker(const Applicant& applicant, const Settings& settings, std::string address, std::function<void()> check,
         std::unique_ptr<Tracker> own_tracker)
      : applicant_(applicant),
        check_(std::move(check)),
        timeout_(settings.duration("TUTTI_TIMEOUT")),
        own_tracker_(std::move(own_tracker)),
        cancellable_(std::make_unique<Cancellable>(std::move(address), applicant.rank)) {}

  int rank() const override { return applicant_.rank; }
  int size() const override { return applicant_.size; }
  const char* name() const override { return "a tracker"; }
  Contact take_contact() override { return std::move(contact_); }

  void join_at(const Directions& directions) {
    try {
      const auto check = [&](Duration waited) {
        if (waited > dialling_time_when_cancelled) check_wait();
      };
      contact_ = dial(directions, timeout_, check);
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

  std::string agree_on_secret(Duration /*timeout*/) override { return contact_.proven_user_key; }

  void note_abort(const Error& cause) noexcept override {
    try {
      leave(cause);
    } catch (const std::exception&) {
      contact_.connection = nullptr;  // Out of memory. The tracker reports that this worker vanished.
    }
  }

  void end_gathers() override {
    if (!contact_.connection) return;
    try {
      contact_.say(begin(Kind::started).bytes());
      // The tracker may be a thread of this process, which must not exit before all have their last answer.
      for (Stopwatch waited; ends_with_init_ && waited.lap() < timeout_ && !receive();) check_wait();
    } catch (const std::exception&) {
      // The tracker has ended, and this rank needs it no more.
    }
    if (ends_with_init_) contact_.connection = nullptr;
    cancellable_ = nullptr;
    own_tracker_ = nullptr;
  }

 private:
  void check_wait() const {
    cancellable_->check();
    check_();
  }

  std::optional<Message> receive() {
    try {
      contact_.connection->flush();
      if (std::optional<Message> message = contact_.connection->receive()) return message;
    } catch (const Error& error) {
      fail(TUTTI_ERROR_PEER, "init: lost the tracker: {}. Its process must run until every rank has ended init.",
           error.what());
    }
    rest(*contact_.connection);
    return {};
  }

  // The answer without its kind.
  std::string ask(std::string question, Kind wanted, Duration timeout) {
    contact_.say(std::move(question));
    bool is_overdue = false;
    for (Stopwatch stopwatch;;) {
      check_wait();
      if (const std::optional<Message> message = receive()) return answer_in(*message, wanted);
      const Duration waited = stopwatch.lap();
      if (waited > timeout + time_for_verdict) {
        fail(TUTTI_ERROR_TIMEOUT,
             "init: the tracker did not answer within {} s (TUTTI_TIMEOUT). Check that its process is not stopped.",
             to_seconds(timeout));
      }
      if (waited > timeout && !std::exchange(is_overdue, true)) {
        contact_.say(begin(Kind::overdue).put<int64_t>(timeout / 1ms).bytes());
      }
    }
  }

  void leave(const Error& cause) {
    if (!contact_.connection) return;
    contact_.say(failure_message(cause));
    contact_.connection = nullptr;
    // This rank's own tracker ends with it, and first passes the cause on.
    if (own_tracker_) own_tracker_->wait_for_thread(time_to_tell_latecomers);
  }

  Applicant applicant_;
  std::function<void()> check_;
  Duration timeout_;
  std::unique_ptr<Tracker> own_tracker_;
  std::unique_ptr<Cancellable> cancellable_;
  Contact contact_;
  bool ends_with_init_ = false;
};

std::unique_ptr<Bootstrap> start(const Directions& directions, std::unique_ptr<Worker> worker) {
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

std::unique_ptr<Bootstrap> start_worker(int rank, int size, const Settings& settings) {
  const std::string address = settings.text("TUTTI_TRACKER");
  if (address.empty()) fail(TUTTI_ERROR_SETTING, "init: TUTTI_TRACKER is not set. Set it to the tracker's host:port.");
  const Applicant applicant = describe_self(rank, size, settings);
  return start(directions_to(parse_address(address), settings),
               std::make_unique<Worker>(applicant, settings, address, check_interrupt, nullptr));
}

std::unique_ptr<Bootstrap> start_invited_worker(const Directions& directions, int rank, int size,
                                                const Settings& settings, std::function<void()> check) {
  return start(directions,
               std::make_unique<Worker>(describe_self(rank, size, settings), settings, "", std::move(check), nullptr));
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
  std::unique_ptr<Tracker> tracker = rank == 0 ? std::make_unique<Tracker>(charter, settings) : nullptr;
  Directions directions = directions_to({}, settings, charter.job);
  if (tracker) directions.endpoints = parse_address(tracker->address());
  for (int port = charter.ports.first; !tracker && port <= charter.ports.last; ++port) {
    directions.endpoints.push_back({is_local ? charter.host : master.host, port});
  }
  directions.may_use_user_key &= !is_local;
  directions.are_guesses = true;
  return start(directions, std::make_unique<Worker>(applicant, settings, "", check_interrupt, std::move(tracker)));
}

bool cancel_init(std::string_view address, int rank) { return Cancellable::cancel(trim(address), rank); }

}  // namespace tutti::tracker
