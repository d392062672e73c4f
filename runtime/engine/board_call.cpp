#include "engine/board_call.h"

#include "cpu/copy.h"
#include "engine/boards.h"

namespace tutti {
namespace {

// From here on, reading a peer's tutti_mem_alloc memory in place wins back the exchange that finds it out.
constexpr size_t least_mapped_bytes = 16 << 10;
// A sum is copied on while it is in the first-level cache.
constexpr size_t sum_strip_bytes = 4 << 10;

size_t whole_lines(size_t bytes) { return (bytes + cache_line_bytes - 1) & ~(cache_line_bytes - 1); }

// Cuts a call's buffers into a part for each rank, and the parts into windows that fit a board's areas.
class Windows {
 public:
  Windows(const Call& call, int ranks, size_t areas, const plan::Machine& machine) : call_(call) {
    const size_t bytes = call.count * type_bytes(call.type), parts = static_cast<size_t>(ranks);
    part_bytes_ = call.kind == CallKind::all_reduce ? whole_lines((bytes + parts - 1) / parts) : bytes;
    total_bytes_ = call.is_elementwise() ? bytes : bytes * parts;
    // A step's areas and buffers stay in the private cache. Ranks that share cores gain more from fewer steps.
    const size_t room =
        machine.ranks_per_core > 1 ? shm::board_bytes : std::min(machine.cache_bytes / 8, shm::board_bytes);
    const size_t longest = std::max(room / areas / 4096 * 4096, size_t{8192}) - kernels::read_ahead_bytes;
    count_ = (part_bytes_ + longest - 1) / longest;
    window_bytes_ = whole_lines((part_bytes_ + count_ - 1) / count_);
  }

  size_t count() const { return count_; }
  size_t part_bytes() const { return part_bytes_; }
  // Between the starts of two areas. The gap keeps one's prefetching out of the next.
  size_t area_stride() const { return window_bytes_ + kernels::read_ahead_bytes; }

  size_t length(int rank, size_t window) const {
    const size_t begin = std::min(window * window_bytes_, part_bytes_);
    return std::min({window_bytes_, part_bytes_ - begin, total_bytes_ - offset(rank, window)});
  }
  const std::byte* input(int rank, size_t window) const {
    return call_.in + offset(call_.kind == CallKind::all_gather ? 0 : rank, window);
  }
  std::byte* output(int rank, size_t window) const {
    return call_.out + offset(call_.kind == CallKind::reduce_scatter ? 0 : rank, window);
  }
  void copy_own(int rank, size_t window) const {
    if (!call_.in_place) kernels::copy_ahead(output(rank, window), input(rank, window), length(rank, window));
  }

 private:
  size_t offset(int rank, size_t window) const {
    const size_t part = call_.kind == CallKind::broadcast ? 0 : static_cast<size_t>(rank);
    return std::min(part * part_bytes_ + window * window_bytes_, total_bytes_);
  }

  const Call& call_;
  size_t part_bytes_;
  size_t total_bytes_;
  size_t window_bytes_;
  size_t count_;
};

void take_board_unless_mapped(Boards& boards, int users, const Call& call, const Windows& windows) {
  const std::optional<Region> region = windows.part_bytes() < least_mapped_bytes
                                           ? std::nullopt
                                           : MemoryRegistry::instance().find(call.in, windows.part_bytes());
  if (region && region->file >= 0) return boards.decline();
  boards.take_own(users);
}

// For data that every rank needs: its owner writes it once, to the two halves of its board in turn, and all read it.
bool publish(Boards& boards, const Call& call, const plan::Machine& machine) {
  const Windows windows(call, boards.size, 2, machine);
  const auto publishes = [&](int rank) { return call.kind != CallKind::broadcast || rank == call.root; };
  const auto half = [&](int owner, size_t window) { return boards.of(owner) + window % 2 * windows.area_stride(); };
  const int own = boards.rank;
  if (publishes(own)) take_board_unless_mapped(boards, boards.size, call, windows);
  for (size_t window = 0; window < windows.count(); ++window) {
    if (boards.has_own())
      kernels::copy_ahead(half(own, window), windows.input(own, window), windows.length(own, window));
    const auto copy_own = [&] {
      if (boards.has_own()) windows.copy_own(own, window);
    };
    if (window > 0) {
      boards.exchange(copy_own);
    } else if (!boards.open(copy_own)) {
      return false;
    }
    for (int hop = 1; hop < boards.size; ++hop) {
      if (const int peer = boards.peer_at(hop); publishes(peer))
        kernels::copy_ahead(windows.output(peer, window), half(peer, window), windows.length(peer, window));
    }
  }
  for (int rank = 0; rank < boards.size; ++rank) {
    if (publishes(rank)) boards.leave(rank);
  }
  return true;
}

// For data that one rank needs. A board has an area for every peer, which passes back and forth between the two:
// whoever holds it takes the data out and puts its own in, while the lines are in its cache. So every line that changes
// cores carries data, where a queue also sends each one back empty.
class Relay {
 public:
  Relay(Boards& boards, const Call& call, const plan::Machine& machine)
      : boards_(boards),
        call_(call),
        windows_(call, boards.size, static_cast<size_t>(boards.size - 1), machine),
        reduce_(call.reduces() ? kernels::find_reduce(call.type, call.combining_op()) : nullptr),
        is_all_reduce_(call.kind == CallKind::all_reduce) {}

  bool run() {
    // In an all-reduce each window goes out and comes back.
    const size_t steps = windows_.count() * (is_all_reduce_ ? 2 : 1);
    const bool ends_away = steps % 2 == 1;
    take_board_unless_mapped(boards_, ends_away ? boards_.size : 1, call_, windows_);
    for (int hop = 1; hop < boards_.size && boards_.has_own(); ++hop) {
      const int peer = boards_.peer_at(hop);
      kernels::copy_ahead(area(hop, false), windows_.input(peer, 0), windows_.length(peer, 0));
    }
    if (!boards_.open([&] { copy_own(0); })) return false;
    for (size_t step = 0; step < steps; ++step) {
      const bool is_away = step % 2 == 0;
      const size_t window = is_all_reduce_ ? step / 2 : step;
      if (step > 0) boards_.exchange([&] { copy_own(window); });
      if (is_all_reduce_ ? is_away : reduce_ != nullptr) {
        reduce(window, is_away);
      } else {
        swap(window, is_away);
      }
    }
    for (int hop = 0; hop < (ends_away ? boards_.size : 1); ++hop) boards_.leave(boards_.peer_at(hop));
    return true;
  }

 private:
  // Of the two that this rank shares with the peer `hop` ahead, the one on the peer's board or on its own.
  std::byte* area(int hop, bool is_away) const {
    const auto place = static_cast<size_t>((is_away ? boards_.size - hop : hop) - 1);
    return boards_.of(is_away ? boards_.peer_at(hop) : boards_.rank) + place * windows_.area_stride();
  }

  void copy_own(size_t window) const {
    if (reduce_ == nullptr) windows_.copy_own(boards_.rank, window);
  }

  void swap(size_t window, bool is_away) const {
    for (int hop = 1; hop < boards_.size; ++hop) {
      const int peer = boards_.peer_at(hop);
      std::byte *held = area(hop, is_away), *to = windows_.output(peer, window);
      // No window is longer than the one before.
      const size_t refilled = windows_.length(peer, window + 1), rest = windows_.length(peer, window) - refilled;
      if (refilled != 0) kernels::relay(to, held, windows_.input(peer, window + 1), refilled);
      if (rest != 0) kernels::relay(to + refilled, held + refilled, nullptr, rest);
    }
  }

  // The areas then get the sum in an all-reduce, and else the next window.
  void reduce(size_t window, bool is_away) const {
    const int rank = boards_.rank, size = boards_.size;
    const size_t bytes = windows_.length(rank, window);
    const size_t refilled = is_all_reduce_ ? 0 : windows_.length(rank, window + 1);
    const int shift = std::countr_zero(type_bytes(call_.type));
    std::byte* result = windows_.output(rank, window);
    std::array<std::byte*, plan::most_board_ranks> areas;
    for (int hop = 1; hop < size; ++hop) areas[hop] = area(hop, is_away);
    std::array<kernels::Operand, plan::most_board_ranks> operands;
    for (size_t at = 0; at < bytes; at += sum_strip_bytes) {
      const size_t length = std::min(sum_strip_bytes, bytes - at);
      operands[rank] = {windows_.input(rank, window) + at, 1};
      for (int hop = 1; hop < size; ++hop) operands[boards_.peer_at(hop)] = {areas[hop] + at, 1};
      const bool stays_in_area = is_all_reduce_ || at + length <= refilled;
      std::byte* sum = (stays_in_area ? areas[1] : result) + at;
      reduce_(sum, {operands.data(), static_cast<size_t>(size)}, length >> shift, static_cast<uint32_t>(size));
      if (stays_in_area) {
        const std::byte* refill = is_all_reduce_ ? nullptr : windows_.input(boards_.peer_at(1), window + 1) + at;
        kernels::relay(result + at, sum, refill, length);
      }
      const size_t put = is_all_reduce_ ? length : std::min(length, refilled - std::min(at, refilled));
      for (int hop = stays_in_area ? 2 : 1; hop < size && put != 0; ++hop) {
        const std::byte* from = is_all_reduce_ ? sum : windows_.input(boards_.peer_at(hop), window + 1) + at;
        std::memcpy(areas[hop] + at, from, put);
      }
    }
  }

  Boards& boards_;
  const Call& call_;
  Windows windows_;
  kernels::Reduce reduce_;
  bool is_all_reduce_;
};

}  // namespace

bool run_on_boards(Communicator& communicator, Communicator::Turn& turn, const Call& call, const Signature& signature,
                   Runner runner) {
  Boards boards(communicator, turn, signature, runner);
  const plan::Machine& machine = communicator.services().machine;
  const bool has_many_readers = call.kind == CallKind::all_gather && boards.size > 2;
  return call.kind == CallKind::broadcast || has_many_readers ? publish(boards, call, machine)
                                                              : Relay(boards, call, machine).run();
}

}  // namespace tutti
