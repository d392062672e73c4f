// Sends and receives that stay on the GPU. Each direction to each peer has a stream, so that they may cross, and a
// batch is one launch on another. Any thread may call.
#pragma once

#include <map>
#include <span>

#include "gpu.h"

namespace tutti::pytorch {

struct GpuTransfer {
  Ticket ticket;
  at::Tensor tensor;
  int peer;

  tutti_direction_t direction() const { return ticket.name.type == c10d::OpType::SEND ? TUTTI_SEND : TUTTI_RECV; }
};

class GpuTransfers {
 public:
  explicit GpuTransfers(const Peers& peers) : peers_(peers) {}

  // The list is not empty.
  c10::intrusive_ptr<GpuWork> start(std::span<const GpuTransfer> batch) {
    const GpuTransfer& first = batch.front();
    const at::Device device = first.tensor.device();
    const Route route = batch.size() == 1 ? Route{first.peer, first.direction()} : Route{TUTTI_ANY_RANK, TUTTI_SEND};
    const std::lock_guard lock(mutex_);
    GpuStream& stream = streams_.try_emplace(route, device).first->second;
    stream.run(device, /*is_async=*/true, [&](Buffers& buffers) {
      c10::SmallVector<tutti_transfer_t, 8> transfers;
      for (const GpuTransfer& one : batch) {
        const Elements elements(one.tensor);
        void* data =
            one.direction() == TUTTI_SEND ? const_cast<void*>(buffers.input(one.tensor)) : buffers.output(one.tensor);
        transfers.push_back({one.direction(), data, elements.count(one.tensor), elements.type, one.peer});
      }
      check(tutti_batch(transfers.data(), transfers.size(), peers_.group, buffers.stream()));
    });
    Tensors results;
    for (const GpuTransfer& one : batch) results.push_back(one.tensor);
    auto work = c10::make_intrusive<GpuWork>(peers_, first.ticket, std::move(results), stream.stream());
    for (const GpuTransfer& one : batch.subspan(1)) Recorder::of_process().ends_with(one.ticket.record, work->end());
    return work;
  }

  // Completes the queued ones.
  void close() {
    const std::lock_guard lock(mutex_);
    streams_.clear();
  }

 private:
  using Route = std::pair<int, tutti_direction_t>;

  const Peers& peers_;
  std::mutex mutex_;
  std::map<Route, GpuStream> streams_;
};

}  // namespace tutti::pytorch
