// Gives the thread the default floating-point mode for as long as it lives: round to nearest, subnormals kept, full
// precision and no traps. Results and the cost model's choices depend on that. Threads that start meanwhile inherit it.
#pragma once

#include <cfenv>
#include <cstdint>

namespace tutti {

// For code that may change the mode, as loading a library that was built with -ffast-math does.
class RestoreFloatMode {
 public:
  RestoreFloatMode() { std::fegetenv(&saved_); }
  ~RestoreFloatMode() { std::fesetenv(&saved_); }
  RestoreFloatMode(const RestoreFloatMode&) = delete;
  RestoreFloatMode& operator=(const RestoreFloatMode&) = delete;

 private:
  std::fenv_t saved_;
};

#if defined(__x86_64__)

// Saving the whole environment takes a large part of a small call's time, so the usual case only looks.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    uint16_t x87_mode = 0;
    asm volatile("stmxcsr %0\n\tfnstcw %1" : "=m"(sse_), "=m"(x87_mode));
    if (has_own_sse_mode()) [[unlikely]]
      set_sse(default_sse);
    if ((x87_mode & x87_mode_bits) != default_x87) [[unlikely]] {
      // With its flags, since one that is left set would trap as soon as the program's mode is back.
      asm volatile("fnstenv %0\n\tfninit" : "=m"(x87_) : : "memory");
      has_own_x87_mode_ = true;
    }
  }
  ~DefaultFloatMode() {
    if (has_own_x87_mode_) [[unlikely]] {
      asm volatile("fldenv %0" : : "m"(x87_) : "memory");
    }
    if (has_own_sse_mode()) [[unlikely]]
      set_sse(sse_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  static constexpr uint32_t sse_mode_bits = 0xffc0, default_sse = 0x1f80;
  static constexpr uint16_t x87_mode_bits = 0xf3f, default_x87 = 0x33f;

  static void set_sse(uint32_t value) { asm volatile("ldmxcsr %0" : : "m"(value) : "memory"); }
  bool has_own_sse_mode() const { return (sse_ & sse_mode_bits) != default_sse; }

  uint32_t sse_;
  bool has_own_x87_mode_ = false;
  std::fenv_t x87_;
};

#elif defined(__aarch64__)

// The C library's default leaves some bits as they are, such as those for half precision.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    asm volatile("mrs %0, fpcr" : "=r"(mode_));
    if (mode_ != 0) set(0);
  }
  ~DefaultFloatMode() {
    if (mode_ != 0) set(mode_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  static void set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }

  uint64_t mode_;
};

#else

class DefaultFloatMode : RestoreFloatMode {
 public:
  DefaultFloatMode() { std::fesetenv(FE_DFL_ENV); }
};

#endif

}  // namespace tutti
