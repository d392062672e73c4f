#include "device/fused_memory.h"

#include <algorithm>

#include "device/deferred_work.h"
#include "device/pinned_words.h"
#include "device/spares.h"
#include "support/error.h"

namespace tutti::device {

using namespace kernels::gpu;

namespace {

// A multiple of every page size.
constexpr size_t status_bytes = size_t{64} << 10;
static_assert(sizeof(StatusPage) <= status_bytes);

}  // namespace

std::shared_ptr<FusedMemory> FusedMemory::obtain(const Device& device) {
  std::unique_ptr<Own> own =
      Spares<Own>::take([&](const Own& spare) { return spare.device == device && is_released(spare); });
  if (!own) {
    own = std::make_unique<Own>(Own{device, Mapping::anonymous(status_bytes)});
    own->arena = device.allocate(sizeof(Arena), true);
    try {
      own->share = device.share(device.locate(own->arena));
      own->status_view = device.pin(own->status.data(), status_bytes);
    } catch (...) {
      later([device, arena = own->arena] { device.release(arena); });
      throw;
    }
  }
  std::shared_ptr<FusedMemory> memory(new FusedMemory(std::move(own)), [](FusedMemory* ended) {
    later([ended] { std::unique_ptr<FusedMemory>(ended)->release(); });
  });
  new (&memory->status()) StatusPage{};
  device.clear(memory->own_->arena, offsetof(Arena, staging));
  return memory;
}

uint64_t FusedMemory::Tally::abandoned_blocks() const {
  const std::lock_guard lock(mutex_);
  return status_ != nullptr ? read(status_->abandoned_blocks) : last_;
}

bool FusedMemory::Tally::is_final() const {
  const std::lock_guard lock(mutex_);
  return status_ == nullptr;
}

FusedMemory::~FusedMemory() {
  {
    const std::lock_guard lock(tally_->mutex_);
    tally_->last_ = read(std::exchange(tally_->status_, nullptr)->abandoned_blocks);
  }
  for (size_t rank = 0; rank < peers_.size(); ++rank) {
    if (rank != rank_ && is_releasable_) own_->device.detach(peers_[rank].share, peers_[rank].arena);
  }
  own_->awaited_releases = is_in_use_ ? peers_.size() : 0;
  Spares<Own>::put(std::move(own_));
}

bool FusedMemory::is_released(const Own& own) noexcept try {
  std::array<uint64_t, most_fused_ranks> released{};
  own.device.transfer(released.data(), own.arena + offsetof(Arena, released), sizeof released);
  return std::all_of(released.begin(), released.begin() + own.awaited_releases,
                     [](uint64_t word) { return word != 0; });
} catch (const std::exception&) {
  return false;
}

void FusedMemory::release() {
  if (!is_in_use_ || !is_releasable_) return;
  const uint64_t yes = 1;
  for (const Peer& peer : peers_)
    own_->device.transfer(peer.arena + offsetof(Arena, released) + rank_ * sizeof yes, &yes, sizeof yes);
}

void FusedMemory::attach(std::span<const Share> shares, size_t rank) {
  rank_ = rank;
  peers_.reserve(shares.size());
  for (const Share& share : shares)
    peers_.push_back({share, peers_.size() == rank ? own_->arena : own_->device.attach(share)});
}

void FusedMemory::set_refusals(uint64_t count) const {
  own_->device.transfer(own_->arena + offsetof(Arena, refusals), &count, sizeof count);
}

void FusedMemory::describe(FusedCall& call) const {
  for (size_t rank = 0; rank < peers_.size(); ++rank) call.arenas[rank] = reinterpret_cast<Arena*>(peers_[rank].arena);
  call.status = reinterpret_cast<StatusPage*>(own_->status_view);
  call.rank = static_cast<uint32_t>(rank_);
  call.size = static_cast<uint32_t>(peers_.size());
}

}  // namespace tutti::device
