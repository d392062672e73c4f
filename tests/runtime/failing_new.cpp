#include "runtime/failing_new.h"

#include <cstdlib>
#include <new>

namespace tutti::test {
namespace {

thread_local FailingAllocation* planned_failure = nullptr;

void* allocate_unless_planned(size_t bytes) {
  return planned_failure != nullptr && planned_failure->fails_now() ? nullptr : std::malloc(bytes);
}

}  // namespace

FailingAllocation::FailingAllocation(long number, bool for_good) : left_(number), for_good_(for_good) {
  planned_failure = this;
}
FailingAllocation::~FailingAllocation() { planned_failure = nullptr; }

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
