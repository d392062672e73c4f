// A stream for device buffers. It runs each call as one local kernel, as one fused kernel or in stages: see
// engine/select.h.
#pragma once

#include "engine/gpu/fused_group.h"
#include "engine/gpu/native_stream.h"
#include "engine/gpu/stager.h"

namespace tutti {

// Gives the way back to a held group, for a call that is captured.
using MakeGroupFinder = GroupFinder (*)(const GroupHold& hold);

class DeviceStream final : public Stream {
 public:
  // The native stream must outlive this, or be replaced.
  static std::unique_ptr<Stream> wrap(const device::Device& device, void* native, MakeGroupFinder make_finder);

  ~DeviceStream() override {
    native_->set(TUTTI_NO_NATIVE_STREAM);
    stager_->finish();
  }

  bool is_for_host() const override { return false; }
  void enqueue(Communicator& communicator, GroupHold hold, Call call, Sequencer::Entry& entry) override;
  void enqueue(Communicator& communicator, GroupHold hold, std::span<const tutti_transfer_t> batch) override;
  bool test() override;
  void wait() override;

  void set_native(void* native) { native_->set(native); }
  void prepare(Communicator& communicator);

 private:
  struct UsedGroup {
    std::shared_ptr<FusedGroup> fused;
    uint64_t abandoned;  // As last reported.
  };

  DeviceStream(const device::Device& device, void* native, MakeGroupFinder make_finder)
      : device_(device),
        native_(std::make_shared<NativeStream>(device, native)),
        make_finder_(make_finder),
        stager_(std::make_shared<Stager>(device)) {}

  void* native_for_a_call() const;
  void stage(Communicator& communicator, const GroupHold& hold, DeviceJob::Work work, void* native, bool is_captured,
             Sequencer::Entry* entry);
  void run_alone(const Call& call, void* native, bool is_captured, Sequencer::Entry& entry);
  void note_use_of(const std::shared_ptr<FusedGroup>& fused);
  template <typename Question>
  void ask_device(Question ask);

  const device::Device device_;
  const std::shared_ptr<NativeStream> native_;
  const MakeGroupFinder make_finder_;
  const std::shared_ptr<Stager> stager_;

  std::mutex mutex_;
  std::vector<UsedGroup> fused_groups_;
};

}  // namespace tutti
