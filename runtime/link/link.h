// A link joins two ranks of one group in one lane, and delivers their messages in order. Nothing here blocks: the
// engine calls again until a transfer is done. One thread at a time may send, and one may receive.
#pragma once

#include <poll.h>
#include <tutti/net.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstring>
#include <memory_resource>
#include <vector>

#include "call/signature.h"
#include "cpu/copy.h"
#include "cpu/prefetch.h"
#include "cpu/reduce.h"
#include "support/clock.h"
#include "support/error.h"
#include "support/types.h"

namespace tutti {

// A group's id with the lane in the lowest two bits.
using ChannelId = uint64_t;
enum class Lane : uint8_t { collective, host_transfers, gpu };
inline constexpr std::array all_lanes{Lane::collective, Lane::host_transfers, Lane::gpu};
constexpr ChannelId channel_of(uint64_t group_id, Lane lane) { return group_id << 2 | static_cast<uint64_t>(lane); }
constexpr uint64_t group_of(ChannelId channel) { return channel >> 2; }
constexpr Lane lane_of(ChannelId channel) { return static_cast<Lane>(channel % 4); }

class Link;

// How a receive combines what arrives with what it has.
struct Fold {
  kernels::Reduce reduce = nullptr;
  uint32_t own_terms = 0;
  uint32_t peer_terms = 0;
  uint32_t total_terms = 0;
  uint32_t element_shift = 0;  // log2 of the element's bytes.
};

// A call of memcpy takes longer than the few elements of the shortest calls.
[[gnu::always_inline]] inline void copy_short(std::byte* to, const std::byte* from, size_t bytes) {
  const auto copy_both_ends = [&](size_t width) {
    std::memcpy(to, from, width);
    std::memcpy(to + bytes - width, from + bytes - width, width);
  };
  if (bytes > 32 || bytes < 4) {
    if (bytes > 2048) return kernels::copy_few_pages(to, from, bytes);
    if (bytes != 0) std::memcpy(to, from, bytes);
  } else if (bytes <= 8) {
    copy_both_ends(4);
  } else if (bytes <= 16) {
    copy_both_ends(8);
  } else {
    copy_both_ends(16);
  }
}

// With a fold, `own` is its other operand, and either operand may be where the result goes.
[[gnu::always_inline]] inline void store_or_fold(std::byte* to, const std::byte* data, size_t bytes,
                                                 const std::byte* own, const Fold& fold) {
  if (fold.reduce == nullptr)
    return bytes < kernels::least_prefetched_bytes ? copy_short(to, data, bytes) : kernels::copy_ahead(to, data, bytes);
  const std::array<kernels::Operand, 2> operands{{{own, fold.own_terms}, {data, fold.peer_terms}}};
  fold.reduce(to, operands, bytes >> fold.element_shift, fold.total_terms);
}

// One message, on its way out or in.
struct Transfer {
  Link* link = nullptr;
  uint64_t position = 0;  // Among the link's messages in this direction.
  Signature signature;
  const std::byte* from = nullptr;  // A send's data, or a fold's own operand.
  std::byte* to = nullptr;
  size_t bytes = 0;
  Fold fold;
  // The plugin's registration, where `from` and `to` are in GPU memory. The host then never follows them.
  tutti_net_memory_t* device_memory = nullptr;
  int peer = 0;  // In the group.
  bool is_send = false;
  bool done = false;
  bool is_lone_send = false;   // The sender has a core to itself, and no other send in this round.
  bool is_in_network = false;  // Its data does not come from `peer`, which only takes part in the same reduction.

  // For the link. Even an empty message has one slice.
  bool begun = false;
  size_t moved = 0;
  uint32_t requests_end = 0;  // The count of the link's slices, after its last.

  bool all_moved() const { return begun && moved == bytes; }

  // A slice of `slice_bytes` comes next.
  void check(const Signature& theirs, size_t slice_bytes) const {
    if (theirs != signature) throw SignatureMismatch(signature, theirs, peer);
    if (slice_bytes > bytes - moved) {
      fail(TUTTI_ERROR_NETWORK, "rank {} sent {} bytes where {} were left.", peer, slice_bytes, bytes - moved);
    }
  }

  // Stores or folds the next slice. With a fold, `data` may be where the result goes.
  void take(const void* data, size_t slice_bytes) {
    store_or_fold(to + moved, static_cast<const std::byte*>(data), slice_bytes,
                  fold.reduce == nullptr ? nullptr : from + moved, fold);
    pass(slice_bytes);
  }

  void pass(size_t slice_bytes) {
    begun = true;
    moved += slice_bytes;
  }
};

enum class Progress : uint8_t { none, some, done };

// What a waiting thread can sleep on.
struct WakeSources {
  bool doorbell = false;
  bool polling = false;   // Some link gives no notice, so sleeps must be short.
  bool ready = false;     // A link has something.
  bool has_work = false;  // There is no need to sleep.
  Duration time_limit = Duration::max();
  std::pmr::vector<pollfd> descriptors;
};

// Keeps the messages of one direction in the order in which their calls were made.
struct MessageOrder {
  std::atomic<uint64_t> issued{0};
  std::atomic<uint64_t> finished{0};
};

// How long a failed call waits for its slices in flight. After that only closing the connection frees its buffers.
inline constexpr Duration abandon_patience = 500ms;

class Link {
 public:
  virtual ~Link() = default;

  // A peer that has gone just makes no more progress; the control plane has the reason. A transfer may begin once the
  // one before has all moved, though that is not done yet.
  virtual Progress send(Transfer& transfer) = 0;
  virtual Progress receive(Transfer& transfer) = 0;
  // The signature of the next message, if that has begun to arrive. Any receive before it must have all moved.
  virtual bool peek(Signature& /*signature*/) { return false; }
  // Gives up the transfer that is next. Afterwards nothing writes to its buffers, and no peer takes what it reads
  // from them for valid.
  virtual void abandon(Transfer& transfer) noexcept = 0;
  // The same for a thread that must not wait: it is repeated until true. After abandon_patience it is overdue, and
  // ends.
  virtual bool try_abandon(Transfer& transfer, bool /*is_overdue*/) noexcept { return abandon(transfer), true; }
  virtual void prepare_to_sleep(WakeSources& sources) = 0;

  MessageOrder sends;
  MessageOrder receives;
};

// Acquire: takes the link over from the transfer before, which may be another thread's; pairs with advance().
inline bool is_next(const Transfer& transfer) {
  const MessageOrder& order = transfer.is_send ? transfer.link->sends : transfer.link->receives;
  return order.finished.load(std::memory_order_acquire) == transfer.position;
}

// Moves a transfer as far as it goes without waiting.
inline Progress advance(Transfer& transfer) {
  if (!is_next(transfer)) return Progress::none;
  Link& link = *transfer.link;
  const Progress progress = transfer.is_send ? link.send(transfer) : link.receive(transfer);
  if (progress == Progress::done) {
    transfer.done = true;
    // Release: pairs with the acquire in is_next().
    (transfer.is_send ? link.sends : link.receives).finished.store(transfer.position + 1, std::memory_order_release);
  }
  return progress;
}

}  // namespace tutti
