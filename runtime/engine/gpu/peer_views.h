// Where the other ranks of this host map this rank's shared buffers, and the mapping of theirs. Any thread may call.
//
// A buffer is offered to a peer on first use, and the peer maps it when it can. No call waits for that: it is
// staged until the answer has come. Staging never changes a result, so neither does the timing.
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

  // The peers' buffers stay mapped past the rank's end while this is held, for a graph that may still read them.
  std::shared_ptr<void> mappings() const { return mapper_; }

  // The address of `data` for the peer's GPU: 0 if it cannot map the buffer, and nothing until it has answered.
  std::optional<uint64_t> view_of(const device::SharedBuffer& buffer, const std::byte* data, int world_rank);

 private:
  struct Offer {
    std::shared_ptr<void> lease;
    std::optional<uint64_t> view;
  };
  class Mapper;

  void on_message(int from, Reader& body);
  void forget(uint64_t region_id) override;

  Control& control_;
  std::shared_ptr<Mapper> mapper_;
  std::mutex mutex_;
  std::map<std::pair<uint64_t, int>, Offer> offers_;  // By region and world rank.
};

}  // namespace tutti
