#include "call/call.h"

namespace tutti {

std::pair<uint64_t, uint32_t> total_and_digest_of_counts(const Call& call) {
  uint64_t total = 0, hash = 0;
  for (const Block& block : call.kind == CallKind::all_gather_v ? call.out_blocks : call.in_blocks) {
    total += block.count;
    hash = (hash + block.count + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  return {total, static_cast<uint32_t>(hash >> 32)};
}

}  // namespace tutti
