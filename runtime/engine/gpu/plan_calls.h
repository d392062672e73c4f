// Makes the launches of the kernel that walks a plan. Each plan is compiled once, into pinned memory. Any thread may
// call.
#pragma once

#include "engine/gpu/launcher.h"
#include "engine/gpu/set_up.h"

namespace tutti {

class PlanCalls {
 public:
  PlanCalls(Communicator& communicator, GroupMemory& memory, PeerRoutes& routes, const GroupProxy& proxy,
            GpuTerms terms)
      : communicator_(communicator), memory_(memory), routes_(routes), proxy_(proxy), terms_(std::move(terms)) {}

  const GpuTerms& terms() const { return terms_; }
  // The first call does it otherwise.
  void allocate_scratch();
  Launch describe(const Call& call, const CallBuffers& buffers);

 private:
  struct Compiled {
    Compiled(const device::Device& device, size_t bytes) : memory(device, bytes) {}
    device::PinnedMemory memory;
    kernels::gpu::Program program{};
    uint32_t chunk_count = 1;
    uint32_t scratch_chunks = 0;
    uint32_t network_steps = 0;
  };
  using Key = std::tuple<plan::Collective, plan::Algorithm, uint32_t, uint32_t, int, bool>;

  tutti_wire_t wire_for(const Call& call) const;
  plan::GpuChoice choose(const Call& call) const;
  std::shared_ptr<const Compiled> find_program(const Call& call, const plan::Choice& choice);
  std::shared_ptr<const Compiled> compile(const Call& call, const plan::Choice& choice) const;
  void add_blocks(const Call& call, Launch& launch) const;

  Communicator& communicator_;
  GroupMemory& memory_;
  PeerRoutes& routes_;
  const GroupProxy& proxy_;
  const GpuTerms terms_;

  std::once_flag has_scratch_;
  std::byte* scratch_ = nullptr;
  std::mutex mutex_;
  std::map<Key, std::shared_ptr<const Compiled>> programs_;
};

}  // namespace tutti
