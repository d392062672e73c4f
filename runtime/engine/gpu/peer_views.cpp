#include "engine/gpu/peer_views.h"

#include "device/deferred_work.h"

namespace tutti {
namespace {

enum class Say : uint8_t { offer, mapped, withdraw, unmapped };

}  // namespace

// The peers' buffers. It runs as deferred work, and so may outlive the rank.
class PeerViews::Mapper {
 public:
  Mapper(Control& control, const Log& log) : control_(&control), log_(&log) {}
  ~Mapper() {
    for (const auto& [key, buffer] : buffers_) unmap(buffer);
  }
  Mapper(const Mapper&) = delete;
  Mapper& operator=(const Mapper&) = delete;

  void start(const device::Device& device) {
    device_ = device;
    for (auto& [key, buffer] : buffers_) map(key, buffer);
  }

  void add(int from, uint64_t region_id, const device::Share& share) {
    const auto [entry, is_new] = buffers_.try_emplace({from, region_id}, Buffer{share});
    if (is_new) map(entry->first, entry->second);
  }

  void remove(int from, uint64_t region_id) {
    if (const auto node = buffers_.extract({from, region_id})) unmap(node.mapped());
    answer(from, Writer().put(Say::unmapped).put(region_id));
  }

  // The one function for other threads.
  void leave_rank() {
    const std::lock_guard lock(mutex_);
    control_ = nullptr;
  }

 private:
  struct Buffer {
    device::Share share;
    std::byte* view = nullptr;
  };

  void map(std::pair<int, uint64_t> key, Buffer& buffer) {
    if (!device_) return;
    try {
      buffer.view = device_->attach(buffer.share);
    } catch (const Error& error) {
      const std::lock_guard lock(mutex_);
      if (control_ != nullptr)
        log_->write(Level::info, Subsystem::device, "A buffer of rank {} is staged. {}", key.first, error.what());
    }
    answer(key.first, Writer().put(Say::mapped).put(key.second).put(reinterpret_cast<uint64_t>(buffer.view)));
  }

  void unmap(const Buffer& buffer) {
    if (device_ && buffer.view != nullptr) device_->detach(buffer.share, buffer.view);
  }

  void answer(int world_rank, const Writer& message) {
    const std::lock_guard lock(mutex_);
    if (control_ != nullptr) control_->post(world_rank, Topic::gpu_view, message);
  }

  std::mutex mutex_;
  Control* control_;  // Null once the rank has gone, and its log with it.
  const Log* log_;
  std::optional<device::Device> device_;
  std::map<std::pair<int, uint64_t>, Buffer> buffers_;
};

PeerViews::PeerViews(Control& control, const Log& log)
    : control_(control), mapper_(std::make_shared<Mapper>(control, log)) {
  control.subscribe(Topic::gpu_view, [this](int from, Reader& body, Descriptor) { on_message(from, body); });
  MemoryRegistry::instance().subscribe(*this);
}

PeerViews::~PeerViews() {
  MemoryRegistry::instance().unsubscribe(*this);
  mapper_->leave_rank();
  if (!device::may_have_gpu()) return;
  device::later([mapper = std::move(mapper_)]() mutable { mapper.reset(); });
  device::settle(1s);
}

void PeerViews::start_mapping(const device::Device& device) {
  device::later([mapper = mapper_, device] { mapper->start(device); });
}

std::optional<uint64_t> PeerViews::view_of(const device::SharedBuffer& buffer, const std::byte* data, int world_rank) {
  const Region& region = buffer.region();
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = offers_.try_emplace({region.id, world_rank});
  if (is_new) {
    entry->second.lease = buffer.lease();
    control_.post(world_rank, Topic::gpu_view, Writer().put(Say::offer).put(region.id).put(buffer.share()));
  }
  const std::optional<uint64_t> base = entry->second.view;
  return base && *base != 0 ? *base + static_cast<uint64_t>(data - region.data) : base;
}

void PeerViews::forget(uint64_t region_id) {
  const std::lock_guard lock(mutex_);
  for (auto entry = offers_.lower_bound({region_id, 0}); entry != offers_.end() && entry->first.first == region_id;) {
    const int world_rank = entry->first.second;
    control_.post(world_rank, Topic::gpu_view, Writer().put(Say::withdraw).put(region_id));
    entry = control_.departure_of(world_rank) ? offers_.erase(entry) : std::next(entry);
  }
}

void PeerViews::on_message(int from, Reader& body) {
  const auto say = body.get<Say>();
  const auto region_id = body.get<uint64_t>();
  if (say == Say::offer) {
    return device::later([mapper = mapper_, from, region_id, share = body.get<device::Share>()] {
      mapper->add(from, region_id, share);
    });
  }
  if (say == Say::withdraw)
    return device::later([mapper = mapper_, from, region_id] { mapper->remove(from, region_id); });
  const std::lock_guard lock(mutex_);
  const auto entry = offers_.find({region_id, from});
  if (entry == offers_.end()) return;
  if (say == Say::mapped) entry->second.view = body.get<uint64_t>();
  if (say == Say::unmapped) offers_.erase(entry);
}

}  // namespace tutti
