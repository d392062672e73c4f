#include "engine/gpu/group_memory.h"

#include <cstring>

#include "device/pinned_words.h"

namespace tutti {

using namespace kernels::gpu;

namespace {

size_t page_bytes_for(size_t ranks) { return sizeof(StatusPage) + ranks * sizeof(PeerPage); }

}  // namespace

GroupMemory::GroupMemory(const device::Device& own_device, int rank, int size, const Inboxes& own_inboxes)
    : device(own_device),
      inboxes(own_inboxes),
      page_(device, page_bytes_for(size)),
      ledger_(device, ledger_bytes(size), device::DeviceMemory::Use::own),
      view_{reinterpret_cast<StatusPage*>(page_.for_device()), reinterpret_cast<Ledger*>(ledger_.data()),
            static_cast<uint32_t>(rank), static_cast<uint32_t>(size)},
      order_(device.create_order()) {
  std::memset(page_.for_host(), 0, page_bytes_for(size));
  device.clear(ledger_.data(), ledger_bytes(size));
  if (inboxes.bytes != 0)
    device.clear(shared_.emplace(device, inboxes.bytes, device::DeviceMemory::Use::polled).data(),
                 inboxes.cleared_bytes);
  tally_->status_ = &status();
}

GroupMemory::~GroupMemory() {
  const std::lock_guard lock(tally_->mutex_);
  tally_->last_ = device::read(std::exchange(tally_->status_, nullptr)->abandonment);
}

uint64_t GroupMemory::Tally::abandonment() const {
  const std::lock_guard lock(mutex_);
  return status_ != nullptr ? device::read(status_->abandonment) : last_;
}

bool GroupMemory::Tally::is_final() const {
  const std::lock_guard lock(mutex_);
  return status_ == nullptr;
}

}  // namespace tutti
