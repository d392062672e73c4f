#include "engine/host/board_call.h"

namespace tutti {
namespace {

// From here on, reading a peer's tutti_mem_alloc memory in place wins back the exchange that finds it out.
constexpr size_t least_mapped_bytes = 16 << 10;
// A sum is copied on while it is in the first-level cache.
constexpr size_t sum_strip_bytes = 4 << 10;

void take_board_or_decline(Boards& boards, int users, const Call& call, const BoardParts& parts,
                           const plan::Machine& machine) {
  // Read in place, the results of an all-reduce must be taken back from the peers' caches by the next one. Between
  // cores that share no cache, that took 1.8 times as long as boards.
  const size_t least_bytes = call.kind == CallKind::all_reduce ? 2 * machine.cache_bytes : least_mapped_bytes;
  const std::optional<Region> region =
      parts.part_bytes() < least_bytes ? std::nullopt : MemoryRegistry::instance().find(call.in, parts.part_bytes());
  if ((region && region->file >= 0) || (call.kind == CallKind::broadcast && boards.has_its_share()))
    return boards.decline();
  boards.take_own(users);
}

}  // namespace

PublishedCall::PublishedCall(Turn& turn, const Call& call)
    : boards_(turn), call_(call), parts_(call, boards_.size, 2, turn.workspace.plans.planning.machine) {
  if (publishes(boards_.rank))
    take_board_or_decline(boards_, boards_.size, call, parts_, turn.workspace.plans.planning.machine);
}

bool PublishedCall::step() {
  if (exchanges_ > 0) {
    if (!boards_.end_exchange()) return false;
    const size_t piece = exchanges_ - 1;
    for (int hop = 1; hop < boards_.size; ++hop) {
      if (const int peer = boards_.peer_at(hop); publishes(peer))
        kernels::copy_ahead(parts_.output(peer, piece), half(peer, piece), parts_.length(peer, piece));
    }
  }
  if (exchanges_ == parts_.count()) {
    for (int rank = 0; rank < boards_.size; ++rank) {
      if (publishes(rank)) boards_.leave(rank);
    }
    return false;
  }
  const int own = boards_.rank;
  const size_t piece = exchanges_++;
  if (boards_.has_own()) boards_.write(half(own, piece), parts_.input(own, piece), parts_.length(own, piece));
  const bool needs_half_back = piece != 0 && exchanges_ < parts_.count();
  const auto tells = [&](int from, int to) { return publishes(from) || (publishes(to) && needs_half_back); };
  boards_.begin_exchange(tells, [&] {
    if (boards_.has_own()) parts_.copy_own(own, piece);
  });
  return !boards_.may_go_on(exchanges_) || step();
}

RelayedCall::RelayedCall(Turn& turn, const Call& call, const Decision& decision)
    : boards_(turn),
      call_(call),
      parts_(call, boards_.size, static_cast<size_t>(boards_.size - 1), turn.workspace.plans.planning.machine),
      reduce_(decision.reduce),
      is_all_reduce_(call.kind == CallKind::all_reduce),
      all_exchanges_(parts_.count() * (is_all_reduce_ ? 2 : 1)) {
  take_board_or_decline(boards_, all_exchanges_ % 2 == 1 ? boards_.size : 1, call_, parts_,
                        turn.workspace.plans.planning.machine);
  for (int hop = 1; hop < boards_.size && boards_.has_own(); ++hop) {
    const int peer = boards_.peer_at(hop);
    boards_.write(area(hop, false), parts_.input(peer, 0), parts_.length(peer, 0));
  }
}

bool RelayedCall::step() {
  const bool is_away = exchanges_ % 2 == 1;
  if (exchanges_ > 0) {
    if (!boards_.end_exchange()) return false;
    if (is_all_reduce_ ? is_away : reduce_ != nullptr) {
      reduce(piece_of(exchanges_ - 1), is_away);
    } else {
      swap(piece_of(exchanges_ - 1), is_away);
    }
  }
  if (exchanges_ == all_exchanges_) {
    for (int hop = 0; hop < (is_away ? boards_.size : 1); ++hop) boards_.leave(boards_.peer_at(hop));
    return false;
  }
  const auto tells = [](int, int) { return true; };
  boards_.begin_exchange(tells, [&] {
    if (exchanges_ == 0 && reduce_ == nullptr && boards_.has_own()) parts_.copy_own(boards_.rank, 0);
  });
  return !boards_.may_go_on(++exchanges_) || step();
}

// Of the two that this rank shares with the peer `hop` ahead, the one on the peer's board or on its own.
std::byte* RelayedCall::area(int hop, bool is_away) const {
  const auto place = static_cast<size_t>((is_away ? boards_.size - hop : hop) - 1);
  return boards_.of(is_away ? boards_.peer_at(hop) : boards_.rank) + place * parts_.area_stride();
}

// It also copies the rank's own piece, but for the first, which step() has copied while it waited.
void RelayedCall::swap(size_t piece, bool is_away) const {
  for (int hop = 1; hop < boards_.size; ++hop) {
    const int peer = boards_.peer_at(hop);
    std::byte *held = area(hop, is_away), *to = parts_.output(peer, piece);
    // No piece is longer than the one before.
    const size_t refilled = parts_.length(peer, piece + 1), rest = parts_.length(peer, piece) - refilled;
    const auto own_copy = [&](size_t at) {
      if (is_all_reduce_ || call_.in_place || piece == 0 || hop > 1) return kernels::Copy{};
      return kernels::Copy{parts_.output(boards_.rank, piece) + at, parts_.input(boards_.rank, piece) + at};
    };
    if (refilled != 0) kernels::relay(to, held, parts_.input(peer, piece + 1), refilled, own_copy(0));
    if (rest != 0) kernels::relay(to + refilled, held + refilled, nullptr, rest, own_copy(refilled));
  }
}

// The areas then get the sum in an all-reduce, and else the next piece.
void RelayedCall::reduce(size_t piece, bool is_away) const {
  const int rank = boards_.rank, size = boards_.size;
  const size_t bytes = parts_.length(rank, piece);
  const size_t refilled = is_all_reduce_ ? 0 : parts_.length(rank, piece + 1);
  const int shift = std::countr_zero(type_bytes(call_.type));
  std::byte* result = parts_.output(rank, piece);
  std::array<std::byte*, plan::most_board_ranks> areas;
  for (int hop = 1; hop < size; ++hop) areas[hop] = area(hop, is_away);
  std::array<kernels::Operand, plan::most_board_ranks> operands;
  for (size_t at = 0; at < bytes; at += sum_strip_bytes) {
    const size_t length = std::min(sum_strip_bytes, bytes - at);
    operands[rank] = {parts_.input(rank, piece) + at, 1};
    for (int hop = 1; hop < size; ++hop) operands[boards_.peer_at(hop)] = {areas[hop] + at, 1};
    const bool stays_in_area = is_all_reduce_ || at + length <= refilled;
    std::byte* sum = (stays_in_area ? areas[1] : result) + at;
    reduce_(sum, {operands.data(), static_cast<size_t>(size)}, length >> shift, static_cast<uint32_t>(size));
    if (stays_in_area) {
      const std::byte* refill = is_all_reduce_ ? nullptr : parts_.input(boards_.peer_at(1), piece + 1) + at;
      kernels::relay(result + at, sum, refill, length);
    }
    const size_t put = is_all_reduce_ ? length : std::min(length, refilled - std::min(at, refilled));
    for (int hop = stays_in_area ? 2 : 1; hop < size && put != 0; ++hop) {
      const std::byte* from = is_all_reduce_ ? sum : parts_.input(boards_.peer_at(hop), piece + 1) + at;
      std::memcpy(areas[hop] + at, from, put);
    }
  }
}

}  // namespace tutti
