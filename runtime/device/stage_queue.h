// The host's side of gpu/stage_page.h, and the memory that one stream's calls work in. It belongs
// to the stream's thread, except where noted, and it touches only memory.
//
// Stages may overlap each other: before posting one, wait for those that write its inputs or use its output.
#pragma once

#include <optional>
#include <span>

#include "device/backoff.h"
#include "device/shared_buffer.h"
#include "support/error.h"
#include "support/mapping.h"

namespace tutti::device {

using kernels::gpu::FloatOutput;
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
  // For slices on their way to and from links, in pinned host memory and again in device memory.
  static constexpr size_t staging_bytes = size_t{16} << 20;
  static constexpr uint32_t most_launches = 128;
  static constexpr size_t most_outputs = 60000;
  static constexpr int call_bits = 20;

  // Calls the GPU runtime. The result is reused once it is dropped, if set_reusable() was called.
  static std::shared_ptr<StageQueue> obtain(const Device& device, uint32_t blocks, size_t scratch_bytes);
  // No kernel is left but those of graphs, which hold the queue themselves.
  void set_reusable() { is_reusable_ = true; }

  std::byte* scratch() const { return device_memory_ + staging_bytes; }
  std::byte* staging_for_host() const;
  std::byte* staging_for_device() const;
  std::byte* staging_for_peers() const { return device_memory_; }
  // Holds the scratch memory and the staging memory for peers.
  const SharedBuffer& shared() const { return *shared_; }

  // For the application's threads. `call` has `call_bits`, and more than one launch needs stream waits. Many outputs
  // add launches.
  void launch(void* stream, uint32_t call, uint32_t launches, std::span<const FloatOutput> outputs);
  // Any thread may call these four.
  // Makes every kernel leave and every stream wait end, for good.
  void abort();
  // After an abort, or a fault that calls for one.
  bool is_broken() const { return is_broken_; }
  static Error error_when_broken();
  void check() const;

  struct Arrival {
    uint32_t call;
    uint32_t launches;
  };
  // The next call whose kernel has started.
  std::optional<Arrival> take_arrival();
  // Stages go to this call from here on, and the last must be end().
  void begin(Arrival arrival);
  // Before the call's first stage. `outputs` is how many it was launched with.
  void prepare(Duration timeout, size_t outputs);

  // They wait while the queue is full.
  StageNumber copy(void* out, const void* in, size_t bytes);
  StageNumber scale(tutti_type_t type, void* out, const void* in, kernels::gpu::Scalar scalar, size_t count);
  StageNumber reduce(const Arithmetic& arithmetic, void* out, std::span<const Operand> operands, size_t count);
  // `kind` is `split` or `divide`.
  StageNumber convert_limbs(kernels::gpu::StageKind kind, const Arithmetic& arithmetic, void* out, const void* in,
                            size_t count);
  // A call that is not complete gets NaN in its outputs.
  void end(bool is_complete);
  // Ends the kernel until the next stage is posted, if the call has a launch to spare. The queue must be idle.
  void park();

  bool has_finished(StageNumber stage);
  bool is_idle() { return has_finished(posted_); }
  void drain() { wait_for(posted_); }
  // One step of a wait for the device. At the timeout it breaks the queue and throws.
  void pause(Backoff& backoff);

 private:
  StageQueue(const Device& device, uint32_t blocks, size_t scratch_bytes);
  uint64_t* arrival_count() const { return reinterpret_cast<uint64_t*>(scratch() + scratch_bytes_); }
  void reset();
  StageNumber post(const kernels::gpu::Stage& stage);
  void wait_for(StageNumber stage);

  Device device_;
  uint32_t blocks_;
  size_t scratch_bytes_;
  std::byte* device_memory_ = nullptr;
  BufferHold shared_;
  std::byte* host_memory_;
  std::byte* pinned_view_ = nullptr;
  kernels::gpu::StagePage& page_;
  bool is_reusable_ = false;
  std::atomic<bool> is_broken_{false};

  Duration timeout_ = Duration::max();
  uint64_t arrivals_ = 0;
  uint32_t label_ = 0;  // Of the call.
  uint32_t launches_left_ = 0;
  uint32_t output_launches_ = 1;
  bool is_parked_ = false;
  StageNumber posted_ = 0;
  StageNumber finished_ = 0;
  StageNumber last_user_of_operands_ = 0;
};

}  // namespace tutti::device
