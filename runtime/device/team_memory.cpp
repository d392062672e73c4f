#include "device/team_memory.h"

#include <algorithm>

#include "device/janitor.h"
#include "device/pinned_words.h"
#include "device/spares.h"
#include "support/error.h"

namespace tutti::device {

using namespace kernels::gpu;

namespace {

// A multiple of every page size.
constexpr size_t board_bytes = size_t{64} << 10;
static_assert(sizeof(Board) <= board_bytes);

}  // namespace

std::shared_ptr<TeamMemory> TeamMemory::obtain(const Device& device) {
  std::unique_ptr<Own> own =
      Spares<Own>::take([&](const Own& spare) { return spare.device == device && is_released(spare); });
  if (!own) {
    own = std::make_unique<Own>(Own{device, Mapping::anonymous(board_bytes)});
    own->window = device.allocate(sizeof(Window), true);
    try {
      own->share = device.share(device.locate(own->window));
      own->board_view = device.pin(own->board.data(), board_bytes);
    } catch (...) {
      later([device, window = own->window] { device.release(window); });
      throw;
    }
  }
  std::shared_ptr<TeamMemory> memory(new TeamMemory(std::move(own)), [](TeamMemory* ended) {
    later([ended] { std::unique_ptr<TeamMemory>(ended)->release(); });
  });
  new (&memory->board()) Board{};
  device.clear(memory->own_->window, offsetof(Window, staging));
  return memory;
}

uint64_t TeamMemory::Tally::abandoned_blocks() const {
  const std::lock_guard lock(mutex_);
  return board_ != nullptr ? read(board_->abandoned_blocks) : last_;
}

bool TeamMemory::Tally::is_final() const {
  const std::lock_guard lock(mutex_);
  return board_ == nullptr;
}

TeamMemory::~TeamMemory() {
  {
    const std::lock_guard lock(tally_->mutex_);
    tally_->last_ = read(std::exchange(tally_->board_, nullptr)->abandoned_blocks);
  }
  for (size_t rank = 0; rank < peers_.size(); ++rank) {
    if (rank != rank_ && is_releasable_) own_->device.detach(peers_[rank].share, peers_[rank].window);
  }
  own_->awaited_releases = is_in_use_ ? peers_.size() : 0;
  Spares<Own>::put(std::move(own_));
}

bool TeamMemory::is_released(const Own& own) noexcept try {
  std::array<uint64_t, kTeamRanks> released{};
  own.device.transfer(released.data(), own.window + offsetof(Window, released), sizeof released);
  return std::all_of(released.begin(), released.begin() + own.awaited_releases,
                     [](uint64_t word) { return word != 0; });
} catch (const std::exception&) {
  return false;
}

void TeamMemory::release() {
  if (!is_in_use_ || !is_releasable_) return;
  const uint64_t yes = 1;
  for (const Peer& peer : peers_)
    own_->device.transfer(peer.window + offsetof(Window, released) + rank_ * sizeof yes, &yes, sizeof yes);
}

void TeamMemory::attach(std::span<const Share> shares, size_t rank) {
  rank_ = rank;
  peers_.reserve(shares.size());
  for (const Share& share : shares)
    peers_.push_back({share, peers_.size() == rank ? own_->window : own_->device.attach(share)});
}

void TeamMemory::set_refusals(uint64_t count) const {
  own_->device.transfer(own_->window + offsetof(Window, refusals), &count, sizeof count);
}

void TeamMemory::describe(TeamCall& call) const {
  for (size_t rank = 0; rank < peers_.size(); ++rank)
    call.windows[rank] = reinterpret_cast<Window*>(peers_[rank].window);
  call.board = reinterpret_cast<Board*>(own_->board_view);
  call.rank = static_cast<uint32_t>(rank_);
  call.size = static_cast<uint32_t>(peers_.size());
}

}  // namespace tutti::device
