// A group's side on the GPU: its set-up, and its fused group if it has one. Any thread may call.
#pragma once

#include "engine/gpu/fused_watch.h"
#include "engine/gpu/native_stream.h"

namespace tutti {

class GpuGroup {
 public:
  explicit GpuGroup(Communicator& communicator) : communicator_(communicator) {}
  // Completes the fused calls outside graphs.
  ~GpuGroup();
  GpuGroup(const GpuGroup&) = delete;
  GpuGroup& operator=(const GpuGroup&) = delete;

  // Null where the group's calls are staged. The first call in a group that could have a fused group waits for all its
  // members.
  const std::shared_ptr<FusedGroup>& fused(const device::Device& device);
  // As FusedGroup::finish.
  void finish();

  // Whether all the calls through links that came before are counted, which a replay is only when it starts.
  bool knows_position() const { return replayable.use_count() == 1; }

  // Of a collective.
  void note_capture(const std::shared_ptr<NativeStream>& stream);
  // A replay that starts after a refusal counts as made after it, so a refusal first waits for the streams that have
  // captured. Where it cannot, the group fails.
  void await_replays() noexcept;

  // Held by the staged calls that take their place in the group's order only when they run,
  const std::shared_ptr<void> unplaced = std::make_shared<bool>();
  // and by the captured collectives among them.
  const std::shared_ptr<void> replayable = std::make_shared<bool>();

 private:
  Communicator& communicator_;
  std::mutex mutex_;
  bool is_set_up_ = false;
  std::shared_ptr<FusedGroup> fused_;
  std::atomic<bool> has_graphs_{false};  // Now or earlier.
  std::optional<FusedWatch> watch_;

  std::mutex captures_mutex_;
  std::vector<std::weak_ptr<NativeStream>> capturing_streams_;
};

}  // namespace tutti
