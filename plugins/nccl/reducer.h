// One member's CollNet comm. Calls are numbered from 0, cut into pieces that the plugin takes, and posted and finished
// in that order. The caller keeps calls from overlapping.
//
// The calls are those of net.h: false stands for AGAIN, and a thrown Failure for ERROR.
#pragma once

#include <chrono>

#include "background_calls.h"
#include "collnet.h"

namespace tutti::nccl {

class Reducer {
 public:
  // What the members gather.
  struct Invitation {
    uint64_t format;
    uint64_t max_call_bytes;
    Handle handle;
  };

  Reducer(const std::shared_ptr<CollNet>& collnet, const CollNet::Port& port, BackgroundCalls& background_calls,
          Invitation& invitation);
  Reducer(const Reducer&) = delete;

  bool join(const void* const* invitations, int rank, int size);
  bool supports(int32_t type, int32_t op) const;
  bool all_reduce(const void* in, const tutti_net_memory* in_memory, void* out, const tutti_net_memory* out_memory,
                  size_t count, int32_t type, int32_t op, tutti_net_request_t*& request);
  bool test(const tutti_net_request_t* request);
  // Must have given true, or thrown, before destruction.
  bool leave();
  void forget(const tutti_net_memory* memory) noexcept { registrations_.forget(comm_, memory); }

 private:
  // Of calls, and of pieces.
  static constexpr size_t depth = 16;
  static_assert(depth <= abi::most_requests);

  struct Membership;
  struct Call {
    tutti_net_memory in, out;                        // The ranges, which are registered where the runtime's is not.
    const tutti_net_memory *in_memory, *out_memory;  // The runtime's, or one of the above.
    Operation operation;
    size_t posted_bytes = 0;
  };
  struct Piece {
    void* request;
    size_t offset, bytes;
    bool is_flushing = false;
  };

  void start_connecting(const void* const* invitations, int rank, int size);
  void post_pieces();
  bool has_landed(Piece& piece, const Call& call);
  void finish_pieces();

  const CollNet& collnet_;
  BackgroundCalls& background_calls_;
  std::shared_ptr<Membership> membership_;
  BackgroundCalls::Done connected_, closed_;
  std::chrono::steady_clock::time_point left_at_;
  void* comm_ = nullptr;
  size_t max_call_bytes_;
  Registrations registrations_;

  std::array<Call, depth> calls_{};
  uint64_t queued_calls_ = 0, posted_calls_ = 0, finished_calls_ = 0;
  std::array<Piece, depth> pieces_{};
  uint64_t posted_pieces_ = 0, finished_pieces_ = 0;
};

}  // namespace tutti::nccl
