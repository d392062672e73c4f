#include "engine/communicator.h"

#include "engine/gpu/gpu_group.h"
#include "engine/gpu/rank_gpu.h"
#include "health/watchdog.h"
#include "support/interrupt.h"

namespace tutti {

Communicator::Communicator(Services& services, Membership membership)
    : services_(services),
      group_(std::move(membership)),
      monitor_(group_, services.health, services.watchdog, services.control, services.roster, services.progress),
      sequencer_(monitor_, services.mesh.doorbell()),
      links_(services.mesh, group_),
      workspace_{monitor_,     sequencer_,       links_,
                 services.log, services.scratch, PlanCache(services.planning, services.log, group_, services.mesh)},
      mailbox_(std::make_shared<Mailbox>(monitor_, links_, services.mailboxes)) {
  services_.health.add(group_);
  try {
    services_.mailboxes.add(group_.id, *mailbox_);
  } catch (...) {
    services_.health.remove(group_);
    throw;
  }
}

Communicator::~Communicator() {
  mailbox_->close();
  gpu_.reset();
  services_.gpu.forget(group_.id);
  services_.health.remove(group_);
}

void Communicator::fail(const Error& cause) {
  monitor_.fail(cause);
  if (is_on_gpu_) gpu_->close_to_replays();
}

void Communicator::abort(const Error& cause) {
  services_.health.abort(group_, cause);
  if (is_on_gpu_) gpu_->close_to_replays();
}

void Communicator::leave(const Error& cause, const std::string& farewell) {
  services_.health.leave(group_, cause, farewell);
  if (is_on_gpu_) gpu_->close_to_replays();
}

void Communicator::await_end_of_calls() {
  for (Waiter waiter(services_.progress, Runner::caller); !sequencer_.have_all_ended();) {
    if (!waiter.has_spun()) continue;
    if (waiter.waited() > check_interval_of_waits) check_interrupt();
    if (waiter.waited() > monitor_.timeout()) {
      tutti::fail(TUTTI_ERROR_TIMEOUT,
                  "Group \"{}\" still has a call queued on a stream of rank {} after {} s (TUTTI_TIMEOUT). Let the "
                  "calls before it end.",
                  group_.name, group_.rank, to_seconds(monitor_.timeout()));
    }
    waiter.rest([](WakeSources&) {});
  }
  finish_gpu_calls();
}

void Communicator::finish_gpu_calls() {
  if (is_on_gpu_) gpu_->launcher()->finish();
}

void Communicator::confirm_last_calls(Duration patience) {
  const Instant start = Clock::now();
  std::vector<int> receivers;
  group_.links().for_each(Lane::collective, [&](int peer, const Link& link) {
    if (link.sends.issued != 0) receivers.push_back(peer);
  });
  services_.watchdog.prober().confirm_last_call(group_, receivers, patience);
  if (is_on_gpu_) gpu_->confirm_last_call(patience - (Clock::now() - start));
}

GpuGroup& Communicator::on_gpu(const device::Device& device) {
  std::call_once(has_gpu_, [&] {
    gpu_ = std::make_unique<GpuGroup>(*this, device);
    is_on_gpu_ = true;
  });
  return *gpu_;
}

void Communicator::await_replays() noexcept {
  if (is_on_gpu_) gpu_->await_replays();
}

}  // namespace tutti
