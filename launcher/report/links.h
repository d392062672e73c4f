// Talk between ranks over a network that may be broken. Each two ranks have a group of their own, and the world is
// never used, so a blocked pair fails alone. It needs tutti_init, and a TUTTI_TIMEOUT of at least three limits, since a
// peer may be two limits late. Failures are kept as a link's problem, not thrown.
#pragma once

#include <tutti/tutti.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/clock.h"

namespace tutti::report {

// While it lives, this thread's waits in Tutti end at the limit.
class Deadline {
 public:
  explicit Deadline(Duration limit);
  ~Deadline();
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  bool has_passed() const;
};

// Throws the failure's sentence.
void check(tutti_result_t result);

// What the sending end saw. Latency is half the shortest of up to 100 round trips. Bandwidth is the best of up to four
// messages that take 25 ms, or have 32 MiB.
struct Speed {
  uint64_t latency_ns = 0;
  uint64_t bytes_per_second = 0;
};

// Both ends make the same calls. The group ends with the context.
class Link {
 public:
  Link(int own_rank, int peer_rank, Duration limit) : own_rank_(own_rank), peer_rank_(peer_rank), limit_(limit) {}

  void connect();
  std::optional<std::string> exchange(const std::string& mine);
  Speed measure(std::span<std::byte> buffer);
  // Empty while it works.
  const std::string& problem() const { return problem_; }

 private:
  template <typename Work>
  void attempt(const Work& work);
  template <typename Work>
  void within_limit(const char* what_hangs, const Work& work);
  int other() const { return own_rank_ < peer_rank_ ? 1 : 0; }
  std::string swap_text(const std::string& mine);
  Duration time_transfer(std::span<std::byte> payload);
  Speed lead(std::span<std::byte> buffer);
  void follow(std::span<std::byte> buffer);

  int own_rank_;
  int peer_rank_;
  Duration limit_;
  tutti_group_t group_ = nullptr;
  std::string problem_;
};

class Links {
 public:
  Links(int own_rank, Duration limit) : own_rank_(own_rank), limit_(limit) {}

  // To all of them at once, so that any number of blocked pairs take one limit.
  void connect(const std::vector<int>& ranks);
  Link& to(int rank) { return links_.at(rank); }
  // Tells every member's text to every member that some chain of working links leads to. Neighbours must be connected.
  std::map<int, std::string> spread(const std::vector<int>& members, const std::string& mine);
  // By peer.
  std::map<int, std::string> problems() const;

 private:
  int own_rank_;
  Duration limit_;
  std::map<int, Link> links_;
};

}  // namespace tutti::report
