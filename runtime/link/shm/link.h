// A link through shared memory. Small messages travel in the ring's cells and medium ones in the sender's slots.
// Large ones are offered where they lie, and the receiver reads them. No rank ever writes to another's buffers.
//
// Medium messages are reduced straight out of the slots. So are large ones where cross-memory attach is forbidden, or
// where the sender has a core for this one send. Otherwise the receiver reads a large one in slices that fit its
// level-2 cache. It maps tutti_mem_alloc memory to read it in place. layout.h and link.cpp have the sizes at which the
// paths change.
#pragma once

#include "cpu/prefetch.h"
#include "link/shm/transport.h"
#include "link/shm/writer.h"

namespace tutti::shm {

// Cross-memory attach. False where the kernel refuses.
bool read_process(pid_t pid, uint64_t address, void* out, size_t bytes);

class ShmLink final : public Link {
 public:
  ShmLink(Transport& transport, Neighbour& neighbour, ChannelId channel)
      : transport_(transport), neighbour_(neighbour), channel_(channel) {}

  Progress send(Transfer& transfer) override;
  Progress receive(Transfer& transfer) override;
  bool peek(Signature& signature) override;
  void abandon(Transfer& transfer) noexcept override;
  void prepare_to_sleep(WakeSources& sources) override { sources.doorbell = true; }

  // Shortcuts for a message of at most most_short_bytes, while the link has no transfer. They refuse whatever is
  // unusual, which a transfer then deals with.
  [[gnu::always_inline]] bool send_at_once(const Signature& signature, const std::byte* data, size_t bytes) {
    if (bytes > inline_bytes) return send_in_a_slot(signature, data, bytes);
    if (!out_ || !has_room(cell_count)) return false;
    Cell& cell = next_cell_out();
    fill_inline(cell, data, bytes);
    publish(cell, signature);
    return true;
  }
  // Takes back the lines of the next such message, which the peer read a lap ago. Straight after a send it would delay
  // that one.
  [[gnu::always_inline]] void prepare_to_send(size_t bytes) {
    if (out_ && has_room(cell_count))
      kernels::prefetch_to_write(&next_cell_out(), offsetof(Cell, payload) + (bytes > inline_bytes ? 0 : bytes));
  }
  // The next cell if it is filled soon, until consume().
  [[gnu::always_inline]] const Cell* poll(int polls, size_t expected_bytes = 0) const {
    if (!in_) return nullptr;
    const uint32_t position = first_position + consumed_;
    const Cell& cell = in_->ring().at(position);
    const size_t fetched_bytes = expected_bytes <= 256 ? offsetof(Cell, payload) + expected_bytes : 0;
    while (true) {
      // The lines then come together. Asking for more would keep taking them from the sender.
      for (size_t at = cache_line_bytes; at < fetched_bytes; at += cache_line_bytes)
        __builtin_prefetch(reinterpret_cast<const std::byte*>(&cell) + at);
      // Acquire: pairs with the release in publish().
      if (cell.stamp.load(std::memory_order_acquire) == position + 1) return &cell;
      if (--polls == 0) return nullptr;
      pause_between_polls();
    }
  }
  // The same for the payload of an expected message.
  [[gnu::always_inline]] const std::byte* peek_short(const Signature& signature, size_t bytes, int polls) const {
    const Cell* cell = poll(polls, bytes);
    if (cell == nullptr || cell->signature != signature) return nullptr;
    if (bytes > inline_bytes) return slot_of(*cell, bytes);
    return cell->carrier == Carrier::cell && cell->bytes == bytes ? cell->payload.data() : nullptr;
  }
  void consume() {
    free_cell();
    neighbour_.wake();
  }
  void consume_short(size_t bytes) { bytes > inline_bytes ? consume_slot() : consume(); }

  // Once a message has been received.
  Segment& peer_segment() const { return in_->segment(); }

 private:
  // The receiver's counter is read only when the last value seen leaves no room, which keeps its line out of the way.
  bool has_room(uint32_t cells) {
    if (filled_ - known_consumed_ < cells) return true;
    // Acquire: the receiver has finished with the cells; pairs with the release in consume().
    known_consumed_ = out_->ring().consumed.load(std::memory_order_acquire);
    return filled_ - known_consumed_ < cells;
  }
  // Release: pairs with the acquire in has_room().
  void free_cell() { in_->ring().consumed.store(++consumed_, std::memory_order_release); }
  Cell& next_cell_out() const { return out_->ring().at(first_position + filled_); }
  // The receiver polls the first line, so that is written last, all at once.
  [[gnu::always_inline]] static void fill_inline(Cell& cell, const std::byte* data, size_t bytes) {
    if (bytes > first_line_bytes)
      copy_short(cell.payload.data() + first_line_bytes, data + first_line_bytes, bytes - first_line_bytes);
    copy_short(cell.payload.data(), data, std::min(bytes, first_line_bytes));
    cell.carrier = Carrier::cell;
    cell.bytes = static_cast<uint16_t>(bytes);
  }
  void publish(Cell& cell, const Signature& signature) {
    cell.signature = signature;
    // Release: publishes the cell and its slot to the acquire in poll().
    cell.stamp.store(first_position + ++filled_, std::memory_order_release);
    neighbour_.wake();
  }

  const Cell* next_cell_in();
  bool fill_offer(Cell& cell, const Transfer& transfer);
  bool fill_slot(Cell& cell, const std::byte* data, size_t bytes);
  bool send_in_a_slot(const Signature& signature, const std::byte* data, size_t bytes);
  // Null unless the cell refers to a slot with so many bytes.
  const std::byte* slot_of(const Cell& cell, size_t bytes) const;
  void consume_slot();
  Progress await_offer(Transfer& transfer);

  enum class Reading { waiting, partly, finished };
  Reading read_offer(const Cell& cell, Transfer& transfer);
  Reading read_from_process(const Reference& offer, Transfer& transfer);
  Reading read_from_region(const Reference& offer, Transfer& transfer);

  Transport& transport_;
  Neighbour& neighbour_;
  ChannelId channel_;

  std::unique_ptr<RingEnd> out_;
  uint32_t filled_ = 0;
  uint32_t known_consumed_ = 0;
  uint32_t next_slot_ = 0;
  bool offer_is_open_ = false;

  std::unique_ptr<RingEnd> in_;
  uint32_t consumed_ = 0;
  size_t offer_bytes_read_ = 0;

  SharedWriter writer_;  // The sender's.
};

}  // namespace tutti::shm
