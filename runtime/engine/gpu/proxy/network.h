// Hands a leader's slices to the network's reduction, one at a time and in the order in which its kernel asked. For
// the proxy's thread, and nothing blocks.
#pragma once

#include <deque>

#include "engine/gpu/proxy/request.h"
#include "link/in_network/reduction_link.h"

namespace tutti {

class NetworkProxy {
 public:
  // Enough for blocks to fill and empty some while the network works on one.
  static constexpr size_t slot_count = 4;

  NetworkProxy(std::unique_ptr<ReductionLink> link, const ProxyPlace& slots);

  void take(const KernelRequest& request);
  // Whether anything moved. It throws where the network fails.
  bool advance();
  // Of the slice that it failed at.
  const Stamp& stamp() const { return waiting_.front()->request.stamp; }
  void abandon() noexcept;

 private:
  struct Reduction {
    KernelRequest request{};
    ProxyPlace slot;
    bool is_ready = false;
  };

  void begin(const Reduction& reduction);

  std::unique_ptr<ReductionLink> link_;
  SlotPool slots_;
  std::array<Reduction, kernels::gpu::collective_channels> reductions_{};
  std::deque<Reduction*> waiting_;
  std::optional<std::array<Transfer, 2>> transfers_;  // Of the first of those.
};

}  // namespace tutti
