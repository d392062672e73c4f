// Where the other ranks of this host map this rank's shared buffers, and the mapping of theirs. Any thread may call.
//
// A buffer is offered to a peer on first use, and the peer maps it when it can. No call waits for that: it is
// copied until the answer has come. That never changes a result, so neither does the timing. Nothing waits for a peer
// to unmap a buffer either, since its memory lasts until then.
#pragma once

#include <map>
#include <mutex>

#include "device/shared_buffer.h"
#include "peers/control.h"

namespace tutti {

class PeerViews final : MemoryRegistry::Observer {
 public:
  // Before the control thread starts. That thread ends before this does.
  PeerViews(Control& control, const Log& log);
  ~PeerViews() override;

  // Offers are kept until the rank has a GPU to map them on.
  void start_mapping(const device::Device& device);

  // The group's kernels read the peers' buffers, which stay mapped past the rank's end for as long as its memory lasts.
  void add_reader(uint64_t group_id, const std::shared_ptr<device::Keeper>& memory);
  // A call of the group may end here while a peer's kernel still reads its buffers.
  void note_abort(uint64_t group_id) noexcept;

  // It may call the GPU runtime. The address of `data` for the peer's GPU: 0 if it cannot map the buffer, and nothing
  // until it has answered.
  std::optional<uint64_t> view_of(const device::SharedBuffer& buffer, const std::byte* data, int world_rank);

 private:
  class Mapper;

  void on_message(int from, Reader& body, Descriptor descriptor);
  void forget(uint64_t region_id) override;

  Control& control_;
  std::shared_ptr<Mapper> mapper_;
  std::mutex mutex_;
  std::map<std::pair<uint64_t, int>, std::optional<uint64_t>> views_;  // By region and world rank.
  std::array<uint64_t, 32> aborted_groups_{};                          // The latest.
  size_t aborts_ = 0;
};

}  // namespace tutti
