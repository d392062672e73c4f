#include "link/net/circuit.h"

#include <algorithm>

#include "link/net/encrypted_endpoint.h"
#include "support/checksum.h"

namespace tutti::net {
namespace {

using Kind = SliceHeader::Kind;

constexpr size_t most_kept_messages = 256;
constexpr size_t most_landings = 64;
// The last of a call must not wait for the one before it, since the program may not call again soon.
constexpr size_t most_open_acknowledgements = 4;
constexpr size_t store_bytes = 512 << 10;
// Up to here a copy costs less than waiting for the acknowledgement.
constexpr size_t most_stored_bytes = 128 << 10;
// So many acknowledgements are asked for while the store, or the list of messages, fills once.
constexpr size_t acknowledgements_per_filling = 4;
// A shorter message's time is mostly latency.
constexpr size_t least_timed_bytes = 32 << 10;
// So many of a call's first bytes may pass in one burst, which says nothing of the link's rate.
constexpr size_t burst_bytes = 256 << 10;

uint64_t checksum_of_header(const SliceHeader& header, Circuit::Number number, size_t payload_bytes) {
  return checksum(&header, offsetof(SliceHeader, header_check), number * 2 * most_slice_bytes + payload_bytes);
}

uint32_t checksum_of_payload(const void* data, size_t bytes) {
  return bytes == 0 ? 0 : static_cast<uint32_t>(checksum(data, bytes));
}

}  // namespace

Circuit::Circuit(const Plugin& plugin, Care care, BufferPool& slice_buffers)
    : plugin_(plugin),
      api_(plugin.api()),
      care_(care),
      slice_buffers_(slice_buffers),
      sent_(most_kept_messages),
      store_(resends() ? std::make_unique_for_overwrite<std::byte[]>(store_bytes) : nullptr),
      landings_(most_landings),
      acknowledgements_(most_open_acknowledgements) {}

// ---- The connection ----

bool Circuit::succeeded(tutti_net_status_t status) {
  if (status == TUTTI_NET_OK || status == TUTTI_NET_AGAIN) return status == TUTTI_NET_OK;
  is_up_ = false;
  lose({status == TUTTI_NET_CLOSED ? TUTTI_ERROR_PEER : TUTTI_ERROR_NETWORK, plugin_.last_error().what()},
       plugin_.has_found_damage());
}

void Circuit::lose(const Error& reason, bool is_damage) {
  is_up_ = false;
  throw ConnectionLost{reason, is_damage};
}

bool Circuit::has_finished(tutti_net_request_t*& request) {
  if (request != nullptr && is_up_ && succeeded(api_.test(connection_, request))) request = nullptr;
  return request == nullptr;
}

void Circuit::adopt(tutti_net_connection_t* connection, Number arrived_there) {
  connection_ = connection;
  is_up_ = true;
  is_disconnecting_ = false;
  traffic_ = {};
  posted_ = newest();
  note_acknowledged(arrived_there);
  forget_acknowledged();
  posted_ = reaped_ = reap_until_ = acknowledged_;
  resend_until_ = newest();
  consumed_ = told_ = arrived_;
  is_head_checked_ = false;
}

const ConnectionTraffic& Circuit::read_traffic() {
  if (connection_ == nullptr || is_disconnecting_ || !counts_traffic(api_)) return traffic_;
  constexpr int most = ConnectionTraffic::most_rails;
  traffic_.rail_count = std::clamp(api_.traffic(connection_, traffic_.rails.data(), most), 0, most);
  return traffic_;
}

bool Circuit::disconnect(bool drain) {
  read_traffic();
  is_up_ = false;
  is_disconnecting_ = true;
  if (connection_ != nullptr && api_.disconnect(connection_, drain ? 1 : 0) == TUTTI_NET_AGAIN) return false;
  connection_ = nullptr;
  acknowledgements_.clear();
  for (Sent& message : sent_) message.request = nullptr;
  for (Landing& landing : landings_) landing = {landing.to, landing.bytes, landing.memory, landing.to_flush};
  return true;
}

// The payload's check covers the header too, since the header's own is short.
bool Circuit::post(SliceHeader header, const Payload& payload, Number number, tutti_net_request_t*& request) {
  if (payload.bytes >= least_timed_bytes) header.put_send_time(QueueWatch::send_time_at(Clock::now()));
  if (care_ >= Care::own_checksums) {
    const uint64_t of_header = checksum_of_header(header, number, payload.bytes);
    header.header_check = static_cast<uint16_t>(of_header);
    header.payload_check = static_cast<uint32_t>(of_header >> 32) ^ checksum_of_payload(payload.data, payload.bytes);
  }
  if (!succeeded(api_.isend(connection_, &header, payload.data, payload.bytes, payload.memory, &request))) return false;
  traffic_.sent_bytes += payload.bytes;
  return true;
}

void Circuit::catch_up() {
  while (posted_ != newest()) {
    Sent& message = sent(posted_ + 1);
    if (!post(message.header, message.payload, posted_ + 1, message.request)) break;
    reap_until_ = ++posted_;
    traffic_.resent_bytes += message.payload.bytes;
  }
  for (reaped_ = std::max(reaped_, forgotten_); reaped_ < reap_until_ && has_finished(sent(reaped_ + 1).request);)
    ++reaped_;
  forget_acknowledged();
  acknowledge();
}

void Circuit::prepare_to_sleep(WakeSources& sources) {
  pollfd event{};
  if (api_.arm == nullptr) {
    sources.polling = true;
  } else if (succeeded(api_.arm(connection_, &event.fd, &event.events))) {
    sources.descriptors.push_back(event);
    queue_watch_.note_sleep();
  } else {
    sources.ready = true;
  }
}

// ---- Sending ----

// A message does not wrap around.
size_t Circuit::place_in_store(size_t bytes) const {
  const size_t before_wrap = store_bytes - store_end_ % store_bytes;
  return store_end_ + (bytes > before_wrap ? before_wrap : 0);
}

bool Circuit::is_filling() const {
  return resends() && (sent_.size() > most_kept_messages / 2 || store_end_ - store_begin_ > store_bytes / 2);
}

Circuit::Number Circuit::send(SliceHeader header, const Payload& payload) {
  if (posted_ != newest() || sent_.full()) {
    is_cramped_ |= resends() && sent_.full();
    reap_all();
    return 0;
  }
  const bool is_short = resends() && !payload.is_on_device && payload.bytes <= most_stored_bytes;
  const size_t offset = place_in_store(payload.bytes);
  const bool fits = is_short && offset + payload.bytes - store_begin_ <= store_bytes;
  const size_t stored = stored_since_asking_ + std::max(payload.bytes, store_bytes / most_kept_messages);
  const bool asks = resends() && (!fits || stored >= store_bytes / acknowledgements_per_filling);
  header.wants_acknowledgement = asks ? 1 : 0;
  Sent message{header, payload};
  if (!post(header, payload, posted_ + 1, message.request)) {
    reap_all();
    return 0;
  }
  // Only now, while the peer is busy with it.
  if (fits) {
    std::byte* copy = store_.get() + offset % store_bytes;
    if (payload.bytes != 0) std::memcpy(copy, payload.data, payload.bytes);
    message.payload = {copy, payload.bytes};
    message.is_stored = true;
    store_end_ = offset + payload.bytes;
  }
  is_cramped_ |= is_short && !fits;
  stored_since_asking_ = asks ? 0 : stored;
  message.store_end = store_end_;
  sent_.push_back(message);
  ++posted_;
  if (header.kind != Kind::data && message.request != nullptr) reap_all();
  if (!resends()) note_acknowledged(posted_);
  return posted_;
}

bool Circuit::has_sent(Number number) {
  if (number <= forgotten_) return true;
  Sent& message = sent(number);
  if (!has_finished(message.request) || !(message.is_stored || number <= acknowledged_)) return false;
  forget_acknowledged();
  return true;
}

bool Circuit::withdraw(Number number) noexcept {
  if (number <= forgotten_) return true;
  Sent& message = sent(number);
  if (message.request != nullptr) return false;
  if (!message.is_stored) {
    message.header.kind = Kind::withdrawal;
    message.payload = {};
    message.is_stored = true;
  }
  return true;
}

void Circuit::note_acknowledged(Number count) {
  if (std::min(count, posted_) <= acknowledged_) return;
  acknowledged_ = std::min(count, posted_);
  is_cramped_ = false;
  forget_acknowledged();
}

void Circuit::forget_acknowledged() {
  for (; forgotten_ < acknowledged_ && sent_.front().request == nullptr; ++forgotten_) {
    store_begin_ = sent_.front().store_end;
    sent_.pop_front();
  }
}

// ---- Receiving ----

bool Circuit::peek(Arrival& arrival) {
  reap_landings();
  while (succeeded(api_.probe(connection_, &arrival.message))) {
    std::memcpy(&arrival.header, arrival.message.header, sizeof arrival.header);
    const Kind kind = arrival.header.kind;
    arrival.number = kind == Kind::acknowledgement ? 0 : consumed_ + 1;
    if (!is_head_checked_) check_head(arrival);
    if (arrival.message.bytes >= least_timed_bytes) arrival.header.take_send_time();
    if (kind == Kind::acknowledgement) {
      note_acknowledged(arrival.header.channel);
      release_head();
    } else if (arrival.number > arrived_ + landings_.size()) {
      return !landings_.full();
    } else if (kind == Kind::withdrawal) {
      return true;
    } else if (!take_repeat(arrival)) {
      return false;
    }
  }
  landing_watch_.note_dry();
  if (queue_watch_.expects_send_times() && landings_.empty()) queue_watch_.note_dry(Clock::now());
  return false;
}

void Circuit::check_head(const Arrival& arrival) {
  const auto& [number, header, message] = arrival;
  heads_check_.reset();
  if (care_ == Care::mutual_checksums || header.header_check != 0 || header.payload_check != 0) {
    const uint64_t of_header = checksum_of_header(header, number, message.bytes);
    if (header.header_check != static_cast<uint16_t>(of_header))
      lose({TUTTI_ERROR_NETWORK, "a message was damaged on its way"}, true);
    heads_check_ = header.payload_check ^ static_cast<uint32_t>(of_header >> 32);
    if (message.data != nullptr || message.bytes == 0)
      check_payload(message.data, message.bytes, *std::exchange(heads_check_, std::nullopt));
  }
  if (!is_plausible(header, message.bytes) || (number == 0 && header.channel > posted_))
    lose({TUTTI_ERROR_NETWORK, "it sent a garbled header"});
  if (header.wants_acknowledgement != 0) to_acknowledge_ = std::max(to_acknowledge_, number);
  if (message.bytes != 0) count_head(arrival);
  is_head_checked_ = true;
}

void Circuit::count_head(const Arrival& arrival) {
  const size_t bytes = arrival.message.bytes;
  traffic_.received_bytes += bytes;
  // The signature of a GPU's slice does not tell its call, so those count as one.
  const ChannelId channel = arrival.header.channel;
  const std::pair call(channel, lane_of(channel) == Lane::gpu ? 0 : arrival.header.signature.sequence);
  if (std::exchange(arriving_call_, call) != call) bytes_of_arriving_call_ = 0;
  is_head_worth_timing_ = bytes >= least_timed_bytes && bytes_of_arriving_call_ >= burst_bytes;
  bytes_of_arriving_call_ += bytes;
  const std::optional<uint32_t> send_time =
      bytes >= least_timed_bytes ? SliceHeader(arrival.header).take_send_time() : std::nullopt;
  if (!send_time) queue_watch_.note_short_message();
  heads_time_queued_ = send_time ? queue_watch_.time_queued(*send_time, Clock::now()) : Duration{};
  if (is_head_worth_timing_ && plugin_.is_encrypted())
    count_time(bytes, heads_time_queued_, landing_time_of_shown(connection_));
}

void Circuit::count_time(size_t bytes, Duration queued, std::optional<Duration> landing) {
  if (!landing) return;
  traffic_.timed_bytes += bytes;
  // An encrypted connection shows a header only once the message is whole.
  traffic_.time += plugin_.is_encrypted() ? std::max(queued, *landing) : queued + *landing;
}

void Circuit::check_payload(const void* data, size_t bytes, uint32_t expected) {
  if (checksum_of_payload(data, bytes) != expected)
    lose({TUTTI_ERROR_NETWORK, "a message was damaged on its way"}, true);
}

void Circuit::release_head() {
  is_head_checked_ = false;
  if (!succeeded(api_.release(connection_))) lose({TUTTI_ERROR_NETWORK, "its plugin put off a release"});
}

// It counts first, since the caller has used the data even if the connection now fails.
void Circuit::release() {
  if (landings_.empty()) {
    ++arrived_;
  } else if (consumed_ == arrived_ + landings_.size()) {
    landings_.push_back({});
  } else {
    landings_[consumed_ - arrived_] = {};
  }
  ++consumed_;
  release_head();
}

bool Circuit::start_landing(Landing& landing, const Arrival& arrival) {
  if (landing.to == nullptr && !bin_) bin_ = slice_buffers_.borrow();
  void* to = landing.to != nullptr ? landing.to : bin_.get();
  landing.is_timed = landing_watch_.take_dryness() && is_head_worth_timing_ && arrival.message.data == nullptr;
  landing.time_queued = heads_time_queued_;
  if (landing.is_timed && arrived_ == consumed_) landing_watch_.begin();
  if (!succeeded(api_.irecv(connection_, to, landing.memory, &landing.request))) return false;
  landing.bytes = arrival.message.bytes;
  landing.expected_check = heads_check_;
  is_head_checked_ = false;
  ++consumed_;
  return true;
}

bool Circuit::land(const Arrival& arrival, void* to, tutti_net_memory_t* memory, std::span<std::byte> to_flush) {
  Landing landing{.to = to, .memory = memory, .to_flush = api_.flush != nullptr ? to_flush : std::span<std::byte>()};
  if (!start_landing(landing, arrival)) return false;
  landings_.push_back(landing);
  return true;
}

bool Circuit::take_repeat(const Arrival& arrival) {
  Landing& landing = landings_[consumed_ - arrived_];
  if (landing.to != nullptr && arrival.message.bytes != landing.bytes)
    lose({TUTTI_ERROR_NETWORK, "it sent another message in place of one that was lost"});
  if (landing.to != nullptr || (arrival.message.data == nullptr && arrival.message.bytes != 0))
    return start_landing(landing, arrival);
  release();
  return true;
}

void Circuit::reap_landings() {
  while (arrived_ < consumed_) {
    Landing& landing = landings_.front();
    if (!has_finished(landing.request)) {
      landing_watch_.note_dry();
      if (landing.is_timed) landing_watch_.look();
      break;
    }
    if (std::exchange(landing.is_timed, false)) count_time(landing.bytes, landing.time_queued, landing_watch_.end());
    if (landing.to != nullptr && landing.expected_check)
      check_payload(landing.to, landing.bytes, *landing.expected_check);
    if (!landing.to_flush.empty() && !landing.is_flushing) {
      landing.is_flushing = succeeded(
          api_.flush(connection_, landing.to_flush.data(), landing.to_flush.size(), landing.memory, &landing.request));
      if (!landing.is_flushing || landing.request != nullptr) break;
    }
    landings_.pop_front();
    ++arrived_;
    if (!landings_.empty() && landings_.front().is_timed) landing_watch_.begin();
  }
  if (landings_.empty()) bin_.reset();
}

bool Circuit::cancel_landing(Number number) noexcept {
  if (number <= arrived_) return true;
  Landing& landing = landings_[number - arrived_ - 1];
  if (landing.request != nullptr) return false;
  landing = {};
  return true;
}

void Circuit::acknowledge() {
  while (!acknowledgements_.empty() && has_finished(acknowledgements_.front())) acknowledgements_.pop_front();
  if (!is_acknowledgement_due() || acknowledgements_.full()) return;
  tutti_net_request_t* request = nullptr;
  if (!post(SliceHeader{.channel = arrived_, .kind = Kind::acknowledgement}, {}, 0, request)) return;
  told_ = arrived_;
  if (request != nullptr) acknowledgements_.push_back(request);
}

}  // namespace tutti::net
