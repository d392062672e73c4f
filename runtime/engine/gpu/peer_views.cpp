#include "engine/gpu/peer_views.h"

#include "device/deferred_work.h"

namespace tutti {
namespace {

enum class ViewSay : uint8_t { offer, mapped, withdraw };

}  // namespace

// The peers' buffers. It runs as deferred work, and so may outlive the rank.
class PeerViews::Mapper {
 public:
  Mapper(Control& control, const Log& log) : control_(&control), log_(&log) {}

  void start(const device::Device& device) {
    device_ = device;
    for (auto& [key, buffer] : buffers_) map(key, buffer);
  }

  void add(int from, uint64_t region_id, device::Export exported) {
    const auto [entry, is_new] = buffers_.try_emplace({from, region_id}, Buffer{std::move(exported)});
    if (is_new) map(entry->first, entry->second);
  }

  // Unmapping waits for no kernel. Only one of a group that was aborted can still be reading, so such a group keeps it.
  void remove(int from, uint64_t region_id, std::span<const uint64_t> aborted_groups) {
    const auto node = buffers_.extract({from, region_id});
    const std::lock_guard lock(mutex_);
    for (const uint64_t id : aborted_groups) {
      const auto reader = readers_.find(id);
      const std::shared_ptr<device::Keeper> memory = reader != readers_.end() ? reader->second.lock() : nullptr;
      if (memory && node) memory->keep(node.mapped().mapping);
    }
  }

  // These two are for any thread.
  void add_reader(uint64_t group_id, const std::shared_ptr<device::Keeper>& memory) {
    const std::lock_guard lock(mutex_);
    std::erase_if(readers_, [](const auto& entry) { return entry.second.expired(); });
    readers_[group_id] = memory;
  }
  void leave_rank() {
    const std::lock_guard lock(mutex_);
    control_ = nullptr;
  }

 private:
  struct Buffer {
    device::Export exported;
    std::shared_ptr<device::PeerMemory> mapping;
  };

  void map(std::pair<int, uint64_t> key, Buffer& buffer) {
    if (!device_) return;
    std::string problem;
    try {
      buffer.mapping = std::make_shared<device::PeerMemory>(*device_, std::move(buffer.exported));
    } catch (const Error& error) {
      problem = error.what();
    }
    const std::lock_guard lock(mutex_);
    if (control_ == nullptr) return;
    if (!buffer.mapping)
      log_->write(Level::info, Subsystem::device, "A buffer of rank {} is not read in place. {}", key.first, problem);
    const auto view = reinterpret_cast<uint64_t>(buffer.mapping ? buffer.mapping->data() : nullptr);
    control_->post(key.first, Topic::gpu_view, Writer().put(ViewSay::mapped).put(key.second).put(view));
  }

  std::optional<device::Device> device_;
  std::map<std::pair<int, uint64_t>, Buffer> buffers_;

  std::mutex mutex_;
  Control* control_;  // Null once the rank has gone, and its log with it.
  const Log* log_;
  std::map<uint64_t, std::weak_ptr<device::Keeper>> readers_;
};

PeerViews::PeerViews(Control& control, const Log& log)
    : control_(control), mapper_(std::make_shared<Mapper>(control, log)) {
  control.subscribe(Topic::gpu_view, [this](int from, Reader& body, Descriptor descriptor) {
    on_message(from, body, std::move(descriptor));
  });
  MemoryRegistry::instance().subscribe(*this);
}

PeerViews::~PeerViews() {
  MemoryRegistry::instance().unsubscribe(*this);
  mapper_->leave_rank();
  mapper_.reset();
  // So that a program which exits next does not do so beneath a thread in the GPU runtime.
  if (device::may_have_gpu()) device::settle(1s);
}

void PeerViews::start_mapping(const device::Device& device) {
  device::later([mapper = mapper_, device] { mapper->start(device); });
}

void PeerViews::add_reader(uint64_t group_id, const std::shared_ptr<device::Keeper>& memory) {
  memory->keep(mapper_);
  mapper_->add_reader(group_id, memory);
}

void PeerViews::note_abort(uint64_t group_id) noexcept {
  const std::lock_guard lock(mutex_);
  aborted_groups_[aborts_++ % aborted_groups_.size()] = group_id;
}

std::optional<uint64_t> PeerViews::view_of(const device::SharedBuffer& buffer, const std::byte* data, int world_rank) {
  const Region& region = buffer.region();
  std::unique_lock lock(mutex_);
  const auto [entry, is_new] = views_.try_emplace({region.id, world_rank});
  if (const std::optional<uint64_t> base = entry->second; !is_new)
    return base && *base != 0 ? *base + static_cast<uint64_t>(data - region.data) : base;
  lock.unlock();
  try {
    device::Export exported = buffer.export_to_peer();
    control_.post(world_rank, Topic::gpu_view,
                  Writer().put(ViewSay::offer).put(region.id).put(exported.share).put(exported.is_virtual),
                  std::move(exported.descriptor));
    return std::nullopt;
  } catch (const std::exception&) {
    lock.lock();
    return entry->second = 0;
  }
}

void PeerViews::forget(uint64_t region_id) {
  const std::lock_guard lock(mutex_);
  const std::vector aborted(aborted_groups_.begin(),
                            aborted_groups_.begin() + std::min(aborts_, aborted_groups_.size()));
  for (auto entry = views_.lower_bound({region_id, 0}); entry != views_.end() && entry->first.first == region_id;
       entry = views_.erase(entry))
    control_.post(entry->first.second, Topic::gpu_view, Writer().put(ViewSay::withdraw).put(region_id).put(aborted));
}

void PeerViews::on_message(int from, Reader& body, Descriptor descriptor) {
  const auto say = body.get<ViewSay>();
  const auto region_id = body.get<uint64_t>();
  if (say == ViewSay::offer) {
    const auto exported = std::make_shared<device::Export>(
        device::Export{body.get<device::Share>(), body.get_flag(), std::move(descriptor)});
    return device::later(
        [mapper = mapper_, from, region_id, exported] { mapper->add(from, region_id, std::move(*exported)); });
  }
  if (say == ViewSay::withdraw) {
    return device::later([mapper = mapper_, from, region_id, aborted = body.get_list<uint64_t>()] {
      mapper->remove(from, region_id, aborted);
    });
  }
  const std::lock_guard lock(mutex_);
  if (const auto entry = views_.find({region_id, from}); entry != views_.end()) entry->second = body.get<uint64_t>();
}

}  // namespace tutti
