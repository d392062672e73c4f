// Keeps a group's later calls from passing for one that throws. A step is one collective of Tutti's, which uses up its
// number whatever it returns.
#pragma once

#include <cstdint>
#include <new>

#include "errors.h"

namespace tutti::pytorch {

// This thread's calls of any backend, by which `watch` tells how far a function of PyTorch's came.
struct Tally {
  uint64_t entered = 0;
  uint64_t failed = 0;  // And made known to their group.
};
inline thread_local Tally tally;

// Those of one call of the backend.
class Steps {
 public:
  void check(tutti_result_t result) {
    has_begun_ = true;
    if (result != TUTTI_SUCCESS) is_settled_ = true;
    pytorch::check(result);
  }

  // After the last. What fails from now on is this rank's own affair.
  void end() { is_settled_ = true; }

  // The other ranks may refuse the same argument at the same step. Any other fault between steps leaves them waiting.
  void tell(tutti_group_t group, const char* reason, bool is_refusal) const {
    if (!is_settled_) (is_refusal || !has_begun_ ? tutti_group_refuse : tutti_group_abort)(group, reason);
  }

 private:
  bool has_begun_ = false;
  bool is_settled_ = false;
};

// Every call of the backend runs in this. `tell` gets the reason for which `body` threw, and whether it was a refusal,
// which then becomes a ValueError.
template <typename Body, typename Tell>
auto guarded(const Peers& peers, const char* call, Body body, Tell tell) {
  ++tally.entered;
  const auto fail = [&](const char* reason, bool is_refusal) {
    ++tally.failed;
    tell(reason, is_refusal);
  };
  try {
    return body();
  } catch (const Refusal& refusal) {
    fail(refusal.reason.c_str(), true);
    C10_THROW_ERROR(ValueError, peers.describe(call) + refusal.reason);
  } catch (const c10::Error& error) {
    fail(error.what_without_backtrace(), false);
    throw;
  } catch (const std::bad_alloc&) {
    fail("There was no memory.", false);
    throw;
  } catch (...) {
    // The text of an exception from Python would need the GIL.
    fail("The call was interrupted, or PyTorch raised an exception in it.", false);
    throw;
  }
}

}  // namespace tutti::pytorch
