// The numbered frames that have arrived and are not yet consumed, put back in order. It allocates only to grow.
#pragma once

#include <vector>

#include "wire.h"

namespace tutti::ucx {

struct Payload {
  void* data;  // UCP's: the bytes, or the descriptor of a rendezvous. Null where there are no bytes.
  size_t bytes;
  bool is_rendezvous;
};

struct Arrival {
  MessageFrame frame;
  Payload payload;
  bool is_present;
};

class Inbox {
 public:
  // How many frames have arrived without a gap.
  uint32_t arrived() const { return arrived_; }
  const Arrival* oldest() { return consumed_ != arrived_ ? &slot(consumed_) : nullptr; }
  void pop() { slot(consumed_++).is_present = false; }

  // Gives false for a number that is repeated or far ahead.
  bool add(const MessageFrame& frame, const Payload& payload) {
    const uint32_t number = frame.frame.number;
    if (number - arrived_ >= most_overtaken) return false;
    while (number - consumed_ >= slots_.size()) grow();
    if (slot(number).is_present) return false;
    slot(number) = {frame, payload, true};
    while (arrived_ - consumed_ < slots_.size() && slot(arrived_).is_present) ++arrived_;
    return true;
  }

  // Hands over every payload, also those behind a gap.
  template <typename Release>
  void clear(const Release& release) {
    for (Arrival& arrival : slots_) {
      if (arrival.is_present && arrival.payload.data) release(arrival.payload.data);
      arrival.is_present = false;
    }
    consumed_ = arrived_;
  }

 private:
  static constexpr uint32_t most_overtaken = 1 << 16;

  Arrival& slot(uint32_t number) { return slots_[number & (slots_.size() - 1)]; }

  void grow() {
    std::vector<Arrival> larger(2 * slots_.size());
    for (const Arrival& arrival : slots_) {
      if (arrival.is_present) larger[arrival.frame.frame.number & (larger.size() - 1)] = arrival;
    }
    slots_.swap(larger);
  }

  std::vector<Arrival> slots_ = std::vector<Arrival>(16);  // A power of two.
  uint32_t consumed_ = 0;
  uint32_t arrived_ = 0;
};

}  // namespace tutti::ucx
