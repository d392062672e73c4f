// A link through shared memory. Small messages travel in the ring's cells and medium ones in the sender's slots.
// Large ones are offered where they lie, and the receiver reads them. No rank ever writes to another's buffers.
#pragma once

#include "link/shm_transport.h"

namespace tutti::shm {

// Cross-memory attach. False where the kernel refuses.
bool read_process(pid_t pid, uint64_t address, void* out, size_t bytes);

class ShmLink final : public Link {
 public:
  ShmLink(Transport& transport, Neighbour& neighbour, ChannelId channel)
      : transport_(transport), neighbour_(neighbour), channel_(channel) {}

  Progress send(Transfer& transfer) override;
  Progress receive(Transfer& transfer) override;
  void abandon(Transfer& transfer) noexcept override;
  void prepare_to_sleep(WakeSources& sources) override { sources.doorbell = true; }

 private:
  bool has_room(uint32_t cells);
  bool fill_offer(Cell& cell, const Transfer& transfer);
  bool fill_slot(Cell& cell, Transfer& transfer);
  Progress await_offer(Transfer& transfer);

  enum class Reading { waiting, partly, finished };
  Reading read_offer(const Cell& cell, Transfer& transfer);
  Reading read_from_process(const Reference& offer, Transfer& transfer);
  Reading read_from_region(const Reference& offer, Transfer& transfer);
  static Reading read_from_device(const Reference& offer, Transfer& transfer);

  Transport& transport_;
  Neighbour& neighbour_;
  ChannelId channel_;

  std::unique_ptr<RingEnd> out_;
  uint32_t filled_ = 0;
  uint32_t known_consumed_ = 0;
  bool offer_is_open_ = false;

  std::unique_ptr<RingEnd> in_;
  uint32_t consumed_ = 0;
  size_t offer_bytes_read_ = 0;
};

}  // namespace tutti::shm
