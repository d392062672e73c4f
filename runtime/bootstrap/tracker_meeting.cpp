#include "bootstrap/tracker_meeting.h"

#include <algorithm>
#include <cstring>

#include "peers/rank_table.h"
#include "support/text.h"

namespace tutti::tracker {
namespace {

constexpr size_t most_workers_named = 8;

std::string describe(const Applicant& worker) {
  const std::string task = worker.task.empty() ? "" : fmt::format("task \"{}\", ", printable(worker.task));
  const std::string name = worker.rank == TUTTI_NO_RANK ? "a worker" : fmt::format("rank {}", worker.rank);
  return fmt::format("{} ({}pid {} on {})", name, task, worker.pid, printable(worker.host));
}

// strverscmp puts "node2" before "node10".
bool comes_before(const Applicant& first, const Applicant& second, tutti_tracker_order_t order) {
  const int by_host = strverscmp(first.host.c_str(), second.host.c_str());
  const int by_task = strverscmp(first.task.c_str(), second.task.c_str());
  if (by_host == 0 && by_task == 0) return first.pid < second.pid;
  const bool host_decides = order == TUTTI_TRACKER_BY_HOST ? by_host != 0 : by_task == 0;
  return (host_decides ? by_host : by_task) < 0;
}

}  // namespace

Error death_of(const Applicant& worker, std::string_view when, std::string_view how) {
  return {TUTTI_ERROR_PEER,
          fmt::format("{} vanished {}: {}. See its output for the cause.", describe(worker), when, how)};
}

Error resignation_of(const Applicant& worker, Reader& failure) {
  const Error cause = get_error(failure);
  const std::string_view sentence = std::string_view(cause.what()).substr(0, most_block_bytes);
  return {cause.code(), fmt::format("{} gave up: {}", describe(worker), printable(sentence, max_sentence_bytes))};
}

void Meeting::hear(WorkerId id, std::string_view message) {
  Reader reader(message);
  const auto kind = reader.get<Kind>();
  const auto found = workers_.find(id);
  if (found == workers_.end()) {
    if (kind != Kind::join) refuse_message();
    return admit(id, get_applicant(reader));
  }
  if (failure_) return;
  Worker& worker = found->second;
  switch (kind) {
    case Kind::block:
      return take_block(worker, reader.get_text());
    case Kind::overdue:
      // Otherwise it has crossed the answer that the worker waits for.
      if (worker.stage == Stage::joined || worker.block) {
        give_up(fmt::format("{} s (TUTTI_TIMEOUT)", static_cast<double>(reader.get<int64_t>()) / 1000));
      }
      return;
    case Kind::started:
      if (worker.stage != Stage::gathering || worker.block) refuse_message();
      worker.stage = Stage::complete;
      ++completed_;
      return hooks_.on_start(id, worker.applicant);
    case Kind::failure:
      return end_with(resignation_of(worker.applicant, reader));
    default:
      refuse_message();
  }
}

void Meeting::admit(WorkerId id, const Applicant& applicant) {
  const bool is_leaders_place =
      rules_.is_for_growth && applicant.rank == TUTTI_NO_RANK && claims_.empty() && arrivals_ == size_ - 1;
  if (has_assigned_ranks() || is_leaders_place) {
    const std::string sentence = fmt::format(
        "init: the job at this tracker already has its {} workers, so {} is one too many. "
        "Check the number of workers and their ranks.",
        size_, describe(applicant));
    return hooks_.send(id, failure_message({TUTTI_ERROR_SETTING, sentence}));
  }
  ++arrivals_;
  largest_size_ = std::max(largest_size_, applicant.size);
  Worker& worker = workers_.emplace(id, Worker{id, applicant}).first->second;
  if (failure_) return hooks_.send(id, failure_message(*failure_));
  try {
    check_claims(applicant);
  } catch (const Error& error) {
    return end_with(error);
  }
  if (applicant.rank != TUTTI_NO_RANK) claims_[applicant.rank] = &worker;
  if (arrivals_ == size_) assign_ranks();
}

void Meeting::check_claims(const Applicant& applicant) {
  if (size_ == 0 && applicant.size != 0) {
    size_ = applicant.size;
    size_source_ = describe(applicant);
  }
  if (applicant.size != 0 && applicant.size != size_) {
    fail(TUTTI_ERROR_SETTING, "init: {} says that the job has {} ranks, but {} says {}. Give all the same size.",
         describe(applicant), applicant.size, size_source_, size_);
  }
  if (const auto holder = claims_.find(applicant.rank); holder != claims_.end()) {
    fail(TUTTI_ERROR_SETTING, "init: two workers claim one rank: {} and {}. Give each its own.",
         describe(holder->second->applicant), describe(applicant));
  }
  if (size_ == 0) return;
  const bool is_highest = claims_.empty() || applicant.rank > claims_.rbegin()->first;
  const Applicant& highest = is_highest ? applicant : claims_.rbegin()->second->applicant;
  if (highest.rank >= size_) {
    fail(TUTTI_ERROR_SETTING, "init: {} is out of range, since {} says that the job has {} ranks. Ranks count from 0.",
         describe(highest), size_source_, size_);
  }
  if (arrivals_ > size_) {
    fail(TUTTI_ERROR_SETTING, "init: {} workers have joined, but {} says that the job has {}. Start as many as that.",
         arrivals_, size_source_, size_);
  }
}

// Those that claim no rank get the free ones, in order.
void Meeting::assign_ranks() {
  std::vector<Worker*> asking;
  for (auto& [id, worker] : workers_) {
    if (worker.applicant.rank == TUTTI_NO_RANK) asking.push_back(&worker);
  }
  std::stable_sort(asking.begin(), asking.end(), [&](const Worker* first, const Worker* second) {
    return comes_before(first->applicant, second->applicant, rules_.order);
  });
  auto next = asking.begin();
  for (int rank = 0; rank < size_; ++rank) {
    const auto claim = claims_.find(rank);
    Worker& worker = *by_rank_.emplace_back(claim != claims_.end() ? claim->second : *next++);
    worker.applicant.rank = rules_.is_for_growth ? TUTTI_NO_RANK : rank;
    worker.stage = Stage::gathering;
    const bool ends_with_init = rules_.until == TUTTI_TRACKER_UNTIL_INIT;
    hooks_.send(worker.id, begin(Kind::welcome).put(rank).put(size_).put_flag(ends_with_init).bytes());
  }
}

void Meeting::take_block(Worker& worker, std::string block) {
  if (worker.stage != Stage::gathering || worker.block || block.size() > most_block_bytes) refuse_message();
  worker.block = std::move(block);
  if (++blocks_ < by_rank_.size()) return;
  blocks_ = 0;
  Writer all = begin(Kind::blocks);
  RankTable(size_, [&](int rank) {
    const std::optional<std::string>& given = by_rank_[static_cast<size_t>(rank)]->block;
    return given ? std::string_view(*given) : std::string_view();
  }).put(all);
  for (Worker* member : by_rank_) {
    member->block.reset();
    hooks_.send(member->id, all.bytes());
  }
}

void Meeting::lose(WorkerId id, std::string_view how) {
  const auto found = workers_.find(id);
  if (found == workers_.end() || found->second.stage == Stage::complete) return;
  end_with(death_of(found->second.applicant, "during init", how));
}

std::string Meeting::describe_missing() const {
  const bool has_assigned = has_assigned_ranks();
  if (has_assigned || (size_ != 0 && claims_.size() == workers_.size() && !claims_.empty())) {
    std::vector<int> missing;
    for (int rank = 0; rank < size_; ++rank) {
      if (has_assigned ? !by_rank_[static_cast<size_t>(rank)]->block : !claims_.contains(rank)) missing.push_back(rank);
    }
    return format_ranks(missing) + (has_assigned ? " did not answer" : " did not arrive");
  }
  if (workers_.empty()) return "no worker arrived";
  if (size_ == 0) return "neither the tracker nor a worker gave the job's size";
  // Without ranks, the missing have no names.
  std::vector<std::string> present;
  for (const auto& [id, worker] : workers_) {
    if (present.size() < most_workers_named) present.push_back(describe(worker.applicant));
  }
  if (workers_.size() > present.size()) present.emplace_back("...");
  return fmt::format("only {} of {} workers [{}] arrived", workers_.size(), size_, join(present));
}

void Meeting::give_up(std::string_view limit) {
  if (failure_) return;
  end_with({TUTTI_ERROR_TIMEOUT,
            fmt::format("init: {} within {}. Every rank must call init, with the same tracker and TUTTI_SECRET.",
                        describe_missing(), limit)});
}

void Meeting::end_with(const Error& cause) {
  if (failure_ || is_complete()) return;
  failure_ = cause;
  const std::string message = failure_message(cause);
  for (const auto& [id, worker] : workers_) hooks_.send(id, message);
  hooks_.on_failure(cause);
}

bool Meeting::expects_workers() const {
  if (!failure_) return !has_assigned_ranks();
  // Those that have missed a timeout are not waited for again.
  return failure_->code() != TUTTI_ERROR_TIMEOUT && arrivals_ < std::max(size_, largest_size_);
}

}  // namespace tutti::tracker
