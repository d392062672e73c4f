// Lets a test make operator new fail on its own thread. The program must link failing_new.cpp.
#pragma once

namespace tutti::test {

class FailingAllocation {
 public:
  // The allocation with this number fails, counted from 1. With `for_good`, so do all after it.
  explicit FailingAllocation(long number, bool for_good = false);
  ~FailingAllocation();
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;

  bool has_happened() const { return left_ <= 0; }
  // For operator new.
  bool fails_now() { return --left_ == 0 || (for_good_ && left_ < 0); }

 private:
  long left_;
  bool for_good_;
};

}  // namespace tutti::test
