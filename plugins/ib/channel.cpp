#include "channel.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace tutti::ib {
namespace {

constexpr uint32_t polls_per_port_check = 4096;
constexpr std::chrono::seconds ping_interval{1};

// How both sides cut a long payload. Each stripe takes its own lane.
struct Stripes {
  Stripes(size_t payload_bytes, size_t lanes) {
    const size_t wanted = std::clamp<size_t>(payload_bytes / least_stripe_bytes, 1, lanes);
    bytes = ((payload_bytes + wanted - 1) / wanted + 63) / 64 * 64;
    count = (payload_bytes + bytes - 1) / bytes;
  }
  size_t bytes;
  uint32_t count;
};

void require_sense(bool makes_sense) {
  if (!makes_sense) throw Failure("it broke the protocol. Run the same build on every rank");
}

void start(Request& request, uint32_t parts) {
  request.is_active = true;
  request.parts_left = parts;
  request.is_granted = request.reads_inbox = false;
  request.posted_bytes = request.sender_bit = 0;
}

}  // namespace

// ---- Sending ----

Request* Channel::find_idle(uint16_t first) {
  for (size_t i = first; i < first + most_requests; ++i) {
    if (!requests_[i].is_active) return &requests_[i];
  }
  return nullptr;
}

bool Channel::send(const void* header, const void* data, size_t bytes, const Memory* memory, Request*& request) {
  if (bytes > most_message_bytes) throw Failure(std::to_string(bytes) + " bytes exceed max_message_bytes");
  const bool is_offer = bytes > eager_bytes || (bytes != 0 && memory && memory->is_on_device());
  Record record{.bytes = static_cast<uint32_t>(bytes), .is_offer = is_offer, .first_lane = next_lane_};
  const auto can_post = [&] { return is_open() && credit_ >= record.slots() && path_.can_notify(); };
  if (!can_post()) advance();
  if (!can_post()) return wait_or_throw();

  request = nullptr;
  Record& staged = path_.mailbox().outbox.at(next_slot_out_);
  if (is_offer) {
    request = find_idle(first_send);
    if (!request) return false;
    request->payload.assign(data, bytes, memory, 0);
    start(*request, Stripes(bytes, path_.lane_count()).count);
    request->first_lane = next_lane_;
    next_lane_ = (next_lane_ + request->parts_left) % path_.lane_count();
    record.send_index = ticket_of(*request);
  } else if (bytes != 0) {
    std::memcpy(reinterpret_cast<std::byte*>(&staged + 1), data, bytes);
  }
  std::memcpy(record.header, header, sizeof record.header);
  staged = record;
  path_.notify(Notice{Notice::record}, &staged, record.written_bytes(),
               offsetof(Mailbox, inbox) + Ring::offset_of(next_slot_out_));
  sent_bytes_[0] += record.written_bytes();
  next_slot_out_ += record.slots();
  credit_ -= record.slots();
  // Registering here overlaps with the wait for the grant.
  for (size_t i = 0; request && i < request->parts_left; ++i) {
    const size_t rail = path_.rail_of(request->first_lane + i);
    request->payload.region(rail, path_.rails()[rail]->port());
  }
  return true;
}

void Channel::post_stripes(Request& send) {
  const Grant& grant = path_.mailbox().grants_in[ticket_of(send)];
  const size_t total = send.payload.bytes();
  const Stripes stripes(total, path_.lane_count());
  while (send.posted_bytes < total) {
    const size_t stripe = send.posted_bytes / stripes.bytes;
    const size_t lane = (send.first_lane + stripe) % path_.lane_count(), rail_index = path_.rail_of(lane);
    if (!path_.lane(lane).has_room()) return;
    const Rail& rail = *path_.rails()[rail_index];
    const size_t left = std::min((stripe + 1) * stripes.bytes, total) - send.posted_bytes;
    const uint32_t bytes =
        std::min<size_t>({left, rail.own_address().max_write_bytes, rail.peer_address().max_write_bytes});
    const uint32_t key = send.payload.region(rail_index, rail.port()).lkey;
    Work work{.local = {send.payload.address() + send.posted_bytes, bytes, key},
              .remote_address = grant.address + send.posted_bytes,
              .remote_key = grant.keys[rail_index]};
    if (bytes == left) {
      work.notice = {Notice::stripe, static_cast<uint16_t>(grant.receive_index)};
      work.ticket = ticket_of(send);
    }
    path_.lane(lane).post(work);
    send.posted_bytes += bytes;
    sent_bytes_[rail_index] += bytes;
  }
  sends_to_post_ &= ~(1U << ticket_of(send));
}

// ---- Receiving ----

const Record& Channel::oldest_record() {
  if (unread_records_ == 0) throw Failure("there is no message to consume. Call probe until it gives OK");
  const Record& record = path_.mailbox().inbox.at(oldest_slot_in_);
  require_sense(record.is_offer ? record.bytes != 0 && record.send_index < most_requests : record.bytes <= eager_bytes);
  return record;
}

bool Channel::probe(tutti_net_message_t& message) {
  advance();
  if (unread_records_ == 0) return wait_or_throw();
  const Record& record = oldest_record();
  message = {record.header, record.bytes, record.is_offer ? nullptr : &record + 1};
  return true;
}

void Channel::consume(const Record& record) {
  received_bytes_[0] += record.written_bytes();
  oldest_slot_in_ += record.slots();
  owed_credit_ += record.slots();
  --unread_records_;
  return_credit();
}

void Channel::return_credit() {
  if (owed_credit_ < credit_batch || inbox_readers_ != 0 || !is_open() || said_goodbye_ || !path_.can_notify()) return;
  path_.notify(Notice{Notice::credit, static_cast<uint16_t>(owed_credit_)});
  owed_credit_ = 0;
}

void Channel::release() {
  const Record& record = oldest_record();
  if (record.is_offer) throw Failure("a payload that has not arrived cannot be released. Call irecv");
  consume(record);
}

bool Channel::receive(void* data, const Memory* memory, Request*& request) {
  const Record& record = oldest_record();
  request = nullptr;
  if (!record.is_offer && (record.bytes == 0 || !memory || !memory->is_on_device())) {
    if (record.bytes != 0) std::memcpy(data, &record + 1, record.bytes);
    consume(record);
    return true;
  }
  if (!failure_.empty()) throw Failure(failure_);
  if (record.is_offer && peer_has_left_) throw PeerGone("it has closed the connection in mid-message");
  Rail& rail = *path_.rails().front();
  if (!(record.is_offer ? path_.can_notify() : rail.loopback().has_room())) return false;
  request = find_idle(first_receive);
  if (!request) return false;
  request->payload.assign(data, record.bytes, memory, writable);
  if (record.is_offer) {
    grant(record, *request);
  } else {
    // The CPU cannot write GPU memory, so the adapter does the copy.
    start(*request, 1);
    request->reads_inbox = true;
    ++inbox_readers_;
    rail.loopback().post({.local = {reinterpret_cast<uintptr_t>(&record + 1), record.bytes, rail.mailbox_local_key()},
                          .remote_address = request->payload.address(),
                          .remote_key = memory->on(rail.port())->rkey,
                          .ticket = ticket_of(*request)});
  }
  consume(record);
  return true;
}

void Channel::grant(const Record& offer, Request& request) {
  start(request, Stripes(offer.bytes, path_.lane_count()).count);
  request.sender_bit = 1U << offer.send_index;
  request.first_lane = offer.first_lane;
  const uint32_t index = ticket_of(request) - first_receive;
  Grant& grant = path_.mailbox().grants_out[index];
  grant = {request.payload.address(), index};
  for (size_t i = 0; i < request.parts_left; ++i) {
    const size_t rail = path_.rail_of(offer.first_lane + i);
    grant.keys[rail] = request.payload.region(rail, path_.rails()[rail]->port()).rkey;
  }
  path_.notify(Notice{Notice::grant, offer.send_index}, &grant, sizeof grant,
               offsetof(Mailbox, grants_in) + offer.send_index * sizeof grant);
}

void Channel::count_stripes(const Request& receive) {
  const size_t total = receive.payload.bytes();
  const Stripes stripes(total, path_.lane_count());
  for (size_t i = 0; i < stripes.count; ++i)
    received_bytes_[path_.rail_of(receive.first_lane + i)] += std::min(stripes.bytes, total - i * stripes.bytes);
}

// A PCI read does not pass the writes before it, so once each adapter has read a byte back, the GPU has them all.
bool Channel::flush(void* data, size_t bytes, const Memory* memory, Request*& request) {
  request = nullptr;
  if (bytes == 0 || !memory || !memory->is_on_device()) return true;
  memory->require_within(data, bytes);
  advance();
  if (!failure_.empty()) throw Failure(failure_);
  const auto& rails = path_.rails();
  if (!std::all_of(rails.begin(), rails.end(), [](auto& rail) { return rail->loopback().has_room(); })) return false;
  request = find_idle(first_flush);
  if (!request) return false;
  start(*request, rails.size());
  for (const auto& rail : rails) {
    rail->loopback().post(
        {.local = {reinterpret_cast<uintptr_t>(path_.mailbox().discard), 1, rail->mailbox_local_key()},
         .remote_address = reinterpret_cast<uintptr_t>(data),
         .remote_key = memory->on(rail->port())->rkey,
         .ticket = ticket_of(*request),
         .is_read = true});
  }
  return true;
}

// ---- Progress ----

// Keeps a failure instead of throwing it, because what arrived before it is still good.
void Channel::advance() {
  if (!failure_.empty()) return;
  try {
    for (const auto& rail : path_.rails()) poll(*rail);
    if (!is_open() || said_goodbye_) return;
    for (unsigned waiting = sends_to_post_; waiting != 0; waiting &= waiting - 1) {
      post_stripes(requests_[__builtin_ctz(waiting)]);
    }
    return_credit();
    if (++polls_ % polls_per_port_check == 0) check_health();
  } catch (const Failure& failure) {
    failure_ = failure.what();
  }
}

// An adapter notices a dead peer only when it sends, so a request that waits for the peer sends it nothing, regularly.
void Channel::check_health() {
  for (const auto& rail : path_.rails()) rail->check_events();
  const auto now = std::chrono::steady_clock::now();
  const auto is_waiting = [](const Request& request) { return request.parts_left != 0; };
  if (now - last_ping_ < ping_interval || !path_.can_notify() ||
      std::none_of(requests_.begin(), requests_.end(), is_waiting))
    return;
  path_.lane(0).post({});
  last_ping_ = now;
}

void Channel::poll(Rail& rail) {
  while (const std::optional<Event> event = rail.poll()) {
    has_news_ = true;
    if (event->notice) take_notice(*event->notice);
    if (event->ticket != WorkId::no_ticket) take_ticket(event->ticket);
  }
}

void Channel::take_notice(Notice notice) {
  switch (notice.kind) {
    case Notice::record:
      return require_sense(++unread_records_ <= slot_count);
    case Notice::credit:
      credit_ += notice.value;
      return require_sense(credit_ <= slot_count);
    case Notice::grant:
      require_sense(notice.value < most_requests && requests_[notice.value].is_active);
      requests_[notice.value].is_granted = true;
      sends_to_post_ |= 1U << notice.value;
      return;
    case Notice::stripe:
      require_sense(notice.value < most_requests && requests_[first_receive + notice.value].parts_left != 0);
      --requests_[first_receive + notice.value].parts_left;
      return;
    case Notice::goodbye:
      peer_has_left_ = true;
      // The peer may be gone before its adapter has acknowledged the last stripes.
      for (size_t i = 0; i < most_requests; ++i) {
        if (requests_[i].is_granted && !(notice.value >> i & 1)) requests_[i].parts_left = 0;
      }
      return;
  }
  require_sense(false);
}

void Channel::take_ticket(uint16_t ticket) {
  if (ticket == goodbye_ticket) {
    goodbye_arrived_ = true;
  } else if (Request& request = requests_[ticket]; request.parts_left != 0) {
    --request.parts_left;
    inbox_readers_ -= request.reads_inbox;
  }
}

bool Channel::has_finished_request() const {
  return std::any_of(requests_.begin(), requests_.end(), [](const Request& request) { return request.is_finished(); });
}

// For a call that cannot get further: false, unless it never will.
bool Channel::wait_or_throw() const {
  if (is_open()) return false;
  if (!peer_has_left_) throw Failure(failure_);
  const auto is_local_work = [](const Request& request) { return request.is_active && request.sender_bit == 0; };
  if (unread_records_ != 0 || has_finished_request() ||
      (failure_.empty() && std::any_of(requests_.begin() + first_receive, requests_.end(), is_local_work))) {
    return false;
  }
  throw PeerGone("it has closed the connection");
}

bool Channel::test(Request* request) {
  advance();
  if (!request->is_finished()) return wait_or_throw();
  if (request->sender_bit != 0) count_stripes(*request);
  request->payload.reset();
  request->is_active = request->is_granted = false;
  return true;
}

bool Channel::arm(int& descriptor, short& /*events*/) {
  descriptor = path_.arm();
  polls_ = polls_per_port_check - 1;  // A port event may be what ended the last sleep.
  advance();
  return !std::exchange(has_news_, false) && is_open() && unread_records_ == 0 && !has_finished_request();
}

// Where the connection has ended, what arrived before must still be read, and that tells of the end.
bool Channel::review() {
  advance();
  return !is_open() || said_goodbye_ || path_.review();
}

// An adapter resends by itself, and does not tell for which connection.
int Channel::traffic(tutti_net_traffic_t* out, int capacity) {
  const int count = path_.is_joined() ? std::min(static_cast<int>(path_.rails().size()), capacity) : 0;
  for (int rail = 0; rail < count; ++rail)
    out[rail] = {path_.rails()[rail]->port().name().c_str(), sent_bytes_[rail], received_bytes_[rail]};
  return count;
}

// The peer's adapter acknowledges the goodbye, and so all records before it, whether or not the peer makes calls.
bool Channel::drain() {
  advance();
  if (!is_open() || goodbye_arrived_) return true;
  if (said_goodbye_ || !path_.can_notify()) return false;
  uint16_t incomplete = 0;
  for (const Request& request : requests_) incomplete |= request.parts_left != 0 ? request.sender_bit : 0;
  path_.notify(Notice{Notice::goodbye, incomplete}, nullptr, 0, 0, goodbye_ticket);
  said_goodbye_ = true;
  return false;
}

}  // namespace tutti::ib
