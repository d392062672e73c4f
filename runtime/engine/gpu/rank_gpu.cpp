#include "engine/gpu/rank_gpu.h"

#include "engine/gpu/fused_watch.h"

namespace tutti {
namespace {

// A kernel cannot wake the host, so this is how long it may take to notice a fault or an abort.
constexpr Duration look_interval = 10ms;

}  // namespace

RankGpu::RankGpu(Control& control, const Settings& settings, const Log& log)
    : control_(control),
      settings_{.uses_peers = settings.flag("TUTTI_GPU_PEERS"),
                .uses_network = settings.flag("TUTTI_GPU_NET"),
                .uses_stream_waits = settings.flag("TUTTI_GPU_STREAM_WAITS"),
                .most_fused_blocks = static_cast<uint32_t>(settings.number("TUTTI_GPU_BLOCKS"))},
      views_(control, log) {
  control.subscribe(Topic::gpu_position, [this](int from, Reader& body, Descriptor) {
    const std::lock_guard lock(mutex_);
    if (const auto found = watches_.find(body.get<uint64_t>()); found != watches_.end())
      found->second->on_position(from, body);
  });
  control.add_chore([this](std::vector<pollfd>&) { return do_chores(); });
  ++ranks_in_process_;
}

void RankGpu::bind(const device::Device& device) {
  std::call_once(is_bound_, [&] { views_.start_mapping(device_.emplace(device)); });
  if (device_ && device_ != device) {
    fail(TUTTI_ERROR_ARGUMENT, "the stream is on {}, but this rank works on {}. Give each GPU a rank of its own.",
         device.name(), device_->name());
  }
}

void RankGpu::add(uint64_t group_id, FusedWatch& watch) {
  const std::lock_guard lock(mutex_);
  watches_[group_id] = &watch;
  control_.wake();
}

void RankGpu::remove(uint64_t group_id) {
  const std::lock_guard lock(mutex_);
  watches_.erase(group_id);
}

Instant RankGpu::do_chores() {
  const std::lock_guard lock(mutex_);
  if (watches_.empty()) return Instant::max();
  if (const Instant now = Clock::now(); now >= next_look_) {
    for (const auto& [id, watch] : watches_) watch->look();
    next_look_ = now + look_interval;
  }
  return next_look_;
}

}  // namespace tutti
