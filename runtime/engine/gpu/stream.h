// A stream for device buffers. Each call is one launch on the native stream, and it has no thread of its own.
#pragma once

#include "engine/gpu/launcher.h"
#include "engine/gpu/native_stream.h"
#include "engine/stream.h"

namespace tutti {

class DeviceStream final : public Stream {
 public:
  // The native stream must outlive this, or be replaced.
  static std::unique_ptr<Stream> wrap(const device::Device& device, void* native);

  ~DeviceStream() override { native_->set(TUTTI_NO_NATIVE_STREAM); }

  bool is_for_host() const override { return false; }
  void enqueue(Communicator& communicator, GroupHold hold, Call call, Sequencer::Entry& entry) override;
  void enqueue(Communicator& communicator, GroupHold hold, std::span<const tutti_transfer_t> batch) override;
  bool test() override;
  void wait() override;

  void set_native(void* native) { native_->set(native); }
  void prepare(Communicator& communicator);
  void join(std::span<void* const> others);

 private:
  struct UsedGroup {
    std::shared_ptr<KernelLauncher> launcher;
    uint64_t abandonment = 0;          // As last reported.
    std::optional<void*> busy_native;  // Where this wrapper's calls may be left.
    bool is_spread = false;            // They may be on other native streams too.

    bool has_news() const;
  };

  DeviceStream(const device::Device& device, void* native)
      : device_(device), native_(std::make_shared<NativeStream>(device, native)) {}

  Target target_of_a_call() const;
  template <typename Enqueue>
  void use(const std::shared_ptr<KernelLauncher>& launcher, Target target, Enqueue enqueue);
  template <typename Question>
  bool ask_device(Question is_idle_on);

  const device::Device device_;
  const std::shared_ptr<NativeStream> native_;

  std::mutex join_mutex_;
  std::shared_ptr<device::Order> joins_;

  std::mutex mutex_;
  std::list<UsedGroup> groups_;
  std::atomic<uint64_t> calls_{0};
};

}  // namespace tutti
