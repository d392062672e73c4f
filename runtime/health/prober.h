// Asks the peers that a stalled call waits for what they made of that call. This finds ranks that disagree although no
// message passes between them, and hosts that have gone silent. It costs one small message for each awaited peer.
#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <set>

#include "health/health.h"

namespace tutti {

class Prober {
 public:
  // Told the group, the call, and a sentence about the two ranks that differ.
  using OnMismatch = std::function<void(uint64_t group_id, uint64_t sequence, const std::string& sentence)>;
  using Warn = std::function<void(const std::string& key, const std::string& sentence)>;

  Prober(const Roster& roster, Control& control, Health& health, OnMismatch on_mismatch, Warn warn);

  // On the control thread, a few times a second while there are stalls.
  void probe(std::span<const Stall> stalls);

  // From here on, groups that go are reported as part of finalize.
  void begin_leaving() { is_leaving_ = true; }
  // For a rank that is about to leave, and only sent in its last collective: waits, for no longer than `patience`,
  // until the receivers have completed that call or the group has failed.
  void confirm_last_call(const GroupState& group, std::span<const int> receivers, Duration patience);

 private:
  struct Question {
    Instant asked;
    Stopwatch unanswered;
  };

  void ask(int world_rank, uint64_t group_id, uint64_t sequence);
  void check_silence(int world_rank, Question& question);
  void on_question(int from, Reader& body);
  void on_answer(int from, Reader& body);

  const Roster& roster_;
  Control& control_;
  Health& health_;
  OnMismatch on_mismatch_;
  Warn warn_;
  std::map<int, Question> open_questions_;  // The control thread's own.

  std::atomic<bool> is_leaving_{false};
  std::mutex mutex_;
  std::condition_variable answered_;
  uint64_t confirming_group_ = 0;
  std::set<int> unconfirmed_;
};

}  // namespace tutti
