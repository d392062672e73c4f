#include "snapshot.h"

#include <algorithm>
#include <cstdint>

namespace tutti::nccl {
namespace {

// A copy keeps its source's alignment, up to what the widest access needs.
constexpr size_t kept_alignment = 64;
// Tutti refuses a longer transfer, whose size could overflow here.
constexpr size_t most_elements = size_t{1} << 48;

uintptr_t begin_of(const tutti_transfer_t* transfer) { return reinterpret_cast<uintptr_t>(transfer->buffer); }
uintptr_t end_of(const tutti_transfer_t* transfer) {
  return begin_of(transfer) + transfer->count * tutti_type_size(transfer->type);
}
bool begins_before(const tutti_transfer_t* a, const tutti_transfer_t* b) { return begin_of(a) < begin_of(b); }

// A rank's sends to itself pair with its receives in order, and a pair in one place moves nothing.
std::vector<tutti_transfer_t*> list_moving_sends(std::span<tutti_transfer_t> batch, int own_rank) {
  std::vector<tutti_transfer_t*> sends;
  auto partner = batch.begin();
  for (tutti_transfer_t& send : batch) {
    if (send.direction != TUTTI_SEND) continue;
    if (send.peer == own_rank) {
      partner = std::find_if(partner, batch.end(), [&](const tutti_transfer_t& other) {
        return other.peer == own_rank && other.direction == TUTTI_RECV;
      });
      if (partner == batch.end() || (partner++)->buffer == send.buffer) continue;
    }
    if (send.count != 0 && send.count <= most_elements) sends.push_back(&send);
  }
  return sends;
}

}  // namespace

Snapshot::Snapshot(std::span<tutti_transfer_t> batch, int own_rank) {
  if (batch.size() < 2) return;
  std::vector<const tutti_transfer_t*> receives;
  for (const tutti_transfer_t& transfer : batch) {
    if (transfer.direction == TUTTI_RECV && transfer.count != 0) receives.push_back(&transfer);
  }
  std::sort(receives.begin(), receives.end(), begins_before);
  sends_ = list_moving_sends(batch, own_rank);
  // Tutti refuses receives that overlap each other, so the last to begin before a send ends is the only candidate.
  std::erase_if(sends_, [&](const tutti_transfer_t* send) {
    const auto after = std::partition_point(receives.begin(), receives.end(),
                                            [&](const auto* receive) { return begin_of(receive) < end_of(send); });
    return after == receives.begin() || end_of(*std::prev(after)) <= begin_of(send);
  });

  std::sort(sends_.begin(), sends_.end(), begins_before);
  uintptr_t copied_end = 0;
  for (const tutti_transfer_t* send : sends_) {
    if (copies_.empty() || begin_of(send) >= copied_end) {
      copied_end = begin_of(send);
      copies_.push_back({static_cast<std::byte*>(send->buffer), bytes() + (copied_end - bytes()) % kept_alignment, 0});
    }
    const uintptr_t end = std::max(copied_end, end_of(send));
    copies_.back().bytes += end - copied_end;
    copied_end = end;
  }
}

void Snapshot::redirect_to(std::byte* memory) {
  auto copy = copies_.begin();
  for (tutti_transfer_t* send : sends_) {
    auto* from = static_cast<std::byte*>(send->buffer);
    while (from >= copy->from + copy->bytes) ++copy;
    send->buffer = memory + copy->offset + (from - copy->from);
  }
}

}  // namespace tutti::nccl
