// A lane is one reliable queue pair. It counts the room in its send queue, and asks for few completions.
#pragma once

#include <optional>

#include "handle.h"
#include "port.h"
#include "wire.h"

namespace tutti::ib {

ibv_ah_attr route_to(const PortAddress& peer, const Port& port, const Settings& settings);

// The identifier of a work request, which its completion brings back.
struct WorkId {
  static constexpr uint16_t no_ticket = 0xFFFF;
  static constexpr uint16_t sounding_ticket = 0xFFFE;  // The rail keeps it to itself.

  uint16_t lane;  // Within the rail.
  uint16_t is_receive;
  uint16_t sends_covered;  // A completion also stands for the unsignalled sends before it.
  uint16_t ticket;
};

struct Work {
  ibv_sge local{};
  uint64_t remote_address = 0;
  uint32_t remote_key = 0;
  std::optional<Notice> notice;
  uint16_t ticket = WorkId::no_ticket;  // If there is one, it comes back once the work is done.
  bool may_inline = false;              // Only for host memory.
  bool is_read = false;
};

class Lane {
 public:
  Lane(const Port& port, ibv_cq* completions, uint16_t index, int receive_depth);

  uint32_t number() const { return pair_->qp_num; }
  // May be repeated after TimedOut.
  void connect(const PortAddress& peer, uint32_t peer_number, uint32_t own_nonce, uint32_t peer_nonce,
               const Settings& settings);
  void post_receives(int count);

  bool has_room() const { return sends_in_queue_ < send_depth; }
  // Needs room.
  void post(const Work& work);
  void retire(int sends) { sends_in_queue_ -= sends; }

 private:
  const Port* port_;
  Owned<ibv_qp> pair_;
  uint16_t index_;
  bool is_connected_ = false;
  uint32_t inline_bytes_ = 0;
  int sends_in_queue_ = 0;
  uint16_t unsignalled_ = 0;
};

}  // namespace tutti::ib
