// Ranks that an MPI launcher started.
#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <optional>
#include <thread>

#include "bootstrap/bootstrap.h"
#include "bootstrap/mpi_loader.h"
#include "support/interrupt.h"
#include "support/key_exchange.h"
#include "support/text.h"
#include "support/wire.h"

namespace tutti {
namespace {

// The first byte of a note.
enum class MpiNote : uint8_t { public_key, sealed_secret, roll_call, present, failure };

constexpr Duration roll_call_time = 500ms;
// A healthy init of a large job should not burden the launcher's name service.
constexpr Duration longest_time_before_announcing = 10s;
constexpr Duration time_for_look_ups = 2s;

Writer begin_note(MpiNote kind) { return Writer().put(kind); }

Error absence_of(const std::string& who, Duration timeout) {
  return {TUTTI_ERROR_TIMEOUT,
          fmt::format("init: {} did not arrive within {} s (TUTTI_TIMEOUT). Every rank must call init.", who,
                      to_seconds(timeout))};
}

void check(const char* problem) {
  if (problem != nullptr) fail(TUTTI_ERROR_NETWORK, "init: cannot use MPI: {}.", problem);
}

// Stands for a rank's bytes in the first step of a gather.
struct AnswerSummary {
  uint32_t length = 0;
  std::array<char, 12> text{};  // The bytes themselves if they fit, and otherwise their hash.

  bool is_whole() const { return length <= text.size(); }
};

AnswerSummary summarize(const std::string& bytes) {
  AnswerSummary summary{static_cast<uint32_t>(bytes.size())};
  if (summary.is_whole()) {
    bytes.copy(summary.text.data(), bytes.size());
  } else {
    std::memcpy(summary.text.data(), prove(Secret{}, bytes).data(), summary.text.size());
  }
  return summary;
}

class MpiBootstrap final : public Bootstrap {
 public:
  MpiBootstrap(const MpiModule& mpi, const LaunchedWorld& world, Duration timeout)
      : mpi_(mpi), session_(nullptr, mpi.close) {
    MpiSession* session = nullptr;
    const char* problem = mpi_.open(&session, &rank_, &size_);
    session_.reset(session);
    check(problem);
    refuse_wrong_launcher(world, size_);
    await_all_ranks(timeout);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  const char* name() const override { return "MPI"; }
  void end_gathers() override { mpi_.end_gathers(session_.get()); }
  void abandon(const std::string& sentence) override { tell_failure({TUTTI_ERROR_SYSTEM, sentence}); }
  void note_lost_rank() override { mpi_.skip_finalize(); }

  // Rank 0's secret goes down a binomial tree, sealed anew for each step. So a rank does work for at most log N others,
  // whose distances are the powers of two that MPI's gathers use too.
  std::string agree_on_secret(Duration timeout) override {
    Secret secret = random_value<Secret>();
    if (rank_ != 0) {
      const KeyPair own;
      const int parent = rank_ & (rank_ - 1);
      send(parent, begin_note(MpiNote::public_key).put(own.public_key()));
      secret = own.unseal(await_key_note<SealedSecret>(parent, timeout));
    }
    const auto rank = static_cast<unsigned>(rank_), size = static_cast<unsigned>(size_);
    for (unsigned step = (rank == 0 ? std::bit_ceil(size) : rank & -rank) / 2; step > 0; step /= 2) {
      if (rank + step >= size) continue;
      const auto child = static_cast<int>(rank + step);
      const SealedSecret sealed = KeyPair::seal(secret, await_key_note<PublicKey>(child, timeout));
      send(child, begin_note(MpiNote::sealed_secret).put(sealed));
    }
    return to_hex(secret);
  }

  // Summaries show which ranks have the same bytes, and only the first of those sends them.
  std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration timeout) override {
    const AnswerSummary own = summarize(mine);
    std::vector<AnswerSummary> summaries(static_cast<size_t>(size_));
    std::memcpy(static_cast<void*>(summaries.data()), gather(&own, sizeof own, nullptr, timeout),
                summaries.size() * sizeof own);
    std::vector<int> first_alike = RankTable::find_first_alike(
        size_, [&](int rank) { return std::string_view(reinterpret_cast<const char*>(&summaries[rank]), sizeof own); });
    const char* next = nullptr;
    if (!std::all_of(summaries.begin(), summaries.end(), std::mem_fn(&AnswerSummary::is_whole))) {
      std::vector<int> lengths(summaries.size());
      for (int rank = 0; rank < size_; ++rank) {
        if (first_alike[rank] == rank && !summaries[rank].is_whole())
          lengths[rank] = static_cast<int>(summaries[rank].length);
      }
      next = gather(mine.data(), static_cast<size_t>(lengths[rank_]), lengths.data(), timeout);
    }
    return std::make_shared<RankTable>(std::move(first_alike), [&](int rank) {
      const AnswerSummary& summary = summaries[rank];
      return std::string_view(summary.is_whole() ? summary.text.data() : std::exchange(next, next + summary.length),
                              summary.length);
    });
  }

 private:
  // False at the timeout. `is_done` gets the time waited.
  template <typename IsDone>
  static bool wait_until(IsDone is_done, Duration timeout) {
    Stopwatch stopwatch;
    for (Duration waited{}; !is_done(waited); waited = stopwatch.lap()) {
      if (waited > timeout) return false;
      if (waited > 100ms) check_interrupt();
      if (waited < 2ms) std::this_thread::yield();
      if (waited >= 2ms) std::this_thread::sleep_for(std::min<Duration>(waited / 16, 2ms));
    }
    return true;
  }

  void await_all_ranks(Duration timeout) {
    std::optional<bool> is_announced;
    const auto is_open = [&](Duration waited) {
      if (!is_announced && waited > std::min(timeout / 4, longest_time_before_announcing))
        is_announced = mpi_.announce(session_.get());
      bool has_opened = false;
      check(mpi_.test_open(session_.get(), &has_opened));
      return has_opened;
    };
    if (wait_until(is_open, timeout)) return;
    std::vector<int> missing;
    const Instant end = Clock::now() + time_for_look_ups;
    int peer = 0;
    for (; is_announced == true && peer < size_ && Clock::now() < end; ++peer) {
      if (!mpi_.has_announced(session_.get(), peer)) missing.push_back(peer);
    }
    if (missing.empty()) throw absence_of("another rank", timeout);
    throw absence_of(format_ranks(missing) + (peer < size_ ? ", and perhaps others," : ""), timeout);
  }

  const char* gather(const void* block, size_t bytes, const int* lengths, Duration timeout) {
    check(mpi_.begin_gather(session_.get(), block, bytes, lengths));
    const void* result = nullptr;
    const auto has_ended = [&](Duration waited) {
      check(mpi_.test_gather(session_.get(), &result));
      if (result == nullptr && waited > 100ms) read_notes();
      return result != nullptr;
    };
    if (!wait_until(has_ended, timeout)) call_the_roll(timeout);
    return static_cast<const char*>(result);
  }

  template <typename Content>
  Content await_key_note(int peer, Duration timeout) {
    const auto has_come = [&](Duration /*waited*/) {
      if (!key_notes_.contains(peer)) read_notes();
      return key_notes_.contains(peer);
    };
    if (!wait_until(has_come, timeout)) call_the_roll(timeout);
    return Reader(key_notes_.extract(peer).mapped()).get<Content>();
  }

  void send(int peer, const Writer& note) { check(mpi_.send_note(session_.get(), peer, note.bytes())); }

  void read_notes(std::vector<bool>* heard = nullptr) {
    int peer = 0;
    std::string_view note;
    for (check(mpi_.poll_note(session_.get(), &peer, &note)); !note.empty();
         check(mpi_.poll_note(session_.get(), &peer, &note))) {
      if (heard != nullptr) (*heard)[static_cast<size_t>(peer)] = true;
      Reader reader(note);
      const auto kind = reader.get<MpiNote>();
      if (kind == MpiNote::failure) throw get_error(reader);
      if (kind == MpiNote::roll_call) send(peer, begin_note(MpiNote::present));
      if (kind == MpiNote::public_key || kind == MpiNote::sealed_secret) key_notes_[peer] = note.substr(sizeof kind);
    }
  }

  void tell_failure(const Error& failure) {
    mpi_.skip_finalize();
    Writer note = begin_note(MpiNote::failure);
    put_error(note, failure);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer != rank_) mpi_.send_note(session_.get(), peer, note.bytes());
    }
  }

  // A collective cannot tell who is missing, so the rank that gives up asks everyone.
  [[noreturn]] void call_the_roll(Duration timeout) {
    mpi_.skip_finalize();
    std::vector<bool> heard(static_cast<size_t>(size_));
    for (int peer = 0; peer < size_; ++peer) send(peer, begin_note(MpiNote::roll_call));
    for (Stopwatch waited; waited.lap() < roll_call_time; std::this_thread::sleep_for(1ms)) read_notes(&heard);
    std::vector<int> missing;
    for (int peer = 0; peer < size_; ++peer) {
      if (!heard[static_cast<size_t>(peer)]) missing.push_back(peer);
    }
    const Error verdict = absence_of(missing.empty() ? "the other ranks' addresses" : format_ranks(missing), timeout);
    tell_failure(verdict);
    throw Error(verdict);
  }

  const MpiModule& mpi_;
  std::unique_ptr<MpiSession, void (*)(MpiSession*)> session_;
  int rank_ = 0;
  int size_ = 0;
  std::map<int, std::string> key_notes_;  // By sender.
};

}  // namespace

std::unique_ptr<Bootstrap> start_mpi_bootstrap(const LaunchedWorld& world, const Settings& settings) {
  return std::make_unique<MpiBootstrap>(load_mpi_module(world, settings), world, settings.duration("TUTTI_TIMEOUT"));
}

}  // namespace tutti
