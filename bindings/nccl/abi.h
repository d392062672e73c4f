// The binary interface of NCCL 2.28, which RCCL shares, under names of our own so that no nccl.h is needed to build.
// tests/nccl_api holds it to the real header.
#pragma once

#include <array>
#include <climits>
#include <cstddef>

namespace tutti::nccl {

constexpr int version_code = 22809;

// Tutti's name for the GPU runtime. It is all that differs between the libraries.
extern const char* const backend;

enum class Result : int {
  success = 0,
  device_error = 1,
  system_error = 2,
  internal_error = 3,
  invalid_argument = 4,
  invalid_usage = 5,
  remote_error = 6,
  in_progress = 7,
};

using Handle = struct OpaqueCommunicator*;
using NativeStream = void*;
using DataType = int;
using RedOp = int;

constexpr RedOp built_in_op_count = 5;
constexpr int scalar_on_device = 0;
constexpr int scalar_on_host = 1;
constexpr int no_color = -1;
constexpr int shrink_default = 0;
constexpr int shrink_abort = 1;

// These came with NCCL 2.29.
constexpr int suspend_memory = 1;
enum class MemoryStat : int { suspendable_bytes = 0, is_suspended = 1, persistent_bytes = 2, total_bytes = 3 };

struct UniqueId {
  std::array<char, 128> bytes;
};

// The start of ncclConfig_t. The rest tunes NCCL's own kernels and networks.
struct Config {
  static constexpr unsigned expected_magic = 0xcafebeef;
  static constexpr int unset = INT_MIN;

  size_t size;
  unsigned magic;
  unsigned version;
  int blocking;
};

}  // namespace tutti::nccl

// Begins the definition of an exported function, which profilers also find under its name with a leading p.
#define NCCL_FUNCTION(Return, name, ...)                                                                \
  extern "C" __attribute__((visibility("default"), alias(#name))) Return p##name(__VA_ARGS__) noexcept; \
  extern "C" __attribute__((visibility("default"))) Return name(__VA_ARGS__) noexcept
