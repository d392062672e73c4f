#include "group/agreement.h"

#include <sched.h>

#include <algorithm>

#include "support/text.h"

namespace tutti {
namespace {

constexpr size_t fan_out = 8;
// A member that comes this soon after a failure is late for that attempt. One that comes later begins the next.
constexpr Duration time_to_be_late = 400ms;
constexpr Duration time_to_retract = 250ms;
// Members with different lists have different trees, and may not be neighbours in either.
constexpr Duration time_before_asking = 1s;
constexpr size_t most_members_to_tell_all = 16;
// A letter from this host that comes within these is read without any thread being woken.
constexpr Duration time_to_spin_for_letters = 20us;
constexpr Duration time_to_yield_for_letters = 1ms;

}  // namespace

// One rank's part in one creation. It runs under the lock, and gives it up only to wait.
class Agreement::Attempt {
 public:
  Attempt(Agreement& owner, std::unique_lock<std::mutex>& lock, const std::string& name,
          const std::vector<int>& world_ranks, ControlWaiter& waiter)
      : owner_(owner),
        lock_(lock),
        waiter_(waiter),
        name_(name),
        list_(format_ranges(world_ranks)),
        members_(world_ranks),
        inbox_(owner.inboxes_[name]) {
    std::sort(members_.begin(), members_.end());
    const size_t place = own_place();
    if (place != 0) parent_ = {members_[(place - 1) / fan_out]};
    for (size_t child = place * fan_out + 1; child <= (place + 1) * fan_out && child < members_.size(); ++child) {
      children_.push_back(members_[child]);
    }
  }

  // Taken back any sooner, a failure would reach a late member from some ranks only, and come back to spoil this
  // attempt.
  void retract_failure() {
    while (!inbox_.behind.empty() && Clock::now() < inbox_.failed_at + time_to_be_late) sleep(1ms);
    tell(std::vector(inbox_.behind.begin(), inbox_.behind.end()), Say::retract);
  }

  // Word of an attempt that failed long before this one began may be about to be taken back.
  void await_retractions() {
    const Instant long_ago = Clock::now() - time_to_be_late;
    const auto has_failure = [&] {
      return std::any_of(inbox_.letters.begin(), inbox_.letters.end(),
                         [&](const Letter& letter) { return letter.say == Say::failed && letter.came_at < long_ago; });
    };
    for (Stopwatch waited; has_failure() && waited.lap() < time_to_retract;) sleep(5ms);
  }

  uint64_t run() {
    retract_failure();
    await_retractions();
    inbox_.is_underway = true;
    tell(parent_, Say::propose, 0, list_);
    await(children_, Say::ready);
    tell(parent_, Say::ready);
    const uint64_t id = parent_.empty() ? group_id_from(random_value<uint64_t>()) : await(parent_, Say::agreed);
    is_comparing_ = false;
    tell(children_, Say::agreed, id);
    await(children_, Say::confirmed);
    tell(parent_, Say::confirmed);
    await(parent_, Say::released);
    tell(children_, Say::released);
    inbox_.is_underway = false;
    std::erase_if(inbox_.letters, [&](const Letter& letter) { return letter.say == Say::ask && letter.text == list_; });
    return id;
  }

  void fail_all(const Error& error) {
    inbox_.is_underway = false;
    inbox_.failed_at = Clock::now();
    for (const int member : confidants()) {
      owner_.send(member, name_, Say::failed, error.code(), error.what());
      if (member != failed_first_) inbox_.behind.insert(member);
    }
    std::erase_if(inbox_.letters, [&](const Letter& letter) {
      const auto behind = inbox_.behind.find(letter.from);
      if (behind == inbox_.behind.end()) return false;
      if (letter.say == Say::failed) inbox_.behind.erase(behind);
      return true;
    });
  }

 private:
  void sleep(Duration limit) { waiter_.sleep(lock_, owner_.letter_came_, limit); }
  int own_rank() const { return owner_.roster_.own_rank; }
  size_t own_place() const {
    return static_cast<size_t>(std::lower_bound(members_.begin(), members_.end(), own_rank()) - members_.begin());
  }
  bool is_member(int rank) const { return std::binary_search(members_.begin(), members_.end(), rank); }

  // Among ranks with the same list this is mutual. One with another list is added when it writes.
  std::set<int> confidants() const {
    std::set<int> ranks = members_.size() <= most_members_to_tell_all
                              ? std::set(members_.begin(), members_.end())
                              : neighbours_in(members_, static_cast<int>(own_place()));
    ranks.insert(parent_.begin(), parent_.end());
    ranks.insert(children_.begin(), children_.end());
    ranks.insert(proposers_.begin(), proposers_.end());
    if (failed_first_ >= 0) ranks.insert(failed_first_);
    for (const Letter& letter : inbox_.letters) {
      if (is_member(letter.from)) ranks.insert(letter.from);
    }
    ranks.erase(own_rank());
    return ranks;
  }

  void tell(const std::vector<int>& ranks, Say say, uint64_t number = 0, const std::string& text = {}) {
    for (const int rank : ranks) owner_.send(rank, name_, say, number, text);
  }

  uint64_t await(std::vector<int> missing, Say say) {
    for (const int rank : missing) owner_.control_.watch(rank);
    uint64_t number = 0;
    Stopwatch stopwatch;
    std::optional<Duration> gone_since;
    for (read_letters(missing, say, number); !missing.empty(); read_letters(missing, say, number)) {
      const Duration waited = stopwatch.lap();
      if (owner_.transport_.collect()) continue;
      if (waited < time_to_yield_for_letters && owner_.roster_.is_local(missing.front())) {
        lock_.unlock();
        owner_.may_spin_&& waited < time_to_spin_for_letters ? relax_cpu() : void(sched_yield());
        lock_.lock();
        continue;
      }
      check_patience(missing, waited, gone_since);
      if (is_comparing_ && waited > time_before_asking && number_ == 0) {
        number_ = random_value<uint64_t>() | 1;
        for (const int member : confidants()) owner_.send(member, name_, Say::ask, number_, list_);
      }
      const LetterTransport::Asleep asleep(owner_.transport_);
      if (!owner_.transport_.collect()) sleep(20ms);
    }
    return number;
  }

  void check_patience(const std::vector<int>& missing, Duration waited, std::optional<Duration>& gone_since) const {
    for (const int rank : missing) {
      const std::optional<Departure> departure = owner_.control_.departure_of(rank);
      if (!departure) continue;
      if (!gone_since) gone_since = waited;
      if (waited - *gone_since < grace_for_the_gone) continue;
      fail(departure->cause.code(), "Creating group \"{}\": world {} {}.", name_, owner_.roster_.describe(rank),
           departure->cause.what());
    }
    // The rank next to the missing one knows best whom to blame, so the others give it a moment.
    std::vector<int> silent = missing;
    std::erase_if(silent, [&](int rank) { return proposers_.contains(rank); });
    const bool knows_culprit = !silent.empty() && missing != parent_;
    if (waited <= owner_.timeout_ + (knows_culprit ? 0ms : 500ms)) return;
    fail(TUTTI_ERROR_TIMEOUT,
         "Creating group \"{}\": world {} did not join within {} s (TUTTI_TIMEOUT). Every member must create it, with "
         "the ranks {}.",
         name_, format_ranks(silent.empty() ? missing : silent), to_seconds(owner_.timeout_), list_);
  }

  void read_letters(std::vector<int>& missing, Say say, uint64_t& number) {
    for (auto letter = inbox_.letters.begin(); letter != inbox_.letters.end() && !missing.empty();) {
      const bool is_from_missing = std::find(missing.begin(), missing.end(), letter->from) != missing.end();
      const bool is_awaited = letter->say == say && is_from_missing;
      // Once the lists are settled, other letters may belong to the name's next creation.
      const bool is_relevant = is_awaited || (letter->say <= Say::differs && is_comparing_) ||
                               (letter->say == Say::failed && (is_comparing_ || is_from_missing));
      if (!is_relevant || !is_member(letter->from)) {
        ++letter;
        continue;
      }
      const Letter taken = std::move(*letter);
      letter = inbox_.letters.erase(letter);
      if (is_awaited) {
        number = taken.number;
        std::erase(missing, taken.from);
      } else {
        consider(taken);
      }
    }
  }

  void consider(const Letter& letter) {
    if (letter.say == Say::failed) {
      failed_first_ = letter.from;
      throw Error(static_cast<tutti_result_t>(std::clamp<uint64_t>(letter.number, 1, TUTTI_ERROR_INTERNAL)),
                  letter.text);
    }
    // A question may be left over from an earlier creation, so the rank that asked it draws the conclusion.
    if (letter.say == Say::ask && letter.text != list_)
      owner_.send(letter.from, name_, Say::differs, letter.number, list_);
    if (letter.say == Say::ask || (letter.say == Say::differs && letter.number != number_)) return;
    proposers_.insert(letter.from);
    if (letter.text != list_) {
      fail(TUTTI_ERROR_MISMATCH,
           "Creating group \"{}\": world rank {} listed the ranks {}, but world rank {} listed {}. Every member must "
           "pass the same list.",
           name_, letter.from, letter.text, own_rank(), list_);
    }
  }

  Agreement& owner_;
  std::unique_lock<std::mutex>& lock_;
  ControlWaiter& waiter_;
  const std::string& name_;
  std::string list_;
  std::vector<int> members_;  // Sorted.
  Inbox& inbox_;
  std::vector<int> parent_;  // None or one.
  std::vector<int> children_;
  std::set<int> proposers_;
  uint64_t number_ = 0;  // Drawn when it first asks.
  int failed_first_ = -1;
  bool is_comparing_ = true;
};

Agreement::Agreement(const Roster& roster, Control& control, Mesh& mesh, const Pace& pace)
    : roster_(roster),
      control_(control),
      timeout_(pace.timeout),
      may_spin_(pace.caller_may_spin),
      transport_(control, mesh, [this](int from, Reader& letter) { on_letter(from, letter); }) {
  control_.subscribe(Topic::group_agreement, [this](int from, Reader& body, Descriptor attachment) {
    const std::lock_guard lock(mutex_);
    transport_.on_message(from, body, attachment);
  });
}

uint64_t Agreement::agree(const std::string& name, const std::vector<int>& world_ranks, ControlWaiter& waiter) {
  std::unique_lock lock(mutex_);
  Attempt attempt(*this, lock, name, world_ranks, waiter);
  try {
    const uint64_t id = attempt.run();
    if (inboxes_[name].letters.empty() && inboxes_[name].behind.empty()) inboxes_.erase(name);
    return id;
  } catch (...) {
    attempt.fail_all(current_error());
    throw;
  }
}

void Agreement::send(int to, const std::string& name, Say say, uint64_t number, const std::string& text) {
  // Only the steps of an attempt that goes well can wait until their receiver looks for them.
  const bool is_urgent = say == Say::ask || say == Say::differs || say >= Say::failed;
  transport_.send(to, Writer().put_text(name).put(say).put(number).put_text(text).bytes(), is_urgent);
}

void Agreement::on_letter(int from, Reader& body) {
  const std::string name = body.get_text();
  Letter letter{from, body.get<Say>(), body.get<uint64_t>(), body.get_text()};
  Inbox& inbox = inboxes_[name];
  if (const auto behind = inbox.behind.find(from); behind != inbox.behind.end()) {
    if (letter.say == Say::failed || letter.say == Say::retracted) inbox.behind.erase(behind);
    return;
  }
  if (letter.say == Say::retract) {
    const auto failure = std::find_if(inbox.letters.begin(), inbox.letters.end(), [&](const Letter& unread) {
      return unread.from == from && unread.say == Say::failed;
    });
    if (failure == inbox.letters.end() || inbox.is_underway) return;
    for (auto unread = inbox.letters.begin(), end = std::next(failure); unread != end;) {
      unread = unread->from == from ? inbox.letters.erase(unread) : std::next(unread);
    }
    return send(from, name, Say::retracted);
  }
  inbox.letters.push_back(std::move(letter));
  letter_came_.notify_all();
}

}  // namespace tutti
