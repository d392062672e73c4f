// Makes one `operator new` of the calling thread fail. A program that uses it links failing_allocation.cpp.
#pragma once

namespace tutti::test {

class FailingAllocation {
 public:
  // So many succeed first. With a negative number none fails.
  explicit FailingAllocation(int successes);
  ~FailingAllocation();
  FailingAllocation(const FailingAllocation&) = delete;
  FailingAllocation& operator=(const FailingAllocation&) = delete;

  // On this thread, since the last one was made.
  static bool has_happened();
};

}  // namespace tutti::test
