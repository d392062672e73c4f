#include "snapshot.h"

#include <algorithm>
#include <cstdint>
#include <functional>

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
bool reaches_into(const tutti_transfer_t* a, const tutti_transfer_t* b) { return end_of(a) > begin_of(b); }
bool has_data(const tutti_transfer_t& transfer) { return transfer.count != 0 && transfer.count <= most_elements; }

Snapshot::Copy part_of(const tutti_transfer_t* receive, size_t offset, uintptr_t begin, uintptr_t end) {
  const size_t skipped = begin - begin_of(receive), bytes = end - begin, element = tutti_type_size(receive->type);
  return {static_cast<std::byte*>(receive->buffer) + skipped, offset + skipped, bytes,
          skipped % element == 0 && bytes % element == 0 ? receive->type : TUTTI_UINT8};
}

}  // namespace

Snapshot::Snapshot(std::span<tutti_transfer_t> batch, int own_rank) {
  if (batch.size() < 2) return;
  Transfers receives;
  for (tutti_transfer_t& transfer : batch) {
    if (transfer.direction == TUTTI_RECV && has_data(transfer)) receives.push_back(&transfer);
  }
  std::sort(receives.begin(), receives.end(), begins_before);
  if (std::adjacent_find(receives.begin(), receives.end(), reaches_into) != receives.end())
    receives = set_aside_overwritten(std::move(receives));

  Transfers sends = list_moving_sends(batch, own_rank);
  // Those receives do not overlap each other, so the last to begin before a send ends is the only candidate.
  std::erase_if(sends, [&](const tutti_transfer_t* send) {
    const auto after = std::partition_point(receives.begin(), receives.end(),
                                            [&](const auto* receive) { return reaches_into(send, receive); });
    return after == receives.begin() || !reaches_into(*std::prev(after), send);
  });
  std::sort(sends.begin(), sends.end(), begins_before);
  copy_in(sends);
}

size_t Snapshot::next_offset_for(const tutti_transfer_t* transfer) const {
  return bytes_ + (begin_of(transfer) - bytes_) % kept_alignment;
}

// Gives the receives that land in place, by address. Of the others, only what no later one covers is copied out.
Snapshot::Transfers Snapshot::set_aside_overwritten(Transfers receives) {
  std::sort(receives.begin(), receives.end(), std::greater());  // The last call first.
  Transfers in_place;
  std::map<uintptr_t, uintptr_t> covered;  // From each stretch's end to its beginning.
  for (tutti_transfer_t* receive : receives) {
    const uintptr_t end = end_of(receive);
    uintptr_t at = begin_of(receive);
    if (const auto next = covered.upper_bound(at); next == covered.end() || next->second >= end) {
      covered.emplace(end, at);
      in_place.push_back(receive);
      continue;
    }
    const size_t offset = offsets_[receive] = next_offset_for(receive);
    bytes_ = offset + (end - at);
    while (at < end) {
      const auto next = covered.upper_bound(at);
      const uintptr_t gap_end = next == covered.end() ? end : std::min(next->second, end);
      if (at < gap_end) {
        copies_out_.push_back(part_of(receive, offset, at, gap_end));
        covered.emplace(gap_end, at);
      }
      at = next == covered.end() ? end : next->first;
    }
  }
  std::sort(in_place.begin(), in_place.end(), begins_before);
  return in_place;
}

// A rank's sends to itself pair with its receives in order, and a pair in one place moves nothing.
Snapshot::Transfers Snapshot::list_moving_sends(std::span<tutti_transfer_t> batch, int own_rank) const {
  Transfers sends;
  auto partner = batch.begin();
  for (tutti_transfer_t& send : batch) {
    if (send.direction != TUTTI_SEND) continue;
    if (send.peer == own_rank) {
      partner = std::find_if(partner, batch.end(), [&](const tutti_transfer_t& other) {
        return other.peer == own_rank && other.direction == TUTTI_RECV;
      });
      if (partner == batch.end()) continue;
      tutti_transfer_t& receive = *partner++;
      if (receive.buffer == send.buffer && !offsets_.contains(&receive)) continue;
    }
    if (has_data(send)) sends.push_back(&send);
  }
  return sends;
}

// The sends come by address, and those that overlap share a copy.
void Snapshot::copy_in(const Transfers& sends) {
  uintptr_t copied_end = 0;
  for (tutti_transfer_t* send : sends) {
    auto* from = static_cast<std::byte*>(send->buffer);
    if (copies_in_.empty() || begin_of(send) >= copied_end) copies_in_.push_back({from, next_offset_for(send), 0});
    Copy& copy = copies_in_.back();
    copied_end = std::max(copied_end, end_of(send));
    copy.bytes = copied_end - reinterpret_cast<uintptr_t>(copy.place);
    bytes_ = copy.offset + copy.bytes;
    offsets_[send] = copy.offset + static_cast<size_t>(from - copy.place);
  }
}

void Snapshot::redirect_to(std::byte* memory) {
  for (const auto& [transfer, offset] : offsets_) transfer->buffer = memory + offset;
}

}  // namespace tutti::nccl
