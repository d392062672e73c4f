#include "failing_allocation.h"

#include <cstdlib>
#include <new>

namespace {

thread_local int successes_left = -1;
thread_local bool has_failed = false;

void* allocate_unless_due(size_t bytes) {
  if (successes_left < 0 || successes_left-- > 0) return std::malloc(bytes == 0 ? 1 : bytes);
  has_failed = true;
  return nullptr;
}

}  // namespace

namespace tutti::test {

FailingAllocation::FailingAllocation(int successes) {
  successes_left = successes;
  has_failed = false;
}
FailingAllocation::~FailingAllocation() { successes_left = -1; }
bool FailingAllocation::has_happened() { return has_failed; }

}  // namespace tutti::test

void* operator new(size_t bytes) {
  if (void* memory = allocate_unless_due(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t&) noexcept { return allocate_unless_due(bytes); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
