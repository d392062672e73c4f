// What the runtime puts in the header of each message through a network plugin.
#pragma once

#include <tutti/net.h>

#include "link/link.h"
#include "link/net/queue_watch.h"

namespace tutti::net {

struct SliceHeader {
  enum class Kind : uint16_t {
    data,
    credit,
    withdrawal,       // Stands for a slice whose call has failed, and whose data cannot be sent again.
    acknowledgement,  // `channel` holds how many messages have arrived. It is not counted itself.
  };

  ChannelId channel;
  Signature signature;
  uint16_t credit_kib : 13;  // What the receiver of this header may send again on the channel.
  Kind kind : 2;
  uint16_t wants_acknowledgement : 1;
  uint16_t header_check;  // Of the fields above, the message's number and its length.
  uint32_t payload_check;

  // The time of sending travels in the upper bits of the count, below a flag that no count of elements reaches.
  void put_send_time(uint32_t time) {
    if (signature.count >> send_time_shift == 0) signature.count |= send_time_flag | uint64_t{time} << send_time_shift;
  }
  std::optional<uint32_t> take_send_time() {
    if ((signature.count & send_time_flag) == 0) return {};
    const auto time = static_cast<uint32_t>((signature.count ^ send_time_flag) >> send_time_shift);
    signature.count %= uint64_t{1} << send_time_shift;
    return time;
  }

 private:
  static constexpr uint64_t send_time_flag = uint64_t{1} << 63;
  static constexpr int send_time_shift = 63 - QueueWatch::send_time_bits;
};
static_assert(sizeof(SliceHeader) == TUTTI_NET_HEADER_BYTES);

inline constexpr size_t credit_bytes = 4 << 20;
inline constexpr size_t most_slice_bytes = 1 << 20;

inline bool is_plausible(const SliceHeader& header, size_t payload_bytes) {
  return payload_bytes <= (header.kind == SliceHeader::Kind::data ? most_slice_bytes : 0) &&
         header.credit_kib <= credit_bytes >> 10;
}

}  // namespace tutti::net
