#include "runtime/failing_new.h"

#include <atomic>
#include <cstdlib>
#include <new>

namespace tutti::test {
namespace {

thread_local long allocations_until_failure = 0;
thread_local bool fails_for_good = false;
thread_local bool has_failed = false;
std::atomic<bool (*)()> rule_of_process{nullptr};

void* allocate_unless_planned(size_t bytes) {
  if (allocations_until_failure != 0 && --allocations_until_failure == 0) {
    has_failed = true;
    allocations_until_failure = fails_for_good ? 1 : 0;
    return nullptr;
  }
  bool (*const refuses)() = rule_of_process.load(std::memory_order_relaxed);
  return refuses != nullptr && refuses() ? nullptr : std::malloc(bytes);
}

}  // namespace

FailingAllocation::FailingAllocation(long number, bool for_good) {
  allocations_until_failure = number;
  fails_for_good = for_good;
  has_failed = false;
}
FailingAllocation::~FailingAllocation() { allocations_until_failure = 0; }
bool FailingAllocation::has_happened() { return has_failed; }

void refuse_allocations_by(bool (*rule)()) { rule_of_process = rule; }

}  // namespace tutti::test

// A sanitizer has its own of each form, so all that pair with each other are replaced.
[[gnu::noinline]] void* operator new(size_t bytes) {
  void* memory = tutti::test::allocate_unless_planned(bytes);
  return memory != nullptr ? memory : throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  return tutti::test::allocate_unless_planned(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t) noexcept { std::free(memory); }
