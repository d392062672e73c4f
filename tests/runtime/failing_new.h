// Lets a test make operator new fail, also under sanitizers. The program must link tutti_failing_new.
#pragma once

namespace tutti::test {

// On the thread that makes it, for as long as it lives.
class FailingAllocation {
 public:
  // The allocation with this number fails, counted from 1; with 0 none does. With `for_good`, so do all after it.
  explicit FailingAllocation(long number, bool for_good = false);
  ~FailingAllocation();
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;

  // On this thread, since the last one was made.
  static bool has_happened();
};

// From here on, every allocation of every thread fails for which the rule says so.
void refuse_allocations_by(bool (*rule)());

}  // namespace tutti::test
