// A two-way connection with headers, made of four of NCCL's one-way comms. In each direction, one carries slots into
// receives that are always posted: a header, and the payload if it is small. The other carries larger payloads and
// those from device memory, whose receive is posted once the runtime has seen the header and said where they go.
//
// The calls are those of net.h: false stands for AGAIN, and a thrown Failure for CLOSED or ERROR.
//
// The slots take 260 KiB of registered memory. NCCL cannot cancel, so comms are closed with receives still posted, and
// the plugin must let go of their buffers then. A comm's failure is reported once the connection has been quiet for 200
// ms, so that the peer's last messages arrive.
#pragma once

#include <chrono>
#include <memory>

#include "lane.h"

namespace tutti::nccl {

class Connection {
 public:
  // What the two sides swap.
  struct Invitation {
    uint64_t format;
    Handle slots, payloads;
  };

  Connection(std::shared_ptr<Vendor> vendor, const Device& device, std::string peer_name, Invitation& invitation);
  ~Connection();
  Connection(const Connection&) = delete;

  // Throws unless the bytes are an invitation of this version.
  Invitation read_invitation(const void* data, size_t bytes) const;
  bool join(const Invitation& peer);
  bool send(const void* header, const void* data, size_t bytes, const tutti_net_memory* memory,
            tutti_net_request_t*& request);
  bool probe(tutti_net_message_t& message);
  bool receive(void* data, const tutti_net_memory* memory, tutti_net_request_t*& request);
  void release();
  bool flush(void* data, size_t bytes, const tutti_net_memory* memory, tutti_net_request_t*& request);
  bool test(const tutti_net_request_t* request);
  void forget(const tutti_net_memory* memory) noexcept;
  bool has_posted_payloads() const { return lanes_[payloads_out].has_posted() || lanes_[payloads_in].has_posted(); }
  // Takes every buffer from the adapters. Only destruction may follow.
  void deregister_all() noexcept;

 private:
  static constexpr size_t most_eager_bytes = 8 << 10;

  struct alignas(64) Slot {
    char header[TUTTI_NET_HEADER_BYTES];
    uint64_t payload_bytes;
    uint64_t is_eager;
    char payload[most_eager_bytes];
  };
  // Whole pages, because that is what adapters pin.
  struct alignas(4096) Slots {
    Slot out[Lane::depth], in[Lane::depth];
  };
  // The four lanes, and the flushes of the last.
  enum Queue { slots_out, slots_in, payloads_out, payloads_in, flushes };

  bool greet();
  const Slot& oldest_slot() const;
  void post_slot();
  void advance();
  void report_failure_when_due();
  uint64_t finished_in(size_t queue) const;
  tutti_net_request_t* request_unless_finished(Queue queue, uint64_t number);

  std::shared_ptr<Vendor> vendor_;
  std::string peer_name_;
  std::unique_ptr<Slots> slots_;
  tutti_net_memory slot_memory_;
  std::array<Lane, 4> lanes_;
  uint64_t consumed_slots_ = 0;
  uint64_t reported_requests_ = 0;

  // After a failure: how many transfers had finished when that number last changed, and when that was.
  std::optional<uint64_t> finished_at_last_change_;
  std::chrono::steady_clock::time_point last_change_;
};

}  // namespace tutti::nccl
