#include "engine/call.h"

namespace tutti {

Signature signature_of(const Call& call, uint64_t sequence) {
  Signature signature{sequence,
                      call.count,
                      static_cast<uint32_t>(call.root),
                      call.kind,
                      static_cast<uint8_t>(call.type),
                      static_cast<uint8_t>(call.op)};
  if (!call.is_uneven() || call.has_private_counts()) return signature;
  uint64_t hash = 0;
  signature.count = 0;
  for (const Block& block : call.kind == CallKind::all_gather_v ? call.out_blocks : call.in_blocks) {
    signature.count += block.count;
    hash = (hash + block.count + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  signature.detail = static_cast<uint32_t>(hash >> 32);
  return signature;
}

}  // namespace tutti
