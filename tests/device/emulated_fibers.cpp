// ThreadSanitizer is not told of the fibers, so its reports may show frames of other lanes. Every switch would order
// them anyway, and sixteen ranks have a thousand: with GCC 12 those took 850 MB, and 8 µs for each switch.
#include "emulated_fibers.h"

#include <sys/mman.h>

#include <utility>

#include "emulated_fault.h"

// AddressSanitizer's, and null without it.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __sanitizer_start_switch_fiber(void**, const void*, size_t);
[[gnu::weak, gnu::visibility("default")]] void __sanitizer_finish_switch_fiber(void*, const void**, size_t*);
[[gnu::weak, gnu::visibility("default")]] void __asan_unpoison_memory_region(const volatile void*, size_t);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

#if defined(__x86_64__)
// swapcontext makes a system call each time, and a barrier takes two switches for each lane.
extern "C" void emulated_switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl emulated_switch_stacks
  .hidden emulated_switch_stacks
  .type emulated_switch_stacks, @function
emulated_switch_stacks:
  .irp name, rbp, rbx, r12, r13, r14, r15
  push %\name
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  pop %\name
  .endr
  ret
  .popsection
)");
#endif

namespace tutti::emulated {
namespace {

// The odd part spreads the stacks' tops over the cache.
constexpr size_t fiber_stack_bytes = (size_t{256} << 10) + 320;

thread_local Fibers* starting = nullptr;

}  // namespace

Fibers::Fibers(uint32_t count, std::function<void(uint32_t)> body)
    : body_(std::move(body)),
      fibers_(count),
      stacks_(static_cast<std::byte*>(mmap(nullptr, count * fiber_stack_bytes, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0))) {
  if (stacks_ == MAP_FAILED) fault("out of memory for stacks");
  madvise(stacks_, count * fiber_stack_bytes, MADV_NOHUGEPAGE);
  for (uint32_t i = 0; i < count; ++i) prepare(fibers_[i], stacks_ + i * fiber_stack_bytes, fiber_stack_bytes);
}

Fibers::~Fibers() {
  // The frames that never returned are at the tops.
  constexpr size_t top_bytes = 4096;
  for (size_t i = 1; i <= fibers_.size() && __asan_unpoison_memory_region != nullptr; ++i)
    __asan_unpoison_memory_region(stacks_ + i * fiber_stack_bytes - top_bytes, top_bytes);
  munmap(stacks_, fibers_.size() * fiber_stack_bytes);
}

void Fibers::prepare(Context& context, std::byte* stack, size_t bytes) {
  context.stack = stack;
  context.stack_bytes = bytes;
#if defined(__x86_64__)
  // Six registers, where to go, and a null return address that ends backtraces.
  auto* frame = reinterpret_cast<void (**)()>(stack + bytes) - 8;
  frame[6] = start;
  context.stack_pointer = frame;
#else
  getcontext(&context.registers);
  context.registers.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = bytes};
  makecontext(&context.registers, start, 0);
#endif
}

void Fibers::start() {
  Fibers& self = *starting;
  if (__sanitizer_finish_switch_fiber != nullptr)
    __sanitizer_finish_switch_fiber(nullptr, &self.home_.stack, &self.home_.stack_bytes);
  for (;;) self.body_(self.running_);
}

void Fibers::resume(uint32_t fiber) {
  starting = this;
  running_ = fiber;
  switch_between(home_, fibers_[fiber]);
}

void Fibers::suspend() { switch_between(fibers_[running_], home_); }

void Fibers::switch_between(Context& from, Context& to) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber != nullptr) __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
#if defined(__x86_64__)
  emulated_switch_stacks(&from.stack_pointer, to.stack_pointer);
#else
  swapcontext(&from.registers, &to.registers);
#endif
  if (__sanitizer_finish_switch_fiber != nullptr) __sanitizer_finish_switch_fiber(fake_stack, nullptr, nullptr);
}

}  // namespace tutti::emulated
