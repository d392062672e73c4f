// Ranks that are threads of one process, and meet under a job name.
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>

#include "bootstrap/bootstrap.h"
#include "support/interrupt.h"
#include "support/secret.h"
#include "support/text.h"

namespace tutti {
namespace {

struct Meeting {
  explicit Meeting(size_t size) : joined(size), arrivals(size) {}

  std::vector<bool> joined;
  size_t joined_count = 0;

  std::mutex mutex;
  std::condition_variable round_ended;
  std::vector<std::optional<std::string>> arrivals;
  size_t arrival_count = 0;
  uint64_t round = 0;
  std::shared_ptr<const RankTable> result;
  std::optional<Error> failure;
};

// A meeting leaves the directory once it is full, which frees its name for the next job.
std::shared_ptr<Meeting> join_meeting(const std::string& job, size_t rank, size_t size) {
  static std::mutex mutex;
  static std::map<std::string, std::weak_ptr<Meeting>> directory;
  const std::lock_guard lock(mutex);
  std::erase_if(directory, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Meeting> meeting = directory[job].lock();
  if (!meeting) directory[job] = meeting = std::make_shared<Meeting>(size);
  if (meeting->joined.size() != size) {
    fail(TUTTI_ERROR_ARGUMENT, "Rank {} says that job \"{}\" has {} ranks, but an earlier rank said {}.", rank,
         printable(job), size, meeting->joined.size());
  }
  if (meeting->joined[rank])
    fail(TUTTI_ERROR_ARGUMENT, "Two threads claim rank {} of job \"{}\".", rank, printable(job));
  meeting->joined[rank] = true;
  if (++meeting->joined_count == size) directory.erase(job);
  return meeting;
}

class ThreadBootstrap final : public Bootstrap {
 public:
  ThreadBootstrap(const std::string& job, int rank, int size)
      : rank_(rank), size_(size), meeting_(join_meeting(job, static_cast<size_t>(rank), static_cast<size_t>(size))) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  const char* name() const override { return "threads"; }

  std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration timeout) override {
    Meeting& meeting = *meeting_;
    std::unique_lock lock(meeting.mutex);
    const uint64_t round = meeting.round;
    meeting.arrivals[static_cast<size_t>(rank_)] = mine;
    if (++meeting.arrival_count == meeting.arrivals.size()) end_round();
    for (Stopwatch waited; meeting.round == round; meeting.round_ended.wait_for(lock, 50ms)) {
      if (meeting.failure) throw Error(*meeting.failure);
      check_interrupt();
      if (waited.lap() > timeout) fail_for_missing_ranks(timeout);
    }
    return meeting.result;
  }

  std::string agree_on_secret(Duration /*timeout*/) override {
    static const auto of_this_process = random_value<Secret>();
    return to_hex(of_this_process);
  }

  void abandon(const std::string& sentence) override {
    const std::lock_guard lock(meeting_->mutex);
    if (!meeting_->failure) meeting_->failure.emplace(TUTTI_ERROR_SYSTEM, sentence);
    meeting_->round_ended.notify_all();
  }

 private:
  void end_round() {
    std::vector<std::optional<std::string>>& arrivals = meeting_->arrivals;
    meeting_->result = std::make_shared<RankTable>(size_, [&](int rank) {
      const std::optional<std::string>& arrival = arrivals[static_cast<size_t>(rank)];
      return arrival ? std::string_view(*arrival) : std::string_view();
    });
    for (std::optional<std::string>& arrival : arrivals) arrival.reset();
    meeting_->arrival_count = 0;
    ++meeting_->round;
    meeting_->round_ended.notify_all();
  }

  [[noreturn]] void fail_for_missing_ranks(Duration timeout) const {
    std::vector<int> missing;
    for (int rank = 0; rank < size_; ++rank) {
      if (!meeting_->arrivals[static_cast<size_t>(rank)]) missing.push_back(rank);
    }
    fail(TUTTI_ERROR_TIMEOUT, "init: {} did not arrive within {} s (TUTTI_TIMEOUT). Every rank must call init.",
         format_ranks(missing), to_seconds(timeout));
  }

  int rank_;
  int size_;
  std::shared_ptr<Meeting> meeting_;
};

}  // namespace

std::unique_ptr<Bootstrap> start_thread_bootstrap(const std::string& job, int rank, int size) {
  if (size < 1 || rank < 0 || rank >= size) {
    fail(TUTTI_ERROR_ARGUMENT, "The configuration has rank {} and size {}. The rank must be from 0 to size - 1.", rank,
         size);
  }
  return std::make_unique<ThreadBootstrap>(job, rank, size);
}

}  // namespace tutti
