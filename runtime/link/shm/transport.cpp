#include "link/shm/transport.h"

#include <fcntl.h>

#include <algorithm>

#include "link/shm/link.h"

namespace tutti::shm {
namespace {

Descriptor duplicate(int fd) {
  return Descriptor::checked(fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), "share memory");
}

// The kernel drops a passed descriptor for which the receiver has no room.
void require(const Descriptor& file) {
  if (!file) fail_system("receive shared memory", EMFILE);
}

}  // namespace

Transport::Transport(Control& control, const Settings& settings, const Log& log)
    : control_(control),
      log_(log),
      may_read_processes_(settings.flag("TUTTI_SHM_CMA")),
      segment_file_(create_memory_file("tutti-segment", sizeof(Segment))),
      segment_mapping_(Mapping::shared(segment_file_, 0, sizeof(Segment), Mapping::Access::read_write)),
      segment_(reinterpret_cast<Segment*>(segment_mapping_.data())),
      // A slice and the two buffers that it is reduced with stay in the private cache.
      bounce_buffers_(std::bit_floor(std::clamp<size_t>(read_cache_bytes() / 4, 64 << 10, 512 << 10))) {
  segment_->cookie = random_value<uint64_t>();
  control.subscribe(Topic::shm_segment,
                    [this](int from, Reader& body, const Descriptor& file) { on_segment(from, body, file); });
  control.subscribe(Topic::shm_ring, [this](int from, Reader&, const Descriptor& file) { on_ring(from, file); });
  control.subscribe(Topic::shm_region,
                    [this](int from, Reader& body, const Descriptor& file) { on_region(from, body, file); });
  control.subscribe(Topic::shm_region_freed,
                    [this](int from, Reader& body, Descriptor) { on_region_freed(from, body); });
  // A neighbour's death wakes the control thread.
  control.add_chore([this](std::vector<pollfd>&) {
    if (awaits_receivers_) reclaim();
    return Instant::max();
  });
  MemoryRegistry::instance().subscribe(*this);
}

Transport::~Transport() { MemoryRegistry::instance().unsubscribe(*this); }

Neighbour& Transport::neighbour_of(int world_rank) {
  const auto [entry, is_new] = neighbours_.try_emplace(world_rank);
  if (is_new) entry->second.world_rank = world_rank;
  return entry->second;
}

std::unique_ptr<Link> Transport::open(int world_rank, ChannelId channel) {
  const std::lock_guard lock(mutex_);
  return std::make_unique<ShmLink>(*this, neighbour_of(world_rank), channel);
}

void Transport::retire(ChannelId channel) {
  std::unique_lock lock(mutex_);
  retired_.add(channel);
  for (auto& [world_rank, neighbour] : neighbours_) neighbour.rings.decline(retired_);
  if (lane_of(channel) != Lane::collective) return;
  for (int32_t index = 0; index < board_count; ++index) {
    if (segment_->is_lent_to(group_of(channel), index)) retired_borrowers_[index] = group_of(channel);
  }
  lock.unlock();
  reclaim();
}

void Transport::reclaim() noexcept {
  const std::lock_guard lock(mutex_);
  // Before any look at the neighbours, or the control thread could pass over one that dies meanwhile.
  awaits_receivers_ = true;
  bool awaits_any = false;
  for (auto& [world_rank, neighbour] : neighbours_) {
    if (!neighbour.rings.awaits_receiver()) continue;
    neighbour.rings.settle(has_gone(neighbour), *segment_);
    awaits_any |= neighbour.rings.awaits_receiver();
  }
  awaits_receivers_ = awaits_any;
  for (int32_t index = 0; index < board_count; ++index) {
    std::optional<uint64_t>& group_id = retired_borrowers_[index];
    const auto may_use_it = [&](auto& entry) { return entry.second.rings.awaits_receiver(group_id); };
    if (!group_id || std::any_of(neighbours_.begin(), neighbours_.end(), may_use_it)) continue;
    segment_->recall_board(*group_id, index);
    group_id.reset();
  }
}

// Only the end of its process counts. A rank that is stopped or unreachable may go on where it was.
bool Transport::has_gone(const Neighbour& neighbour) const noexcept {
  try {
    return control_.has_ended(neighbour.world_rank);
  } catch (const std::bad_alloc&) {
    return false;
  }
}

void Transport::introduce_to(Neighbour& neighbour) {
  if (neighbour.knows_us) return;
  control_.post(neighbour.world_rank, Topic::shm_segment, Writer().put(reinterpret_cast<uint64_t>(&segment_->cookie)),
                duplicate(segment_file_.get()));
  neighbour.knows_us = true;
}

void Transport::on_segment(int from, Reader& body, const Descriptor& file) {
  require(file);
  const auto cookie_address = body.get<uint64_t>();
  const std::lock_guard lock(mutex_);
  Neighbour& neighbour = neighbour_of(from);
  if (neighbour.segment_mapping) return introduce_to(neighbour);
  neighbour.segment_mapping = Mapping::shared(file, 0, sizeof(Segment), Mapping::Access::read_write);
  auto* theirs = reinterpret_cast<Segment*>(neighbour.segment_mapping.data());

  const pid_t pid = may_read_processes_ ? peer_of(*control_.socket_to(from)).pid : 0;
  uint64_t cookie = 0;
  if (pid != 0 && read_process(pid, cookie_address, &cookie, sizeof cookie) && cookie == theirs->cookie)
    neighbour.pid = pid;
  log_.write(Level::info, Subsystem::shm, "Large messages from rank {} come {}.", from,
             neighbour.pid != 0 ? "by cross-memory attach" : "through slots, since cross-memory attach is not allowed");
  // Release: publishes pid to the acquire in Neighbour::wake().
  neighbour.segment.store(theirs, std::memory_order_release);
  introduce_to(neighbour);
}

std::unique_ptr<RingEnd> Transport::create_ring(Neighbour& neighbour, ChannelId channel) {
  if (std::unique_ptr<RingEnd> used = neighbour.rings.reuse(channel, *segment_)) return used;
  if (!neighbour.can_take_a_file()) return nullptr;
  Descriptor file;
  std::unique_ptr<RingEnd> end = neighbour.rings.create(channel, *segment_, file);
  const std::lock_guard lock(mutex_);
  introduce_to(neighbour);
  control_.post(neighbour.world_rank, Topic::shm_ring, Writer(), std::move(file), neighbour.files_on_the_way);
  return end;
}

void Transport::on_ring(int from, const Descriptor& file) {
  require(file);
  const std::lock_guard lock(mutex_);
  Neighbour& neighbour = neighbour_of(from);
  if (!neighbour.segment_mapping) fail(TUTTI_ERROR_NETWORK, "It sent a ring before its segment.");
  neighbour.rings.accept(file, *neighbour.segment.load(std::memory_order_relaxed), neighbour.pid != 0);
  neighbour.rings.decline(retired_);
  doorbell().ring();
}

void Transport::export_region(Neighbour& neighbour, const Region& region) {
  const std::lock_guard lock(mutex_);
  if (neighbour.our_regions.contains(region.id)) return;
  control_.post(neighbour.world_rank, Topic::shm_region,
                Writer().put(region.id).put(region.file_offset).put(region.bytes), duplicate(region.file));
  neighbour.our_regions.insert(region.id);
}

void Transport::on_region(int from, Reader& body, const Descriptor& file) {
  require(file);
  const auto id = body.get<uint64_t>();
  const auto offset = body.get<size_t>();
  auto mapping = std::make_shared<Mapping>(Mapping::shared(file, offset, body.get<size_t>(), Mapping::Access::read));
  const std::lock_guard lock(mutex_);
  neighbour_of(from).its_regions[id] = std::move(mapping);
  doorbell().ring();
}

std::shared_ptr<const Mapping> Transport::find_region(Neighbour& neighbour, uint64_t region_id) {
  const std::lock_guard lock(mutex_);
  const auto found = neighbour.its_regions.find(region_id);
  return found == neighbour.its_regions.end() ? nullptr : found->second;
}

void Transport::forget(uint64_t region_id) {
  const std::lock_guard lock(mutex_);
  for (auto& [world_rank, neighbour] : neighbours_) {
    if (neighbour.our_regions.erase(region_id) != 0)
      control_.post(world_rank, Topic::shm_region_freed, Writer().put(region_id));
  }
}

void Transport::on_region_freed(int from, Reader& body) {
  const std::lock_guard lock(mutex_);
  neighbour_of(from).its_regions.erase(body.get<uint64_t>());
}

}  // namespace tutti::shm
