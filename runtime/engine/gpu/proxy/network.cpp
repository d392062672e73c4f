#include "engine/gpu/proxy/network.h"

#include "engine/operation.h"

namespace tutti {

NetworkProxy::NetworkProxy(std::unique_ptr<ReductionLink> link, const ProxyPlace& slots) : link_(std::move(link)) {
  slots_.add(slots, slot_count);
}

void NetworkProxy::take(const KernelRequest& request) {
  Reduction& reduction = reductions_[request.channel];
  if (request.ask == kernels::gpu::Ask::filled) {
    reduction.is_ready = true;
  } else if (request.ask == kernels::gpu::Ask::release) {
    slots_.put(reduction.slot);
  } else {
    reduction = {request, {}, static_cast<bool>(request.to)};
    waiting_.push_back(&reduction);
  }
}

bool NetworkProxy::advance() {
  bool has_moved = false;
  // In order, so that the first always gets one.
  for (Reduction* reduction : waiting_) {
    if (reduction->is_ready || reduction->slot) continue;
    reduction->slot = slots_.take(true);
    if (!reduction->slot) break;
    reduction->request.answer(reduction->slot);
    has_moved = true;
  }
  if (waiting_.empty() || !waiting_.front()->is_ready) return has_moved;
  const Reduction& first = *waiting_.front();
  if (!transfers_) begin(first);
  const Progress progress = advance_all(*transfers_);
  if (progress == Progress::done) {
    transfers_.reset();
    waiting_.pop_front();
    first.request.answer(first.slot ? first.slot : first.request.to);
  }
  return has_moved || progress != Progress::none;
}

void NetworkProxy::begin(const Reduction& reduction) {
  const KernelRequest& request = reduction.request;
  const auto transfer = [&](bool is_send, const ProxyPlace& place) {
    return Transfer{.link = link_.get(),
                    .position = (is_send ? link_->sends : link_->receives).issued++,
                    .signature = signature_in(request.stamp, 0),
                    .from = place.for_link,
                    .to = place.for_link,
                    .bytes = request.bytes(),
                    .device_memory = place.device_memory,
                    .is_send = is_send,
                    .is_in_network = true};
  };
  transfers_ = {transfer(true, reduction.slot ? reduction.slot : request.from),
                transfer(false, reduction.slot ? reduction.slot : request.to)};
}

void NetworkProxy::abandon() noexcept {
  if (transfers_) abandon_all(*transfers_);
}

}  // namespace tutti
