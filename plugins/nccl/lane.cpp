#include "lane.h"

#include <utility>

namespace tutti::nccl {

void Lane::listen(int device, Handle& handle) { listener_ = vendor_.listen(device, handle); }

bool Lane::accept() {
  if (comm_ == nullptr && listener_) comm_ = vendor_.accept(*listener_);
  if (comm_ != nullptr && listener_) {
    vendor_.close_listener(*listener_);
    listener_.reset();
  }
  return comm_ != nullptr;
}

bool Lane::connect(int device, const Handle& peer_handle) {
  if (!peer_handle_) peer_handle_ = peer_handle;
  if (comm_ == nullptr) comm_ = vendor_.connect(device, *peer_handle_);
  return comm_ != nullptr;
}

// NCCL has no cancel. Like its own abort, this deregisters and closes with requests still posted.
bool Lane::close() noexcept {
  if (listener_) vendor_.close_listener(*listener_);
  listener_.reset();
  if (comm_ == nullptr) return true;
  for (Entry& entry : entries_) drop_own_registration(entry);
  for (const auto& [memory, registration] : registrations_) vendor_.deregister_memory(comm_, registration);
  registrations_.clear();
  return vendor_.close(direction_, std::exchange(comm_, nullptr));
}

uint64_t Lane::queue(const Transfer& transfer) {
  entries_[queued_ % depth] = {transfer};
  return queued_++;
}

void Lane::advance(uint64_t gate) {
  try {
    if (!failure_) post_queued(gate);
  } catch (const Failure& failure) {
    failure_ = failure;
  }
  try {
    if (!has_failed_test_) test_posted();
  } catch (const Failure& failure) {
    has_failed_test_ = true;
    if (!failure_) failure_ = failure;
  }
}

void Lane::post_queued(uint64_t gate) {
  for (; posted_ < queued_; ++posted_) {
    Entry& entry = entries_[posted_ % depth];
    if (entry.transfer.gate > gate) return;
    entry.request = vendor_.post(direction_, comm_, entry.transfer.data, entry.transfer.bytes, registration_for(entry));
    if (entry.request == nullptr) return;
  }
}

// Only ever the oldest: a plugin on a byte stream moves the data of whichever request is tested.
void Lane::test_posted() {
  for (; finished_ < posted_; ++finished_) {
    Entry& entry = entries_[finished_ % depth];
    const std::optional<size_t> bytes = vendor_.test(entry.request);
    if (!bytes) return;
    drop_own_registration(entry);
    Transfer& transfer = entry.transfer;
    if (direction_ == Direction::in) {
      if (transfer.is_exact ? *bytes != transfer.bytes : *bytes > transfer.bytes) {
        throw Failure(vendor_.description() + " received " + std::to_string(*bytes) + " bytes into a buffer for " +
                      std::to_string(transfer.bytes));
      }
      transfer.bytes = *bytes;
    }
    if (transfer.is_awaited) ++finished_and_awaited_;
  }
}

void* Lane::registration_for(Entry& entry) {
  const Transfer& transfer = entry.transfer;
  if (transfer.memory == nullptr) {
    if (!entry.own_registration) entry.own_registration = vendor_.register_memory(comm_, transfer.data, transfer.bytes);
    return *entry.own_registration;
  }
  if (const auto found = registrations_.find(transfer.memory); found != registrations_.end()) return found->second;
  void* registration = vendor_.register_memory(comm_, transfer.memory->data, transfer.memory->bytes);
  return registrations_[transfer.memory] = registration;
}

void Lane::drop_own_registration(Entry& entry) noexcept {
  if (entry.own_registration) vendor_.deregister_memory(comm_, *entry.own_registration);
  entry.own_registration.reset();
}

void Lane::forget(const tutti_net_memory* memory) noexcept {
  if (const auto node = registrations_.extract(memory)) vendor_.deregister_memory(comm_, node.mapped());
}

}  // namespace tutti::nccl
