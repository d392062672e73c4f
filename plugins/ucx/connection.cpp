// How a connection carries messages.
#include "connection.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tutti::ucx {
namespace {

// Less than Linux lets a new TCP socket buffer.
constexpr uint64_t most_unreceipted_bytes = 40 << 10;
constexpr size_t eager_overhead_bytes = sizeof(MessageFrame) + 32;
// The values of `loss_` that do not come from UCX.
constexpr ucs_status_t said_goodbye = UCS_ERR_NOT_CONNECTED, garbled = UCS_ERR_OUT_OF_RANGE;

bool has_landed(const Request& receive) {
  return receive.is_used && !receive.is_in_ucp && !receive.needs_confirmation && !receive.has_failed;
}

}  // namespace

bool Connection::send(const void* header, const void* data, size_t bytes, tutti_net_memory_t* memory, Request*& out) {
  out = nullptr;
  if (stage_ != Stage::open) throw Failure("the connection to " + peer_name_ + " is not open");
  if (bytes > most_message_bytes) throw Failure("a message of " + std::to_string(bytes) + " bytes exceeds 1 GiB");
  if (is_lost()) return report_loss_once_consumed();
  Request& request = sends_[started_sends_ % most_requests];
  if (request.is_used) return false;

  const bool is_rendezvous = bytes >= worker_.rendezvous_bytes() || (bytes != 0 && memory && memory->is_on_device);
  if (!is_rendezvous) eager_bytes_ += bytes + eager_overhead_bytes;
  const bool is_awaited = !is_rendezvous && eager_bytes_ - receipted_eager_bytes_ > most_unreceipted_bytes;
  request.frame.frame = {peer_id_, is_awaited ? Kind::awaited_message : Kind::message, started_sends_++,
                         inbox_.arrived()};
  std::memcpy(request.frame.header, header, TUTTI_NET_HEADER_BYTES);
  request.eager_bytes_so_far = eager_bytes_;
  request.is_send = true;
  request.needs_confirmation = is_rendezvous;

  ucp_request_param_t params = parameters(request, memory);
  params.flags = is_rendezvous ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER;
  track(request,
        ucp.am_send_nbx(main_.endpoint, active_message_id, &request.frame, sizeof request.frame, data, bytes, &params));
  finish_sends();
  request.is_used = finished_sends_ != started_sends_;
  if (request.is_used) out = &request;
  return true;
}

void Connection::finish_sends() {
  for (; finished_sends_ != started_sends_; ++finished_sends_) {
    Request& send = sends_[finished_sends_ % most_requests];
    const bool is_receipted = is_before(finished_sends_, receipted_sends_);
    if (send.is_in_ucp) return;
    if (send.needs_confirmation) {
      if (is_lost()) return;
      send.needs_confirmation = false;
      send_control(main_, send, Kind::confirmation, finished_sends_);
      if (send.is_in_ucp) return;
    } else if (!is_receipted && (is_lost() || send.frame.frame.kind == Kind::awaited_message)) {
      return;
    }
  }
}

void Connection::note_receipt(uint32_t arrived) {
  if (!is_before(receipted_sends_, arrived)) return;
  receipted_sends_ = arrived;
  // An older send has lost its slot, and then the count stays on the safe side.
  if (started_sends_ - arrived < most_requests) {
    receipted_eager_bytes_ = sends_[(arrived - 1) % most_requests].eager_bytes_so_far;
  }
}

void Connection::advance() {
  worker_.progress();
  if (stage_ == Stage::open) finish_sends();
  if (receipt_given_ != receipt_due_ && !is_before(inbox_.arrived(), receipt_due_) && !receipt_.is_in_ucp &&
      main_.endpoint && (!is_lost() || loss_ == said_goodbye)) {
    receipt_given_ = receipt_due_;
    send_control(main_, receipt_, Kind::receipt, 0);
  }
}

bool Connection::take(const MessageFrame& frame, const Payload& payload) noexcept {
  if (stage_ == Stage::closing) return false;
  has_news_ = true;
  note_receipt(frame.frame.arrived);
  switch (frame.frame.kind) {
    case Kind::hello:
      ++hellos_;
      return false;
    case Kind::hang_up:
      note_result(said_goodbye);
      return false;
    case Kind::receipt:
      return false;
    case Kind::confirmation:
      for (Request& receive : receives_) {
        if (receive.is_used && receive.frame.frame.number == frame.frame.number) receive.needs_confirmation = false;
      }
      return false;
    default:
      return file(frame, payload) && payload.data;
  }
}

bool Connection::file(const MessageFrame& frame, const Payload& payload) {
  try {
    if (!inbox_.add(frame, payload)) {
      note_result(garbled);
      return false;
    }
  } catch (const std::bad_alloc&) {
    note_result(UCS_ERR_NO_MEMORY);
    return false;
  }
  const uint32_t number = frame.frame.number;
  if (frame.frame.kind != Kind::message && !is_before(number, receipt_due_)) receipt_due_ = number + 1;
  if (frame.frame.kind == Kind::goodbye) goodbye_number_ = number;
  if (goodbye_number_ && is_before(*goodbye_number_, inbox_.arrived())) note_result(said_goodbye);
  return true;
}

const Arrival* Connection::deliverable() {
  const Arrival* oldest = inbox_.oldest();
  if (!oldest || oldest->frame.frame.kind == Kind::goodbye) return nullptr;
  if (is_lost()) return oldest->payload.is_rendezvous ? nullptr : oldest;
  // The caller may stop calling once it has the message, so the receipt must have left by then.
  const bool owes_receipt = oldest->frame.frame.kind == Kind::awaited_message &&
                            (receipt_.is_in_ucp || !is_before(oldest->frame.frame.number, receipt_given_));
  return owes_receipt ? nullptr : oldest;
}

bool Connection::report_loss_once_consumed() {
  if (worker_.progress() || deliverable()) return false;
  if (std::any_of(receives_.begin(), receives_.end(), has_landed)) return false;
  const auto is_untested = [&](const Request& send) {
    return send.is_used && is_before(send.frame.frame.number, finished_sends_);
  };
  if (std::any_of(sends_.begin(), sends_.end(), is_untested)) return false;
  if (loss_ == said_goodbye) throw PeerGone(peer_name_ + " closed the connection");
  if (loss_ == garbled) throw Failure(peer_name_ + " sent a damaged frame. All ranks must run the same Tutti");
  const std::string reason = "UCX lost " + peer_name_ + ": " + ucp.status_string(loss_);
  if (loss_ != UCS_ERR_CONNECTION_RESET && loss_ != UCS_ERR_ENDPOINT_TIMEOUT) throw Failure(reason);
  throw PeerGone(reason + ". Its process has ended, or the network between is down");
}

bool Connection::probe(tutti_net_message_t& out) {
  advance();
  const Arrival* arrival = deliverable();
  if (!arrival) return is_lost() && report_loss_once_consumed();
  const Payload& payload = arrival->payload;
  out = {arrival->frame.header, payload.bytes, payload.is_rendezvous ? nullptr : payload.data};
  // The inbox may move when another connection's thread makes progress.
  out.header = std::memcpy(shown_header_, out.header, TUTTI_NET_HEADER_BYTES);
  return true;
}

const Arrival& Connection::probed() {
  if (const Arrival* oldest = inbox_.oldest()) return *oldest;
  throw Failure("there is no message from " + peer_name_ + " to consume. Repeat probe until it gives OK");
}

bool Connection::receive(void* data, tutti_net_memory_t* memory, Request*& out) {
  out = nullptr;
  const Arrival& arrival = probed();
  const Payload payload = arrival.payload;
  if (payload.bytes == 0 || (!payload.is_rendezvous && !(memory && memory->is_on_device))) {
    if (payload.bytes != 0) std::memcpy(data, payload.data, payload.bytes);
    release();
    return true;
  }
  if (payload.is_rendezvous && is_lost()) return report_loss_once_consumed();
  const auto request = std::find_if(receives_.begin(), receives_.end(), [](const Request& r) { return !r.is_used; });
  if (request == receives_.end()) return false;
  *request = {.frame = arrival.frame, .is_used = true, .needs_confirmation = payload.is_rendezvous};
  inbox_.pop();
  ucp_request_param_t params = parameters(*request, memory);
  params.cb.recv_am = [](void* ucp_request, ucs_status_t status, size_t, void* receive) {
    on_completion(ucp_request, status, receive);
  };
  track(*request, ucp.am_recv_data_nbx(worker_.get(), payload.data, data, payload.bytes, &params));
  out = &*request;
  return true;
}

void Connection::release() {
  const Payload& payload = probed().payload;
  if (payload.is_rendezvous) throw Failure("a payload that probe did not show must be consumed by irecv");
  if (payload.data) ucp.am_data_release(worker_.get(), payload.data);
  inbox_.pop();
}

bool Connection::test(Request* request) {
  advance();
  const bool is_finished =
      request->is_send ? is_before(request->frame.frame.number, finished_sends_) : has_landed(*request);
  if (!is_finished) return is_lost() && report_loss_once_consumed();
  request->is_used = false;
  return true;
}

bool Connection::arm(int& fd, short& /*events*/) {
  if (!alarm_) alarm_.emplace(worker_.event_fd());
  fd = alarm_->fd();
  advance();
  if (std::exchange(has_news_, false) || is_lost() || deliverable()) return false;
  return worker_.arm(*alarm_) && !has_news_;
}

ucp_request_param_t Connection::parameters(Request& request, const tutti_net_memory_t* memory) const {
  ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                             UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                             .cb = {.send = on_completion},
                             .user_data = &request,
                             .memory_type = UCS_MEMORY_TYPE_HOST};
  if (memory && memory->context == worker_.context()) {
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    params.memh = memory->handle;
  }
  if (memory && memory->is_on_device) params.op_attr_mask &= ~UCP_OP_ATTR_FIELD_MEMORY_TYPE;
  return params;
}

void Connection::send_control(const Lane& lane, Request& request, Kind kind, uint32_t number) {
  request.frame.frame = {peer_id_, kind, number, inbox_.arrived()};
  ucp_request_param_t params = parameters(request, nullptr);
  // A frame that can be replied to makes UCX finish wiring, which needs the peer, instead of putting it off.
  params.flags = UCP_AM_SEND_FLAG_EAGER | (kind == Kind::hello ? UCP_AM_SEND_FLAG_REPLY : 0);
  track(request, ucp.am_send_nbx(lane.endpoint, active_message_id, &request.frame, sizeof(Frame), nullptr, 0, &params));
}

void Connection::track(Request& request, ucs_status_ptr_t started) {
  request.connection = this;
  request.is_in_ucp = UCS_PTR_IS_PTR(started);
  request.has_failed = UCS_PTR_IS_ERR(started);
  if (request.has_failed) note_result(UCS_PTR_STATUS(started));
  if (!request.is_in_ucp) return;
  ++requests_in_ucp_;
  // Work that UCX has only queued raises no event.
  worker_.wake_sleepers();
}

void Connection::note_result(ucs_status_t status) {
  has_news_ = true;
  if (!is_lost()) loss_ = status;
}

void Connection::on_completion(void* ucp_request, ucs_status_t status, void* request) noexcept {
  Request& completed = *static_cast<Request*>(request);
  completed.is_in_ucp = false;
  completed.has_failed = status != UCS_OK;
  --completed.connection->requests_in_ucp_;
  completed.connection->note_result(status);
  ucp.request_free(ucp_request);
}

}  // namespace tutti::ucx
