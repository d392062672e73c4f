// A test's hold on one of the strict plugins, behind the adapter.
#pragma once

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <memory>

#include "net/plugin_host.h"
#include "strict_control.h"

namespace tutti::net_test {

constexpr long cuda_pointers = 2, dmabuf_pointers = 4;

// Starts with fresh settings and counts.
class StrictPlugin {
 public:
  using Member = long StrictControl::*;

  explicit StrictPlugin(const std::string& suffix) : path_(TEST_PLUGINS "/libnccl-net-" + suffix + ".so") {
    load_plugin(MODULE_FOLDER "/libtutti-nccl-adapter.so");
    control_ = static_cast<StrictControl*>(dlsym(dlopen(path_.c_str(), RTLD_NOW), "strict_control"));
    *control_ = {};
  }
  ~StrictPlugin() {
    EXPECT_EQ(get(&StrictControl::live_registrations), 0);
    EXPECT_EQ(get(&StrictControl::live_collnet_objects), 0);
  }

  Settings settings() const { return {{"TUTTI_NCCL_PLUGIN_FILE", path_}}; }
  long get(Member member) const { return std::atomic_ref(control_->*member).load(); }
  void set(Member member, long value) const { std::atomic_ref(control_->*member).store(value); }

 private:
  std::string path_;
  StrictControl* control_;
};

// Registered pretend GPU memory, which starts within a page. Touching its address is a fault.
class DeviceBuffer {
 public:
  static constexpr size_t stride = 1 << 20, lead = 256;

  DeviceBuffer(const StrictPlugin& plugin, Endpoint& endpoint, uint32_t kind) : endpoint_(endpoint) {
    plugin.set(&StrictControl::device_stride, stride);
    mprotect(pages_.data(), stride, PROT_NONE);
    const int dmabuf = memfd_create("dma-buf", MFD_CLOEXEC);
    const auto status = net->register_memory(endpoint.get(), address(), stride - lead, kind, dmabuf, lead, &memory_);
    close(dmabuf);
    done(status);
  }
  DeviceBuffer(const DeviceBuffer&) = delete;
  ~DeviceBuffer() { net->deregister_memory(endpoint_.get(), memory_); }

  unsigned char* address() const { return pages_.data() + lead; }
  unsigned char* as_the_gpu_sees_it() const { return address() + stride; }
  tutti_net_memory_t* memory() const { return memory_; }

 private:
  Endpoint& endpoint_;
  Buffer pages_{3 * stride};
  tutti_net_memory_t* memory_ = nullptr;
};

inline auto fails_saying(const std::string& text) {
  return testing::ThrowsMessage<PluginFailure>(testing::HasSubstr(text));
}

}  // namespace tutti::net_test
