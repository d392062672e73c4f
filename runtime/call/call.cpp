#include "call/call.h"

namespace tutti {

void sign_counts(const Call& call, Signature& signature) {
  uint64_t hash = 0;
  signature.count = 0;
  for (const Block& block : call.kind == CallKind::all_gather_v ? call.out_blocks : call.in_blocks) {
    signature.count += block.count;
    hash = (hash + block.count + 1) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  signature.detail = static_cast<uint32_t>(hash >> 32);
}

}  // namespace tutti
