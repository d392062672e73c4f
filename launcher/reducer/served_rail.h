// One rail at one reducer: it reads the leaders' shards into small rings, combines them slice by slice in the order of
// their places, and writes each result to all. A full ring stops the reading, and TCP then holds that leader back.
// Nothing blocks, and rails share nothing. Peers are borrowed from `seat` until `leave`.
#pragma once

#include <vector>

#include "cpu/reduce.h"
#include "link/in_network/reducer_wire.h"
#include "peer.h"
#include "support/mapping.h"

namespace tutti::reducer {

// The memory that all rails may hold together.
struct Budget {
  size_t limit_bytes = 0;
  size_t used_bytes = 0;
};

class ServedRail {
 public:
  // Throws the refusal where the budget does not suffice.
  ServedRail(const Seat& first, Budget& budget);
  ~ServedRail() { release_buffers(); }
  ServedRail(const ServedRail&) = delete;
  ServedRail& operator=(const ServedRail&) = delete;

  // Throws the refusal where the seat is taken, or belongs to a rail of another shape.
  void seat(Peer& peer, const Seat& seat, const Proof& welcome);
  // Frees the seat of a rail that has not started, and ends one that has.
  void leave(uint32_t place);
  bool has_started() const { return has_started_; }
  bool is_empty() const { return seated_ == 0; }

  // Does a bounded amount of work. Returns whether there may be more to do without news from a socket.
  bool advance();
  // Queues a heartbeat for the leaders, if any of them may be waiting.
  void beat();

 private:
  struct Leader {
    Peer* peer = nullptr;
    std::string name;
    uint32_t terms = 0;
    Proof welcome{};
    ShardHeader header;
    size_t header_bytes = 0;  // How much of it has come,
    size_t read_bytes = 0;    // and of the shard.
    uint64_t sent_frames = 0;
    size_t sent_bytes = 0;  // Of the next frame.
    bool knows_the_end = false;
  };

  bool read_from(size_t place);
  bool begin_message();
  bool reduce_slice();
  bool write_to(Leader& leader);
  void end(const Error& cause);
  bool drain();
  void release_buffers();

  uint64_t delivered_frames() const;
  std::byte* input_of(size_t place) const;
  iovec frame_at(uint64_t index) const;

  Budget& budget_;
  uint32_t total_terms_;
  Mapping buffers_;
  std::vector<Leader> leaders_;
  std::vector<kernels::Operand> operands_;
  size_t seated_ = 0;
  bool has_started_ = false;

  kernels::Reduce reduce_ = nullptr;  // Null until all have begun the message.
  size_t reduced_bytes_ = 0;
  uint64_t made_frames_ = 0;
  std::string last_note_;  // Empty until the rail ends.
};

}  // namespace tutti::reducer
