#include "lane.h"

#include <utility>

namespace tutti::nccl {

void Lane::listen(Handle& handle) { listener_ = vendor_.listen(device_, handle); }

bool Lane::accept() {
  if (comm_ == nullptr && listener_) comm_ = vendor_.accept(*listener_);
  if (comm_ != nullptr && listener_) {
    vendor_.close_listener(*listener_);
    listener_.reset();
  }
  return comm_ != nullptr;
}

bool Lane::connect(const Handle& peer_handle) {
  if (!peer_handle_) peer_handle_ = peer_handle;
  if (comm_ == nullptr) comm_ = vendor_.connect(device_, *peer_handle_);
  return comm_ != nullptr;
}

// NCCL has no cancel. Like its own abort, this deregisters and closes with requests still posted.
bool Lane::close() noexcept {
  if (listener_) vendor_.close_listener(*listener_);
  listener_.reset();
  if (comm_ == nullptr) return true;
  deregister_all();
  return vendor_.close(direction_, std::exchange(comm_, nullptr));
}

uint64_t Lane::queue(const Transfer& transfer) {
  entries_[queued_ % depth] = {transfer, {transfer.data, transfer.bytes}};
  return queued_++;
}

void Lane::advance(uint64_t gate) {
  try {
    if (!failure_) post_queued(gate);
  } catch (const Failure& failure) {
    failure_ = failure;
  }
  try {
    if (has_failed_test_) return;
    test_flushes();
    test_posted();
  } catch (const Failure& failure) {
    has_failed_test_ = true;
    if (!failure_) failure_ = failure;
  }
}

void Lane::post_queued(uint64_t gate) {
  for (; posted_ < queued_; ++posted_) {
    Entry& entry = entries_[posted_ % depth];
    const Transfer& transfer = entry.transfer;
    if (transfer.gate > gate) return;
    void* registration = registrations_.of(comm_, transfer.memory != nullptr ? *transfer.memory : entry.own_memory);
    entry.request = vendor_.post(direction_, comm_, transfer.data, transfer.bytes, registration);
    if (entry.request == nullptr) return;
  }
}

// Only ever the oldest: a plugin on a byte stream moves the data of whichever request is tested.
void Lane::test_posted() {
  for (; finished_ < posted_; ++finished_) {
    Entry& entry = entries_[finished_ % depth];
    const std::optional<size_t> bytes = vendor_.test(entry.request);
    if (!bytes) return;
    Transfer& transfer = entry.transfer;
    if (transfer.memory == nullptr) forget(&entry.own_memory);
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

bool Lane::flush(void* data, size_t bytes, const tutti_net_memory& memory) {
  if (has_failed_test_ || started_flushes_ - finished_flushes_ == depth) return false;
  try {
    flushes_[started_flushes_ % depth] = vendor_.flush(comm_, data, bytes, registrations_.of(comm_, memory));
  } catch (const Failure& failure) {
    if (!failure_) failure_ = failure;
    return false;
  }
  ++started_flushes_;
  return true;
}

void Lane::test_flushes() {
  for (; finished_flushes_ < started_flushes_; ++finished_flushes_) {
    void* request = flushes_[finished_flushes_ % depth];
    if (request != nullptr && !vendor_.test(request)) return;
    ++finished_and_awaited_;
  }
}

}  // namespace tutti::nccl
