#include "connection.h"

#include <cstring>
#include <tuple>
#include <utility>

namespace tutti::nccl {
namespace {

// Changes with the layout of invitations and slots.
constexpr uint64_t invitation_format = 0x7475'4E43'434C'0003;
// The comms fail one by one when the peer leaves, and another may still be delivering what it sent last.
constexpr auto quiet_before_failing = std::chrono::milliseconds(200);

// A request is no object, but a queue and a number in it. It is never null.
tutti_net_request_t* make_request(size_t queue, uint64_t number) {
  return reinterpret_cast<tutti_net_request_t*>((number + 1) * 8 + queue);
}
size_t queue_of(const tutti_net_request_t* request) { return reinterpret_cast<uint64_t>(request) % 8; }
uint64_t number_of(const tutti_net_request_t* request) { return reinterpret_cast<uint64_t>(request) / 8 - 1; }

}  // namespace

Connection::Connection(std::shared_ptr<Vendor> vendor, const Device& device, std::string peer_name,
                       Invitation& invitation)
    : vendor_(std::move(vendor)),
      peer_name_(std::move(peer_name)),
      slots_(std::make_unique<Slots>()),
      slot_memory_{slots_.get(), sizeof(Slots)},
      lanes_{{{*vendor_, device, Direction::out},
              {*vendor_, device, Direction::in},
              {*vendor_, device, Direction::out},
              {*vendor_, device, Direction::in}}} {
  invitation = {.format = invitation_format};
  lanes_[slots_in].listen(invitation.slots);
  lanes_[payloads_in].listen(invitation.payloads);
  for (size_t i = 0; i < Lane::depth; ++i) post_slot();
}

Connection::~Connection() {
  bool all_closed = true;
  for (Lane& lane : lanes_) all_closed &= lane.close();
  // A leak is better than a write into freed memory.
  if (!all_closed) std::ignore = slots_.release();
}

Connection::Invitation Connection::read_invitation(const void* data, size_t bytes) const {
  Invitation peer{};
  if (bytes == sizeof peer) std::memcpy(&peer, data, bytes);
  if (peer.format != invitation_format) {
    throw Failure(peer_name_ + " does not use this NCCL adapter. Install the same plugins and Tutti on every host");
  }
  return peer;
}

bool Connection::join(const Invitation& peer) {
  // All four are polled each time, since either side's connect may wait for the other's accept.
  bool is_ready = lanes_[slots_out].connect(peer.slots);
  is_ready &= lanes_[payloads_out].connect(peer.payloads);
  is_ready &= lanes_[slots_in].accept();
  is_ready &= lanes_[payloads_in].accept();
  return is_ready && greet();
}

// HPC-X's UCX layer completes a comm only with its first send, and cannot close one cleanly whose receiver still waits
// for that. So the first slot in each direction is a greeting. A failure is left to the calls that follow.
bool Connection::greet() {
  Lane& slots = lanes_[slots_out];
  if (slots.queued() == 0) slots.queue({&slots_->out[0], offsetof(Slot, payload), &slot_memory_});
  advance();
  return (consumed_slots_ > 0 && slots.finished() > 0) || slots.failure() || lanes_[slots_in].failure();
}

void Connection::post_slot() {
  Lane& lane = lanes_[slots_in];
  lane.queue({&slots_->in[lane.queued() % Lane::depth], sizeof(Slot), &slot_memory_});
}

void Connection::advance() {
  lanes_[slots_in].advance();
  if (consumed_slots_ == 0 && lanes_[slots_in].finished() > 0) release();  // The greeting.
  lanes_[payloads_in].advance();
  lanes_[slots_out].advance();
  lanes_[payloads_out].advance(lanes_[slots_out].finished());
}

// Called where the answer would be AGAIN.
void Connection::report_failure_when_due() {
  const Failure* failure = nullptr;
  uint64_t finished = 0, finished_requests = 0;
  for (const Lane& lane : lanes_) {
    // A failure of this side's own says more than the peer's reaction to it.
    if (lane.failure() && (failure == nullptr || failure->is_peer_gone)) failure = &*lane.failure();
    finished += lane.finished() + lane.finished_flushes();
    finished_requests += lane.finished_and_awaited();
  }
  if (failure == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (std::exchange(finished_at_last_change_, finished) != finished) last_change_ = now;
  if (now - last_change_ < quiet_before_failing) return;
  const bool has_leftovers = consumed_slots_ < lanes_[slots_in].finished() || reported_requests_ < finished_requests;
  if (failure->is_peer_gone && has_leftovers) return;
  throw Failure("on the connection to " + peer_name_ + ", " + failure->what(), failure->is_peer_gone);
}

uint64_t Connection::finished_in(size_t queue) const {
  return queue == flushes ? lanes_[payloads_in].finished_flushes() : lanes_[queue].finished();
}

tutti_net_request_t* Connection::request_unless_finished(Queue queue, uint64_t number) {
  if (finished_in(queue) <= number) return make_request(queue, number);
  ++reported_requests_;
  return nullptr;
}

bool Connection::send(const void* header, const void* data, size_t bytes, const tutti_net_memory* memory,
                      tutti_net_request_t*& request) {
  const bool is_eager = bytes == 0 || (bytes <= most_eager_bytes && !is_on_device(memory));
  Lane &slots = lanes_[slots_out], &payloads = lanes_[payloads_out];
  const auto has_room = [&] { return !slots.is_full() && (is_eager || !payloads.is_full()); };
  if (!has_room()) advance();
  if (!has_room()) {
    report_failure_when_due();
    return false;
  }
  Slot& slot = slots_->out[slots.queued() % Lane::depth];
  std::memcpy(slot.header, header, sizeof slot.header);
  slot.payload_bytes = bytes;
  slot.is_eager = is_eager;
  if (is_eager && bytes > 0) std::memcpy(slot.payload, data, bytes);
  const size_t slot_bytes = offsetof(Slot, payload) + (is_eager ? bytes : 0);
  uint64_t number = slots.queue({.data = &slot, .bytes = slot_bytes, .memory = &slot_memory_, .is_awaited = is_eager});
  slots.advance();
  if (!is_eager) {
    // The payload waits for its header, so that a finished payload is a finished message.
    number = payloads.queue({const_cast<void*>(data), bytes, memory, /*gate=*/number + 1, /*is_awaited=*/true});
    payloads.advance(slots.finished());
  }
  request = request_unless_finished(is_eager ? slots_out : payloads_out, number);
  return true;
}

const Connection::Slot& Connection::oldest_slot() const {
  if (consumed_slots_ == lanes_[slots_in].finished()) throw Failure("there is no message to consume; probe first");
  return slots_->in[consumed_slots_ % Lane::depth];
}

bool Connection::probe(tutti_net_message_t& message) {
  advance();
  if (consumed_slots_ == lanes_[slots_in].finished()) {
    report_failure_when_due();
    return false;
  }
  const Slot& slot = oldest_slot();
  const bool is_eager = slot.is_eager != 0;
  const size_t slot_bytes = offsetof(Slot, payload) + (is_eager ? slot.payload_bytes : 0);
  // HPC-X's UCX layer reports the size of the buffer, not that of the message.
  const size_t reported_bytes = lanes_[slots_in].transfer(consumed_slots_).bytes;
  if ((reported_bytes != slot_bytes && reported_bytes != sizeof(Slot)) ||
      (is_eager && slot.payload_bytes > most_eager_bytes)) {
    throw Failure("a message from " + peer_name_ + " does not have the length that it states");
  }
  message = {slot.header, slot.payload_bytes, is_eager ? slot.payload : nullptr};
  return true;
}

bool Connection::receive(void* data, const tutti_net_memory* memory, tutti_net_request_t*& request) {
  const Slot& slot = oldest_slot();
  Lane& payloads = lanes_[payloads_in];
  request = nullptr;
  if (slot.is_eager != 0) {
    if (slot.payload_bytes > 0 && is_on_device(memory)) {
      throw Failure("a payload that probe showed cannot be received into GPU memory. Copy it and call release");
    }
    if (slot.payload_bytes > 0) std::memcpy(data, slot.payload, slot.payload_bytes);
  } else {
    if (payloads.is_full()) advance();
    if (payloads.is_full()) {
      report_failure_when_due();
      return false;
    }
    const uint64_t number = payloads.queue(
        {.data = data, .bytes = slot.payload_bytes, .memory = memory, .is_awaited = true, .is_exact = true});
    payloads.advance();
    request = request_unless_finished(payloads_in, number);
  }
  release();
  return true;
}

void Connection::release() {
  oldest_slot();
  ++consumed_slots_;
  post_slot();
  lanes_[slots_in].advance();
}

bool Connection::flush(void* data, size_t bytes, const tutti_net_memory* memory, tutti_net_request_t*& request) {
  request = nullptr;
  if (bytes == 0 || !is_on_device(memory)) return true;
  Lane& payloads = lanes_[payloads_in];
  const bool has_started = payloads.flush(data, bytes, *memory);
  payloads.advance();
  if (has_started) {
    request = request_unless_finished(flushes, payloads.started_flushes() - 1);
  } else {
    report_failure_when_due();
  }
  return has_started;
}

bool Connection::test(const tutti_net_request_t* request) {
  advance();
  if (finished_in(queue_of(request)) > number_of(request)) {
    ++reported_requests_;
    return true;
  }
  report_failure_when_due();
  return false;
}

void Connection::forget(const tutti_net_memory* memory) noexcept {
  for (Lane& lane : lanes_) lane.forget(memory);
}

void Connection::deregister_all() noexcept {
  for (Lane& lane : lanes_) lane.deregister_all();
}

}  // namespace tutti::nccl
