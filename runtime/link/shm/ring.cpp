#include "link/shm/ring.h"

#include <algorithm>

namespace tutti::shm {
namespace {

// For each neighbour: two lanes of a group that is made again and again, while the other end lags behind.
constexpr size_t most_spare_rings = 4;

struct PooledRing {
  // With none of them the ring is free, and only the sender touches it.
  enum : uint32_t { offered = 1, sender_closed = 2, receiver_closed = 4, unmapped_by_sender = 8 };

  std::atomic<uint32_t> state;
  std::atomic<ChannelId> channel;  // Relaxed throughout: the state publishes it.
  Ring ring;

  static PooledRing& in(const Mapping& mapping) { return *reinterpret_cast<PooledRing*>(mapping.data()); }
  static Mapping map(const Descriptor& file) {
    return Mapping::shared(file, 0, sizeof(PooledRing), Mapping::Access::read_write);
  }

  void offer(ChannelId for_channel) {
    channel.store(for_channel, std::memory_order_relaxed);
    // Release: publishes the channel and the cleared ring to the acquire in awaits_receiver().
    state.store(offered, std::memory_order_release);
  }

  // Once this holds, the channel stays until the receiver closes.
  bool awaits_receiver() const {
    return (state.load(std::memory_order_acquire) & (offered | receiver_closed)) == offered;
  }
  bool is_abandoned() const {
    // Acquire: the second look then sees the last offer that the sender made; pairs with drop_surplus_spares().
    return (state.load(std::memory_order_acquire) & unmapped_by_sender) != 0 && !awaits_receiver();
  }

  // Acquire: pairs with the release in close().
  bool is_free() const { return state.load(std::memory_order_acquire) == 0; }
  uint64_t group_id() const { return group_of(channel.load(std::memory_order_relaxed)); }

  template <typename Visit>
  void for_each_unread_slot(Visit visit) {
    uint32_t position = first_position + ring.consumed.load(std::memory_order_relaxed);
    for (uint32_t i = 0; i < cell_count; ++i, ++position) {
      const Cell& cell = ring.at(position);
      if (cell.stamp.load(std::memory_order_relaxed) != position + 1) break;
      if (cell.carrier == Carrier::slot && cell.reference.where < slot_count) visit(cell.reference.where);
    }
  }

  // For the sender, once it has closed.
  bool holds_part_of(Segment& senders_segment) {
    bool holds = false;
    for_each_unread_slot([&](uint64_t) { holds = true; });
    for (int32_t index = 0; index < board_count; ++index) holds |= senders_segment.is_lent_to(group_id(), index);
    return holds;
  }

  // A receiver that finalizes and its sender may both close the receiver's end.
  void close(uint32_t end, Segment& senders_segment) {
    constexpr uint32_t both_ends = sender_closed | receiver_closed;
    // Acquire and release: the end that closes last sees all that the other did.
    if ((state.fetch_or(end, std::memory_order_acq_rel) & both_ends) != (both_ends ^ end)) return;
    for_each_unread_slot(
        [&](uint64_t index) { senders_segment.slot_states[index].busy.store(0, std::memory_order_release); });
    // Release: these reads precede the clearing; pairs with the acquire in is_free().
    state.fetch_and(unmapped_by_sender, std::memory_order_release);
  }

  // Relaxed throughout: offer() publishes it. What the receiver said of cross-memory attach still holds.
  void clear() {
    ring.consumed.store(0, std::memory_order_relaxed);
    ring.withdrawn.store(0, std::memory_order_relaxed);
    // Cells fill in order, and the pages of those that were never filled stay untouched.
    for (uint32_t i = 0; i < cell_count; ++i) {
      std::atomic<uint32_t>& stamp = ring.at(first_position + i).stamp;
      if (stamp.load(std::memory_order_relaxed) == 0) break;
      stamp.store(0, std::memory_order_relaxed);
    }
  }
};

}  // namespace

RingEnd::~RingEnd() {
  if (!mapping_.empty()) pool_.take_back(*this);
}

RingPool::~RingPool() {
  for (const Mapping& mapping : unclaimed_) {
    PooledRing& pooled = PooledRing::in(mapping);
    if (pooled.awaits_receiver()) pooled.close(PooledRing::receiver_closed, *their_segment_);
  }
}

std::unique_ptr<RingEnd> RingPool::reuse(ChannelId channel, Segment& own_segment) {
  settle(false, own_segment);
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(spare_.begin(), spare_.end(),
                                  [](const Mapping& mapping) { return PooledRing::in(mapping).is_free(); });
  if (found == spare_.end()) return nullptr;
  auto end = std::make_unique<RingEnd>(*this, true, own_segment);
  PooledRing& pooled = PooledRing::in(*found);
  end->mapping_.splice(end->mapping_.end(), spare_, found);
  end->ring_ = &pooled.ring;
  pooled.clear();
  pooled.offer(channel);
  return end;
}

std::unique_ptr<RingEnd> RingPool::create(ChannelId channel, Segment& own_segment, Descriptor& file) {
  file = create_memory_file("tutti-ring", sizeof(PooledRing));
  auto end = std::make_unique<RingEnd>(*this, true, own_segment);
  PooledRing& pooled = PooledRing::in(end->mapping_.emplace_back(PooledRing::map(file)));
  end->ring_ = &pooled.ring;
  pooled.offer(channel);
  return end;
}

bool RingPool::awaits_receiver(std::optional<uint64_t> group_id) {
  const std::lock_guard lock(mutex_);
  return std::any_of(awaited_.begin(), awaited_.end(), [&](const Mapping& mapping) {
    return !group_id || PooledRing::in(mapping).group_id() == *group_id;
  });
}

void RingPool::settle(bool has_receiver_gone, Segment& own_segment) noexcept {
  const std::lock_guard lock(mutex_);
  for (auto next = awaited_.begin(); next != awaited_.end();) {
    const auto mapping = next++;
    PooledRing& pooled = PooledRing::in(*mapping);
    if (has_receiver_gone) {
      if (pooled.awaits_receiver()) pooled.close(PooledRing::receiver_closed, own_segment);
      awaited_.erase(mapping);
    } else if (pooled.is_free()) {
      spare_.splice(spare_.end(), awaited_, mapping);
    }
  }
  drop_surplus_spares();
}

void RingPool::accept(const Descriptor& file, Segment& their_segment, bool can_read_process) {
  Mapping mapping = PooledRing::map(file);
  // Relaxed: either value leads the sender to a way that works.
  PooledRing::in(mapping).ring.can_read_process.store(can_read_process ? 1 : 0, std::memory_order_relaxed);
  const std::lock_guard lock(mutex_);
  their_segment_ = &their_segment;
  unclaimed_.push_back(std::move(mapping));
}

std::unique_ptr<RingEnd> RingPool::claim(ChannelId channel) {
  const std::lock_guard lock(mutex_);
  const auto found = std::find_if(unclaimed_.begin(), unclaimed_.end(), [&](const Mapping& mapping) {
    const PooledRing& pooled = PooledRing::in(mapping);
    return pooled.awaits_receiver() && pooled.channel.load(std::memory_order_relaxed) == channel;
  });
  if (found == unclaimed_.end()) return nullptr;
  auto end = std::make_unique<RingEnd>(*this, false, *their_segment_);
  end->ring_ = &PooledRing::in(*found).ring;
  end->mapping_.splice(end->mapping_.end(), unclaimed_, found);
  return end;
}

void RingPool::decline(const RetiredChannels& retired) {
  const std::lock_guard lock(mutex_);
  for (const Mapping& mapping : unclaimed_) {
    PooledRing& pooled = PooledRing::in(mapping);
    if (pooled.awaits_receiver() && retired.contains(pooled.channel.load(std::memory_order_relaxed)))
      pooled.close(PooledRing::receiver_closed, *their_segment_);
  }
  std::erase_if(unclaimed_, [](const Mapping& mapping) { return PooledRing::in(mapping).is_abandoned(); });
}

void RingPool::take_back(RingEnd& end) noexcept {
  const std::lock_guard lock(mutex_);
  PooledRing& pooled = PooledRing::in(end.mapping_.front());
  pooled.close(end.is_sender_ ? PooledRing::sender_closed : PooledRing::receiver_closed, end.segment_);
  const bool is_awaited = end.is_sender_ && !pooled.is_free() && pooled.holds_part_of(end.segment_);
  std::list<Mapping>& home = is_awaited ? awaited_ : end.is_sender_ ? spare_ : unclaimed_;
  home.splice(home.end(), end.mapping_);
  drop_surplus_spares();
}

void RingPool::drop_surplus_spares() noexcept {
  for (; spare_.size() > most_spare_rings; spare_.pop_front()) {
    // Release: pairs with the acquire in is_abandoned().
    PooledRing::in(spare_.front()).state.fetch_or(PooledRing::unmapped_by_sender, std::memory_order_release);
  }
}

}  // namespace tutti::shm
