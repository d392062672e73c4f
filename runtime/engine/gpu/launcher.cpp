#include "engine/gpu/launcher.h"

#include "device/backoff.h"
#include "device/deferred_work.h"
#include "engine/gpu/rank_gpu.h"
#include "support/mpi_progress.h"

namespace tutti {

using namespace kernels::gpu;

namespace {

// How long the kernels of a failed group get to leave, after the network has let go of their buffers.
constexpr Duration abort_patience = 500ms;

}  // namespace

KernelLauncher::KernelLauncher(Communicator& communicator, std::shared_ptr<GroupMemory> memory,
                               std::shared_ptr<GroupProxy> proxy)
    : communicator_(&communicator),
      device_(memory->device),
      status_(memory->status()),
      tally_(memory->tally()),
      running_(std::make_unique<Running>(Running{std::move(memory)})),
      proxy_(std::move(proxy)) {}

void KernelLauncher::launch_collective(Launch& launch, CollectiveOrder& order, Sequencer::Entry& entry, Target target) {
  if (target.is_captured) {
    has_had_graphs_ = true;
    show_refusals();
    const std::lock_guard in_order(launch_mutex_);
    order.slot = call_slots / 2 + captured_collectives_++ % (call_slots / 2);
    capture(launch, target.native, running_->memory->order());
    return entry.end_as_capture();
  }
  const std::lock_guard in_order(launch_mutex_);
  order.direct_number = launched_collectives_ + 1;
  order.slot = order.direct_number % (call_slots / 2);
  if (!launch.held.empty()) {
    const std::lock_guard lock(mutex_);
    running_->collectives.emplace_back(order.direct_number, std::move(launch.held));
  }
  const Position position = entry.place_on_gpu();
  order.position = position.numbers + 1;
  order.refusals = position.refusals;
  order.host_mark = (position.numbers - position.refusals) % ((1U << Stamp::host_calls().bits) - 1) + 1;
  try {
    device_.launch(target.native, launch.blocks, launch.argument, running_->memory->order());
  } catch (...) {
    // The other ranks would wait for the call, and a replay that never waits would not see the abort, and pass for it.
    fail(current_error());
    communicator_->sequencer().refuse({});
    throw;
  }
  launched_collectives_ = order.direct_number;
  const std::lock_guard lock(mutex_);
  proxy_->set_expectant(true);
}

void KernelLauncher::launch_alone(Launch& launch, Sequencer::Entry& entry, Target target) {
  const std::lock_guard in_order(launch_mutex_);
  if (launch.argument.work.count != 0) {
    if (target.is_captured) device_.keep_with_graph(target.native, running_->memory);
    device_.launch(target.native, launch.blocks, launch.argument, running_->memory->order());
  }
  if (target.is_captured) return entry.end_as_capture();
  entry.place_on_gpu();
}

void KernelLauncher::launch_batch(Launch& launch, Receipt& receipt, Target target) {
  if (target.is_captured) return capture(launch, target.native, nullptr);
  std::list<Batch> batch;
  batch.push_back({&receipt, std::move(launch.held)});
  try {
    device_.launch(target.native, launch.blocks, launch.argument);
  } catch (...) {
    fail(current_error());
    throw;
  }
  const std::lock_guard lock(mutex_);
  // Its receipt is then at hand for the next batch, where the watch would leave it for milliseconds.
  if (!running_->batches.empty() && device::read(running_->batches.front().receipt->has_ended) != 0) {
    running_->batches.pop_front();
    ++ended_batches_;
  }
  running_->batches.splice(running_->batches.end(), batch);
  proxy_->set_expectant(true);
}

void KernelLauncher::capture(Launch& launch, void* native, device::Order* order) {
  has_captured_ = true;
  device_.keep_with_graph(native, running_->memory, graphs_, std::move(launch.held));
  device_.launch(native, launch.blocks, launch.argument, order);
  const std::lock_guard lock(mutex_);
  proxy_->set_expectant(true);
}

void KernelLauncher::show_refusals() {
  const std::lock_guard lock(refusals_mutex_);
  const uint64_t refusals = communicator_->sequencer().refusals();
  if (!has_had_graphs_ || refusals == shown_refusals_) return;
  device_.transfer(reinterpret_cast<std::byte*>(running_->memory->view().ledger) + offsetof(Ledger, refusals),
                   &refusals, sizeof refusals);
  shown_refusals_ = refusals;
}

GpuLane::Completed KernelLauncher::completed() const {
  return {device::read(status_.completed_direct_calls), device::read(status_.completed_replays)};
}

bool KernelLauncher::has_collectives_left() const {
  const uint64_t launched = launched_collectives_;
  return device::read(status_.ended_direct_calls) < launched;
}

size_t KernelLauncher::Running::drop_ended() {
  const uint64_t ended = device::read(memory->status().ended_direct_calls);
  while (!collectives.empty() && collectives.front().first <= ended) collectives.pop_front();
  return batches.remove_if([](const Batch& batch) { return device::read(batch.receipt->has_ended) != 0; });
}

bool KernelLauncher::reap() {
  const std::lock_guard lock(mutex_);
  ended_batches_ += running_->drop_ended();
  const bool has_work_left = !running_->batches.empty() || has_collectives_left();
  if (!has_work_left && graphs_.use_count() == 1) proxy_->set_expectant(false);
  return has_work_left;
}

uint64_t KernelLauncher::ended_calls() const {
  const std::lock_guard lock(mutex_);
  return ended_batches_ + device::read(status_.ended_direct_calls);
}

void KernelLauncher::fail(const Error& cause) {
  const std::lock_guard lock(mutex_);
  if (communicator_ == nullptr) return;
  communicator_->monitor().fail(cause);
  device::publish(status_.is_closed, 1);
}

void KernelLauncher::abort() noexcept {
  const std::lock_guard lock(mutex_);
  if (std::exchange(is_aborted_, true)) return;
  if (communicator_->group().has_failed()) cause_ = communicator_->group().cause();
  if (has_collectives_left() || graphs_.use_count() > 1 || communicator_->group().has_failed())
    communicator_->services().gpu.views().note_abort(communicator_->group().id);
  device::publish(status_.is_closed, 1);
  if (!proxy_->is_engaged()) device::publish(status_.is_aborted, 1);
}

void KernelLauncher::finish() {
  Stopwatch since_abort;
  for (device::Backoff backoff; reap() && !has_late_kernels_; backoff.pause()) {
    advance_mpi();
    if (backoff.waited() > 20ms) communicator_->monitor().check_interrupt();
    if (device::read(status_.is_aborted) != 0 && since_abort.lap() > abort_patience) has_late_kernels_ = true;
  }
}

void KernelLauncher::close() noexcept {
  abort();
  proxy_->close();
  const bool has_work_left = reap();
  const std::lock_guard lock(mutex_);
  is_cut_short_ = has_work_left;
  if (is_cut_short_) leave_to_late_kernels();
  running_.reset();
  proxy_.reset();
  communicator_ = nullptr;
}

// They are still behind other work on their streams, and will look at the group's memory when they start.
// Without a thread, it is never given back.
void KernelLauncher::leave_to_late_kernels() {
  device::aside([running = running_.release(), launched = launched_collectives_.load()] {
    for (Duration pause = 1ms;
         device::read(running->memory->status().ended_direct_calls) < launched || !running->batches.empty();
         pause = std::min<Duration>(2 * pause, 10s)) {
      std::this_thread::sleep_for(pause);
      running->drop_ended();
    }
    std::unique_ptr<Running>(running).reset();
  });
}

uint64_t KernelLauncher::abandonment() const {
  const std::lock_guard lock(mutex_);
  return tally_->abandonment() + (is_cut_short_ ? uint64_t{1} << 63 : 0);
}

void KernelLauncher::throw_cause() const {
  const std::lock_guard lock(mutex_);
  // Through the group, which notes that its failure was told.
  if (communicator_ != nullptr) communicator_->group().check();
  throw cause_;
}

}  // namespace tutti
