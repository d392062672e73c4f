// What a collective, split, send or receive owes its communicator from the moment that the program makes it.
//
// A claim that ends unspent tells Tutti, so that no later call can pass for this one: a collective uses up its number,
// and a transfer, which has none, fails the group. The reason is the thread's last failure, so a claim must outlive
// the `guarded` that reports it.
#pragma once

#include <memory>
#include <utility>

#include "communicator.h"
#include "failure.h"

namespace tutti::nccl {

class Claim {
 public:
  // A handle that is null or was destroyed is owed nothing, so such a call cannot be counted.
  Claim(Handle handle, Traffic traffic) noexcept
      : communicator_(find_communicator_or_null(handle)), traffic_(traffic), is_open_(communicator_ != nullptr) {}
  Claim(Claim&& other) noexcept { *this = std::move(other); }
  Claim& operator=(Claim&& other) noexcept {
    std::swap(communicator_, other.communicator_);
    std::swap(traffic_, other.traffic_);
    std::swap(is_open_, other.is_open_);
    return *this;
  }
  ~Claim() {
    if (is_open_) communicator_->refuse(traffic_, last_failure());
  }

  const std::shared_ptr<Communicator>& communicator() const { return communicator_; }
  bool is_open() const { return is_open_; }
  // Right before Tutti's call, which counts whatever it returns.
  void spend() { is_open_ = false; }
  // Ends it now, as if it were a transfer's.
  void fail_group() {
    if (std::exchange(is_open_, false)) communicator_->refuse(Traffic::transfer, last_failure());
  }

 private:
  std::shared_ptr<Communicator> communicator_;
  Traffic traffic_ = Traffic::collective;
  bool is_open_ = false;
};

}  // namespace tutti::nccl
