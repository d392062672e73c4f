// What the runtime puts in the header of each message through a network plugin.
#pragma once

#include <tutti/net.h>

#include "link/link.h"

namespace tutti::net {

struct SliceHeader {
  ChannelId channel;
  Signature signature;
  uint32_t credit;    // Bytes that the receiver of this header may send again on the channel.
  uint32_t has_data;  // 0: the header only carries credit.
};
static_assert(sizeof(SliceHeader) == TUTTI_NET_HEADER_BYTES);

inline constexpr size_t credit_bytes = 4 << 20;
inline constexpr size_t most_slice_bytes = 1 << 20;

inline bool is_plausible(const SliceHeader& header, size_t payload_bytes) {
  return payload_bytes <= (header.has_data != 0 ? most_slice_bytes : 0) && header.credit <= credit_bytes;
}

}  // namespace tutti::net
