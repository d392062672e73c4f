// The host's side of gpu/mailbox.h, and the memory that one stream's calls work in. The application's thread constructs
// and destroys it. In between it belongs to the progress thread, except where noted, and it touches only memory.
//
// Stages may overlap each other: before posting one, wait for those that write its inputs or use its output.
#pragma once

#include <optional>
#include <span>

#include "device/backoff.h"
#include "device/device.h"
#include "support/mapping.h"

namespace tutti::device {

using kernels::gpu::Operand;

// Stages are numbered from 1, so 0 has always finished.
using StageNumber = uint64_t;

// How a call combines its operands.
struct Arithmetic {
  tutti_type_t type = TUTTI_UINT8;
  tutti_op_t op = TUTTI_SUM;
  uint32_t total_terms = 1;
};

class StageQueue {
 public:
  // Pinned host memory, for slices on their way to and from links.
  static constexpr size_t staging_bytes = size_t{8} << 20;

  StageQueue(const Device& device, size_t scratch_bytes);

  std::byte* scratch() const { return device_memory_.get(); }
  std::byte* staging_for_host() const;
  std::byte* staging_for_device() const;

  // Any thread may call these three.
  kernels::gpu::Launch launch_of(uint32_t call) const;
  // Makes every kernel leave, for good.
  void abort();
  // Throws after an abort.
  void check() const;

  // The next call whose kernel has started.
  std::optional<uint32_t> take_arrival();
  // Stages go to this call from here on, and the last must be end().
  void begin(uint32_t call) { call_ = call; }
  void set_timeout(Duration timeout) { timeout_ = timeout; }

  // They wait while the queue is full.
  StageNumber copy(void* out, const void* in, size_t bytes);
  StageNumber scale(tutti_type_t type, void* out, const void* in, const void* scalar, size_t count);
  StageNumber reduce(const Arithmetic& arithmetic, void* out, std::span<const Operand> operands, size_t count);
  void end();

  bool has_finished(StageNumber stage);
  bool is_idle() { return has_finished(posted_); }
  void drain() { wait_for(posted_); }
  // One step of a wait for the device. At the timeout it aborts the queue and throws.
  void pause(Backoff& backoff);

 private:
  StageNumber post(const kernels::gpu::Stage& stage);
  void wait_for(StageNumber stage);

  uint32_t blocks_;
  size_t scratch_bytes_;
  Mapping host_memory_;
  Memory pinned_view_;
  Memory device_memory_;
  kernels::gpu::Mailbox& mailbox_;

  Duration timeout_ = Duration::max();
  uint64_t arrivals_ = 0;
  uint32_t call_ = 0;
  StageNumber posted_ = 0;
  StageNumber finished_ = 0;
  StageNumber last_user_of_operands_ = 0;
};

}  // namespace tutti::device
