// Tells the peer that this side's lanes are connected, and hears the same from it.
//
// A lane drops what arrives before it is connected, and the sender repeats it only after the timeout, by default 4 s.
// A datagram queue pair needs no connecting, so it can take the peer's greeting from the moment the handle exists.
#pragma once

#include <chrono>

#include "lane.h"

namespace tutti::ib {

class Greeter {
 public:
  // `discard` is registered room for the datagram's routing header.
  Greeter(const Port& port, ibv_sge discard, uint32_t own_nonce);

  uint32_t number() const { return pair_->qp_num; }
  void greet(const PortAddress& peer, uint32_t peer_nonce, const Settings& settings);
  // After greet. Whether this side's greeting has left and the peer's has come. Until then it repeats the greeting.
  bool is_done();

 private:
  void send();

  const Port& port_;
  Owned<ibv_cq> completions_;
  Owned<ibv_ah> address_;
  Owned<ibv_qp> pair_;
  uint32_t peer_number_ = 0, peer_nonce_ = 0;
  std::chrono::steady_clock::time_point sent_at_;
  bool is_sending_ = false, has_heard_ = false;
};

}  // namespace tutti::ib
