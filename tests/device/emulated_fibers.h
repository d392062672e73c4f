// Stacks that take turns on the thread that made them.
#pragma once

#include <ucontext.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace tutti::emulated {

class Fibers {
 public:
  // Each calls `body` with its number when it is first resumed, and again whenever that has returned.
  Fibers(uint32_t count, std::function<void(uint32_t)> body);
  ~Fibers();
  Fibers(const Fibers&) = delete;
  Fibers& operator=(const Fibers&) = delete;

  // Returns when that fiber suspends itself.
  void resume(uint32_t fiber);
  void suspend();

 private:
  struct Context {
#if defined(__x86_64__)
    void* stack_pointer = nullptr;
#else
    ucontext_t registers;
#endif
    const void* stack = nullptr;
    size_t stack_bytes = 0;
  };

  static void start();
  static void prepare(Context& context, std::byte* stack, size_t bytes);
  static void switch_between(Context& from, Context& to);

  std::function<void(uint32_t)> body_;
  std::vector<Context> fibers_;
  Context home_;
  std::byte* stacks_;
  uint32_t running_ = 0;
};

}  // namespace tutti::emulated
