#include "engine/board_call.h"

#include "engine/courier.h"
#include "plan/boards.h"
#include "support/prefetch.h"

namespace tutti {
namespace {

size_t knob(const char* name, size_t value) { const char* t = getenv(name); return t ? strtoul(t, nullptr, 0) : value; }
// Data is worked on in strips, while the lines of later ones are fetched.
const size_t strip_bytes = knob("K_STRIP", 1024);
const size_t read_ahead_bytes = knob("K_READ", 2048);
const size_t write_ahead_bytes = knob("K_WRITE", 1024);
const size_t k_area = knob("K_AREA", 8);
// From here on, reading a peer's tutti_mem_alloc memory in place wins back the exchange that finds it out.
const size_t least_mapped_bytes = knob("K_MAPPED", 16 << 10);
constexpr int32_t no_board = -1;

// What one rank does with one area in one step. Either part may be empty.
struct Handover {
  std::byte* area;
  std::byte* taken_to = nullptr;
  size_t taken_bytes = 0;
  const std::byte* put_from = nullptr;
  size_t put_bytes = 0;
};

size_t strip_at(size_t at, size_t bytes) { return at < bytes ? std::min(strip_bytes, bytes - at) : 0; }

// Lines beyond the area belong to another pair, and must stay where they are.
void claim_area(const std::byte* area, size_t at, size_t bytes) {
  if (at == 0) prefetch_to_write(area, std::min(write_ahead_bytes, bytes));
  prefetch_to_write(area + at + write_ahead_bytes, strip_at(at + write_ahead_bytes, bytes));
}

void copy_strip_in(std::byte* to, const std::byte* source, size_t at, size_t bytes) {
  const size_t length = strip_at(at, bytes);
  if (length == 0) return;
  prefetch_to_read(source + at + read_ahead_bytes, length);
  std::memcpy(to + at, source + at, length);
}

void hand_over(const Handover& step) {
  const size_t bytes = std::max(step.taken_bytes, step.put_bytes);
  for (size_t at = 0; at < bytes; at += strip_bytes) {
    claim_area(step.area, at, bytes);
    if (const size_t length = strip_at(at, step.taken_bytes); length != 0) {
      prefetch_to_write(step.taken_to + at + write_ahead_bytes, length);
      std::memcpy(step.taken_to + at, step.area + at, length);
    }
    copy_strip_in(step.area, step.put_from, at, step.put_bytes);
  }
}

class BoardCall {
 public:
  BoardCall(Communicator& communicator, Communicator::Turn& turn, const Call& call, const Signature& signature,
            Runner runner)
      : turn_(turn),
        call_(call),
        signature_(signature),
        courier_(communicator, turn, signature, runner),
        segment_(communicator.services().mesh.segment()),
        rank_(communicator.group().rank),
        size_(communicator.group().size()),
        is_all_reduce_(call.kind == CallKind::all_reduce),
        reduce_(call.reduces() ? kernels::find_reduce(call.type, call.op) : nullptr) {
    const size_t bytes = call.count * type_bytes(call.type), ranks = static_cast<size_t>(size_);
    part_bytes_ = is_all_reduce_ ? whole_lines((bytes + ranks - 1) / ranks) : bytes;
    total_bytes_ = is_all_reduce_ ? bytes : bytes * ranks;
    // A step's areas and buffers stay in the private cache. Ranks that share cores gain more from fewer steps.
    const plan::Machine& machine = communicator.services().machine;
    const size_t room = machine.ranks_per_core > 1 ? shm::board_bytes : machine.cache_bytes * (ranks - 1) / ranks / k_area * 2;
    area_bytes_ = std::min(whole_lines(part_bytes_), std::min(room, shm::board_bytes) / (ranks - 1) & ~(cache_line_bytes - 1));
    windows_ = (part_bytes_ + area_bytes_ - 1) / area_bytes_;
  }

  bool run() {
    // In an all-reduce each window goes out and comes back.
    const size_t steps = is_all_reduce_ ? 2 * windows_ : windows_;
    const bool ends_away = steps % 2 == 1;
    if (!open_boards(ends_away ? size_ : 1)) return false;
    for (size_t step = 1; step <= steps; ++step) {
      const bool is_away = step % 2 == 1;
      const size_t window = is_all_reduce_ ? (step - 1) / 2 : step - 1;
      if (reduce_ != nullptr && (is_away || !is_all_reduce_)) {
        reduce_window(window, is_away);
      } else {
        swap_window(window, is_away);
      }
      if (step < steps) exchange([&] { copy_own_window(window + 1); });
    }
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_ || ends_away) segment_of(peer).leave_board(board_of_[peer]);
    }
    return true;
  }

 private:
  static size_t whole_lines(size_t bytes) { return (bytes + cache_line_bytes - 1) & ~(cache_line_bytes - 1); }
  int peer_at(int hop) const { return (rank_ + hop) % size_; }
  shm::Segment& segment_of(int rank) const { return rank == rank_ ? segment_ : courier_.link(rank).peer_segment(); }

  // The area that this rank holds of the two that it shares with the peer.
  std::byte* area_with(int peer, bool is_away) const {
    const int owner = is_away ? peer : rank_, visitor = is_away ? rank_ : peer;
    const auto place = static_cast<size_t>((visitor - owner - 1 + size_) % size_);
    return segment_of(owner).boards[static_cast<size_t>(board_of_[owner])].data() + place * area_bytes_;
  }

  // A rank's part is its block, or its chunk of an all-reduce.
  size_t offset_of(int rank, size_t window) const {
    return std::min(static_cast<size_t>(rank) * part_bytes_ + window * area_bytes_, total_bytes_);
  }
  size_t length_of(int rank, size_t window) const {
    if (window >= windows_) return 0;
    return std::min({area_bytes_, part_bytes_ - window * area_bytes_, total_bytes_ - offset_of(rank, window)});
  }
  const std::byte* input_for(int rank, size_t window) const {
    return call_.in + offset_of(call_.kind == CallKind::all_gather ? 0 : rank, window);
  }
  std::byte* output_from(int rank, size_t window) const {
    return call_.out + offset_of(call_.kind == CallKind::reduce_scatter ? 0 : rank, window);
  }

  template <typename Meanwhile>
  void exchange(Meanwhile meanwhile) {
    for (int hop = 1; hop < size_; ++hop)
      courier_.send(peer_at(hop), reinterpret_cast<const std::byte*>(&board_of_[rank_]), sizeof(int32_t));
    meanwhile();
    for (int hop = 1; hop < size_; ++hop)
      courier_.receive(peer_at(hop), reinterpret_cast<std::byte*>(&board_of_[peer_at(hop)]), sizeof(int32_t));
    courier_.finish();
  }

  bool is_read_in_place() const {
    if (part_bytes_ < least_mapped_bytes) return false;
    const std::optional<Region> region = MemoryRegistry::instance().find(call_.in, part_bytes_);
    return region && region->file >= 0;
  }

  // A board is not given back when its call fails, since a peer may still write to it.
  bool open_boards(int users) {
    const int32_t own = board_of_[rank_] = is_read_in_place() ? no_board : segment_.take_board(users);
    for (int hop = 1; hop < size_ && own != no_board; ++hop) {
      const int peer = peer_at(hop);
      hand_over({.area = area_with(peer, false), .put_from = input_for(peer, 0), .put_bytes = length_of(peer, 0)});
    }
    exchange([&] {
      turn_.begin(signature_);
      if (own != no_board) copy_own_window(0);
    });
    const auto is_board = [](int32_t board) { return board >= 0 && board < shm::board_count; };
    if (std::all_of(board_of_.begin(), board_of_.begin() + size_, is_board)) return true;
    if (own != no_board) segment_.leave_board(own, users);
    return false;
  }

  void copy_own_window(size_t window) const {
    if (reduce_ != nullptr || call_.in_place) return;
    std::byte* to = output_from(rank_, window);
    const size_t bytes = length_of(rank_, window);
    for (size_t at = 0; at < bytes; at += strip_bytes) {
      prefetch_to_write(to + at + write_ahead_bytes, strip_bytes);
      copy_strip_in(to, input_for(rank_, window), at, bytes);
    }
  }

  void swap_window(size_t window, bool is_away) const {
    for (int hop = 1; hop < size_; ++hop) {
      const int peer = peer_at(hop);
      hand_over({area_with(peer, is_away), output_from(peer, window), length_of(peer, window),
                 input_for(peer, window + 1), length_of(peer, window + 1)});
    }
  }

  // The areas are refilled with the result in an all-reduce, and else with the next window.
  void reduce_window(size_t window, bool is_away) const {
    const size_t bytes = length_of(rank_, window), ranks = static_cast<size_t>(size_);
    const size_t refill_bytes = length_of(rank_, window + 1), element_bytes = type_bytes(call_.type);
    const int shift = std::countr_zero(element_bytes);
    const std::byte* own = input_for(rank_, window);
    std::byte* result = output_from(rank_, window);
    std::array<std::byte*, plan::most_board_ranks> areas{};
    for (int hop = 1; hop < size_; ++hop) areas[peer_at(hop)] = area_with(peer_at(hop), is_away);
    std::array<kernels::Operand, plan::most_board_ranks> operands{};
    for (size_t at = 0; at < bytes; at += strip_bytes) {
      const size_t length = strip_at(at, bytes);
      for (int rank = 0; rank < size_; ++rank) {
        if (rank != rank_) claim_area(areas[rank], at, bytes);
        operands[rank] = {(rank == rank_ ? own : areas[rank]) + at, 1};
      }
      prefetch_to_read(own + at + read_ahead_bytes, length);
      prefetch_to_write(result + at + write_ahead_bytes, length);
      reduce_(result + at, std::span(operands).first(ranks), length >> shift, static_cast<uint32_t>(size_));
      for (int peer = 0; peer < size_; ++peer) {
        if (peer == rank_) continue;
        if (is_all_reduce_) std::memcpy(areas[peer] + at, result + at, length);
        if (!is_all_reduce_) copy_strip_in(areas[peer], input_for(peer, window + 1), at, refill_bytes);
      }
    }
  }

  Communicator::Turn& turn_;
  const Call& call_;
  const Signature& signature_;
  Courier courier_;
  shm::Segment& segment_;
  int rank_;
  int size_;
  bool is_all_reduce_;
  kernels::Reduce reduce_;
  size_t part_bytes_ = 0;
  size_t total_bytes_ = 0;
  size_t area_bytes_ = 0;
  size_t windows_ = 0;
  std::array<int32_t, plan::most_board_ranks> board_of_{};
};

}  // namespace

bool run_on_boards(Communicator& communicator, Communicator::Turn& turn, const Call& call, const Signature& signature,
                   Runner runner) {
  return BoardCall(communicator, turn, call, signature, runner).run();
}

}  // namespace tutti
