// Sends and receives that stay on the GPU. So that they may cross, each direction to each peer has a stream, and so
// have the batches of sends, of receives and of both. Any thread may call.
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
    const std::lock_guard lock(mutex_);
    Lane& lane = lanes_.try_emplace(route_of(batch), device).first->second;
    GpuStream& stream = lane.stream;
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
    work->count_until_wanted(lane.unwanted);
    return work;
  }

  // Completes the queued ones. One that nobody has waited for gets 2 s, since a kernel cannot be cancelled.
  void close() {
    const std::lock_guard lock(mutex_);
    Patience patience(std::chrono::seconds(2));
    for (const auto& [route, lane] : lanes_) {
      int is_done = 0;
      while (*lane.unwanted > 0 && tutti_stream_test(lane.stream.wrapper(), &is_done) == TUTTI_SUCCESS &&
             is_done == 0) {
        if (patience.has_run_out())
          tutti_group_abort(peers_.group, "Its process group was destroyed with a send or receive open.");
        std::this_thread::sleep_for(Patience::pause_after(patience.waited()));
      }
    }
    lanes_.clear();
  }

 private:
  // The peer, whether it sends, and whether it receives.
  using Route = std::tuple<int, bool, bool>;

  struct Lane {
    // From the pool that neither the collectives nor, as a rule, the program draw on.
    explicit Lane(at::Device device) : stream(device, /*is_urgent=*/true) {}

    GpuStream stream;
    std::shared_ptr<std::atomic<int>> unwanted = std::make_shared<std::atomic<int>>(0);
  };

  static Route route_of(std::span<const GpuTransfer> batch) {
    const auto has = [&](tutti_direction_t direction) {
      return std::ranges::count(batch, direction, &GpuTransfer::direction) != 0;
    };
    return {batch.size() == 1 ? batch.front().peer : TUTTI_ANY_RANK, has(TUTTI_SEND), has(TUTTI_RECV)};
  }

  const Peers& peers_;
  std::mutex mutex_;
  std::map<Route, Lane> lanes_;
};

}  // namespace tutti::pytorch
