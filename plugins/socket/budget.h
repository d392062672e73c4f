// Whether this process can afford the descriptors of further rails. They only add speed, while the program and the
// first rail to each peer cannot do without theirs.
//
// A peer costs a descriptor for each stream, and one more if it has several. A rank also has a listener on each
// interface, and a socket to probe each rail that it lacks. The answer is no beyond half of `ulimit -n`, and for a
// minute after descriptors have run out.
#pragma once

#include <optional>

#include "support.h"

namespace tutti::tcp {

class DescriptorBudget {
 public:
  // While it lives, descriptors that a handshake has yet to open count as open.
  class Claim {
   public:
    Claim(DescriptorBudget& budget, size_t count) : budget_(budget), count_(count) { budget_.claimed_ += count_; }
    Claim(const Claim&) = delete;
    ~Claim() { budget_.claimed_ -= count_; }

   private:
    DescriptorBudget& budget_;
    size_t count_;
  };

  // Warns at the first refusal.
  bool allows(size_t count, const tutti_net_host_t& host);
  void note_exhausted() { exhausted_at_ = Clock::now(); }
  bool was_exhausted_since(Clock::time_point time) const { return exhausted_at_ && *exhausted_at_ > time; }

 private:
  size_t claimed_ = 0;
  std::optional<Clock::time_point> exhausted_at_;
  bool has_warned_ = false;
};

}  // namespace tutti::tcp
