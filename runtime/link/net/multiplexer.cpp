#include "link/net/multiplexer.h"

#include <algorithm>

namespace tutti::net {
namespace {

constexpr size_t most_small_slice_bytes = 64 << 10;
// One lands while the one before is reduced.
constexpr size_t slices_in_a_fold = 2;

// Even an empty slice takes memory when it is set aside.
size_t cost_of(size_t slice_bytes) { return slice_bytes + 256; }

// Credit goes back in whole KiB.
SliceHeader header_for(const Multiplexer::Channel& channel, const Signature& signature, SliceHeader::Kind kind) {
  return SliceHeader{.channel = channel.id,
                     .signature = signature,
                     .credit_kib = static_cast<uint16_t>(channel.owed_credit >> 10),
                     .kind = kind};
}

}  // namespace

Multiplexer::Multiplexer(const Plugin& plugin, Circuit::Care care, Control& control, BufferPool& slice_buffers,
                         int world_rank)
    : control_(control), slice_buffers_(slice_buffers), world_rank_(world_rank), circuit_(plugin, care, slice_buffers) {
  const tutti_net_properties_t& device = plugin.devices().front();
  const size_t wanted = std::min({device.slice_bytes, device.max_message_bytes, most_slice_bytes});
  slice_bytes_ = std::max<size_t>(wanted, 4096) / cache_line_bytes * cache_line_bytes;
}

// Runs the body under the lock, unless the connection is down or goes down.
template <typename IfDown, typename Body>
auto Multiplexer::guarded(IfDown if_down, Body body) {
  const std::lock_guard lock(mutex_);
  if (!circuit_.is_up()) return if_down();
  std::optional<decltype(body())> result;
  try {
    circuit_.tidy();
    if (!dropped_slices_.empty()) free_dropped();
    result = body();
    circuit_.tidy();
  } catch (const ConnectionLost& lost) {
    note_loss(lost);
  } catch (const std::bad_alloc&) {
    // There was no memory for the plugin's reason.
    if (!circuit_.is_up()) note_loss({out_of_memory()});
    throw;
  }
  if (circuit_.resends() && !needs_looking_after_ &&
      (circuit_.has_unacknowledged() || circuit_.has_work_of_its_own())) {
    needs_looking_after_ = true;
    control_.wake();
  }
  return result ? *result : if_down();
}

void Multiplexer::note_loss(const ConnectionLost& lost) {
  if (!circuit_.resends()) return control_.note_unreachable(world_rank_, lost.reason);
  loss_ = lost;
  has_loss_ = true;
  control_.wake();
}

void Multiplexer::adopt(tutti_net_connection_t* connection, Circuit::Number arrived_there) {
  const std::lock_guard lock(mutex_);
  circuit_.adopt(connection, arrived_there);
  has_loss_ = false;
  needs_looking_after_ = circuit_.resends();
}

bool Multiplexer::disconnect(bool drain) {
  const std::lock_guard lock(mutex_);
  if (!circuit_.disconnect(drain)) return false;
  free_dropped();
  return true;
}

Multiplexer::Channel& Multiplexer::open(ChannelId id) {
  const std::lock_guard lock(mutex_);
  Channel& channel = channels_.try_emplace(id, Channel{.id = id}).first->second;
  channel.is_attended = lane_of(id) == Lane::gpu;
  // Its group may have failed a moment ago, and then nobody would take what comes.
  channel.is_discarded |= channel.is_attended && retired_.contains(id);
  return channel;
}

void Multiplexer::discard(ChannelId id, bool close) {
  const std::lock_guard lock(mutex_);
  if (!retired_.contains(id)) retired_.add(id);
  const auto found = channels_.find(id);
  if (found == channels_.end()) return;
  found->second.is_discarded = true;
  drop_buffered(found->second);
  if (!close) return;
  // Only messages without data can be left.
  circuit_.reap_all();
  channels_.erase(found);
}

void Multiplexer::drop_buffered(Channel& channel) {
  for (BufferedSlice& slice : channel.buffered) {
    if (!circuit_.cancel_landing(slice.number)) dropped_slices_.push_back(std::move(slice));
  }
  kept_slices_ -= channel.buffered.size();
  channel.buffered.clear();
}

void Multiplexer::free_dropped() {
  std::erase_if(dropped_slices_, [&](const BufferedSlice& slice) {
    return circuit_.has_landed(slice.number) || circuit_.cancel_landing(slice.number);
  });
}

// Removes the oldest slices as far as they have finished.
bool Multiplexer::reap(Requests& requests, bool are_sends) {
  const uint32_t before = requests.finished;
  for (auto& open = requests.open;
       !open.empty() && (are_sends ? circuit_.has_sent(open.front()) : circuit_.has_landed(open.front()));
       ++requests.finished)
    open.erase(open.begin());
  return requests.finished != before;
}

// ---- Sending ----

Progress Multiplexer::send(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory) {
  const auto finish = [&](bool progressed) {
    progressed |= reap(channel.sends, true);
    if (transfer.all_moved() && channel.sends.have_finished(transfer.requests_end)) return Progress::done;
    return progressed ? Progress::some : Progress::none;
  };
  // A peer that finalizes closes the connection right after its acknowledgement.
  const auto if_down = [&] { return circuit_.resends() ? finish(false) : Progress::none; };
  return guarded(if_down, [&] {
    if (!transfer.all_moved()) return finish(post(channel, transfer, memory));
    // Not at first, since the call's own receive may want what is in the way of the acknowledgement.
    return finish(circuit_.resends() && clear_the_way());
  });
}

bool Multiplexer::post(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory) {
  const size_t bytes = std::min(transfer.bytes - transfer.moved, slice_bytes_);
  bool progressed = false;
  while ((channel.credit < cost_of(bytes) || circuit_.is_cramped()) && clear_the_way()) progressed = true;
  if (channel.credit < cost_of(bytes)) return progressed;
  if (Circuit::Arrival next; circuit_.is_filling()) peek(next);
  channel.sends.open.reserve(channel.sends.open.size() + 1);
  const Circuit::Number number =
      circuit_.send(header_for(channel, transfer.signature, SliceHeader::Kind::data),
                    {transfer.from + transfer.moved, bytes, memory, transfer.device_memory != nullptr});
  if (number == 0) return progressed;
  channel.sends.open.push_back(number);
  transfer.requests_end = channel.sends.end();
  channel.credit -= cost_of(bytes);
  channel.owed_credit %= 1024;
  transfer.pass(bytes);
  return true;
}

void Multiplexer::return_credit(Channel& channel) {
  if (circuit_.send(header_for(channel, {}, SliceHeader::Kind::credit), {}) != 0) channel.owed_credit %= 1024;
}

// ---- Receiving ----

// Shows the next slice with data, and counts all credit up to it.
bool Multiplexer::peek(Circuit::Arrival& arrival) {
  while (circuit_.peek(arrival)) {
    const SliceHeader& header = arrival.header;
    if (arrival.number > credited_ && header.credit_kib != 0) {
      if (const auto found = channels_.find(header.channel); found != channels_.end())
        found->second.credit += size_t{header.credit_kib} << 10;
    }
    credited_ = std::max(credited_, arrival.number);
    if (header.kind == SliceHeader::Kind::data) return true;
    // The channel's later slices must not fill the gap.
    if (header.kind == SliceHeader::Kind::withdrawal &&
        (channels_.contains(header.channel) || !retired_.contains(header.channel))) {
      Channel& channel = channels_.try_emplace(header.channel, Channel{.id = header.channel}).first->second;
      channel.is_discarded = true;
      drop_buffered(channel);
    }
    circuit_.release();
  }
  return false;
}

bool Multiplexer::set_aside(const Circuit::Arrival& arrival) {
  const auto& [number, header, message] = arrival;
  auto found = channels_.find(header.channel);
  if (found == channels_.end() && !retired_.contains(header.channel)) {
    found = channels_.emplace(header.channel, Channel{.id = header.channel}).first;
  }
  const bool is_wanted = found != channels_.end() && !found->second.is_discarded;
  std::vector<BufferedSlice>& buffered = is_wanted ? found->second.buffered : dropped_slices_;
  buffered.reserve(buffered.size() + 1);
  dropped_slices_.reserve(dropped_slices_.size() + kept_slices_ + 1);

  BufferedSlice slice{.signature = header.signature, .bytes = message.bytes, .number = number};
  const bool has_arrived = message.data != nullptr || message.bytes == 0;
  if (has_arrived && message.bytes <= most_small_slice_bytes) {
    slice.small.resize(message.bytes);
  } else {
    slice.large = slice_buffers_.borrow();
  }
  if (message.bytes != 0 && !circuit_.land(arrival, slice.data(), nullptr)) return false;
  buffered.push_back(std::move(slice));
  kept_slices_ += is_wanted ? 1 : 0;
  if (message.bytes == 0) circuit_.release();
  // So that a slice which is whole is acknowledged now.
  if (circuit_.has_landed(number) && !is_wanted) free_dropped();
  return true;
}

// Sets aside the slice at the head, unless a receive is about to take it.
bool Multiplexer::clear_the_way() {
  Circuit::Arrival arrival;
  if (!peek(arrival)) return false;
  const auto found = channels_.find(arrival.header.channel);
  const bool is_taken = found != channels_.end() && (found->second.is_receiving || found->second.is_attended);
  return (!is_taken || found->second.is_discarded) && set_aside(arrival);
}

bool Multiplexer::peek(Channel& channel, Signature& signature) {
  const auto peek_buffered = [&] {
    if (!channel.buffered.empty()) signature = channel.buffered.front().signature;
    return !channel.buffered.empty();
  };
  return guarded(peek_buffered, [&] {
    if (peek_buffered()) return true;
    if (channel.owed_credit >= credit_bytes / 4) return_credit(channel);
    for (Circuit::Arrival arrival; !channel.is_discarded && peek(arrival);) {
      signature = arrival.header.signature;
      if (arrival.header.channel == channel.id) return !channel.is_discarded;
      if (!clear_the_way()) break;
    }
    return false;
  });
}

Progress Multiplexer::receive(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory) {
  // What was taken or set aside is still good after the connection has ended.
  const auto advance = [&] {
    if (channel.is_discarded) return Progress::none;
    if (!transfer.begun) transfer.requests_end = channel.landings.finished;
    channel.is_receiving = true;
    if (Circuit::Arrival next; circuit_.is_up() && circuit_.awaits_repeats()) peek(next);
    bool progressed = receive_buffered(channel, transfer);
    if (!transfer.all_moved() && circuit_.is_up()) progressed |= receive_next(channel, transfer, memory);
    channel.is_receiving = !transfer.all_moved();
    // A landing that was withdrawn ends too.
    if (channel.is_discarded) return Progress::none;
    progressed |= reap(channel.landings, false);
    if (channel.owed_credit >= credit_bytes / 4 && circuit_.is_up()) return_credit(channel);
    if (transfer.all_moved() && channel.landings.have_finished(transfer.requests_end)) return Progress::done;
    return progressed ? Progress::some : Progress::none;
  };
  return guarded(advance, advance);
}

bool Multiplexer::receive_buffered(Channel& channel, Transfer& transfer) {
  bool progressed = false;
  while (!channel.buffered.empty() && !transfer.all_moved()) {
    BufferedSlice& slice = channel.buffered.front();
    transfer.check(slice.signature, slice.bytes);
    if (slice.bytes != 0 && !circuit_.has_landed(slice.number)) break;
    transfer.take(slice.data(), slice.bytes);
    channel.owed_credit += cost_of(slice.bytes);
    channel.buffered.erase(channel.buffered.begin());
    --kept_slices_;
    progressed = true;
  }
  return progressed;
}

bool Multiplexer::receive_next(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory) {
  size_t buffered_bytes = 0;
  for (const BufferedSlice& slice : channel.buffered) buffered_bytes += slice.bytes;
  if (!channel.buffered.empty() && (transfer.moved + buffered_bytes >= transfer.bytes ||
                                    transfer.fold.reduce == nullptr || channel.buffered.size() >= slices_in_a_fold)) {
    return false;
  }
  Circuit::Arrival arrival;
  if (!peek(arrival)) return false;
  const auto& [number, header, message] = arrival;
  if (header.channel != channel.id || channel.is_discarded) return clear_the_way();

  transfer.check(header.signature, message.bytes);
  const bool has_arrived = (message.data != nullptr && transfer.device_memory == nullptr) || message.bytes == 0;
  if (!channel.buffered.empty() || (!has_arrived && transfer.fold.reduce != nullptr)) return set_aside(arrival);
  if (has_arrived) {
    transfer.take(message.data, message.bytes);
    channel.owed_credit += cost_of(message.bytes);
    circuit_.release();
    return true;
  }
  // The GPU must be made to see what has landed in its memory.
  const bool needs_flush = transfer.device_memory != nullptr && transfer.moved + message.bytes == transfer.bytes;
  channel.landings.open.reserve(channel.landings.open.size() + 1);
  if (!circuit_.land(arrival, transfer.to + transfer.moved, memory, {transfer.to, needs_flush ? transfer.bytes : 0}))
    return false;
  channel.landings.open.push_back(number);
  transfer.requests_end = channel.landings.end();
  transfer.pass(message.bytes);
  channel.owed_credit += cost_of(message.bytes);
  return true;
}

// ---- Failed calls ----

bool Multiplexer::give_back(Requests& requests, bool are_sends) noexcept {
  requests.finished += static_cast<uint32_t>(std::erase_if(requests.open, [&](Circuit::Number number) {
    return are_sends ? circuit_.withdraw(number) : circuit_.cancel_landing(number);
  }));
  return requests.open.empty();
}

bool Multiplexer::try_abandon(Channel& channel, const Transfer& transfer) {
  Requests& requests = transfer.is_send ? channel.sends : channel.landings;
  if (!transfer.is_send) {
    const std::lock_guard lock(mutex_);
    channel.is_receiving = false;
  }
  guarded([] { return false; },
          [&] {
            if (!requests.open.empty()) clear_the_way();
            if (transfer.is_send) circuit_.reap_all();
            return reap(requests, transfer.is_send);
          });
  const std::lock_guard lock(mutex_);
  return give_back(requests, transfer.is_send);
}

bool Multiplexer::try_abandon_by_force(Channel& channel, const Transfer& transfer) noexcept {
  const std::lock_guard lock(mutex_);
  const bool was_up = circuit_.is_up(), is_closed = circuit_.disconnect(false);
  try {
    if (was_up)
      note_loss({{TUTTI_ERROR_NETWORK, "it did not take a failed call's data, so the connection was closed"}});
  } catch (const std::exception&) {
    // Otherwise calls that need the peer end at the timeout.
    if (circuit_.resends()) note_loss({out_of_memory()});
  }
  return is_closed && give_back(transfer.is_send ? channel.sends : channel.landings, transfer.is_send);
}

// ---- In the background ----

void Multiplexer::read_all() {
  circuit_.reap_all();
  circuit_.tidy();
  while (clear_the_way()) continue;
}

void Multiplexer::absorb() {
  guarded([] { return false; }, [&] { return read_all(), true; });
}

void Multiplexer::urge() {
  if (std::exchange(urged_for_, circuit_.newest()) == circuit_.newest()) return;
  is_urgent_ = true;
  control_.wake();
}

void Multiplexer::prepare_to_sleep(const Channel& channel, WakeSources& sources) {
  const bool is_up = guarded([] { return false; },
                             [&] {
                               const bool is_eager =
                                   lane_of(channel.id) == Lane::host_transfers && !channel.sends.open.empty();
                               if (circuit_.is_cramped() || (is_eager && circuit_.has_unacknowledged())) urge();
                               circuit_.prepare_to_sleep(sources);
                               return true;
                             });
  if (!is_up) sources.polling = true;
}

std::optional<ConnectionLost> Multiplexer::take_loss() {
  if (!has_loss_) return {};
  const std::lock_guard lock(mutex_);
  has_loss_ = false;
  return loss_;
}

Multiplexer::Findings Multiplexer::look_after() {
  return guarded(
      [] { return Findings{}; },
      [&] {
        const auto moves = [&] { return circuit_.progress() + circuit_.newest(); };
        const bool has_moved = moves() != moves_at_last_look_;
        if (!has_moved) read_all();
        moves_at_last_look_ = moves();
        needs_looking_after_ = circuit_.has_unacknowledged() || circuit_.has_work_of_its_own();
        return Findings{has_moved, circuit_.is_resending(), circuit_.has_unacknowledged() ? circuit_.newest() : 0};
      });
}

bool Multiplexer::answer(Circuit::Number number) {
  return guarded([] { return false; },
                 [&] {
                   read_all();
                   circuit_.acknowledge_all();
                   return circuit_.arrived() >= number;
                 });
}

bool Multiplexer::holds_up_messages() {
  return guarded([] { return true; },
                 [&] {
                   read_all();
                   Circuit::Arrival head;
                   return peek(head) && !circuit_.is_landing();
                 });
}

bool Multiplexer::review() {
  return guarded([] { return true; }, [&] { return circuit_.review(); });
}

bool Multiplexer::has_delivered() {
  answer(0);
  const std::lock_guard lock(mutex_);
  if (circuit_.has_unacknowledged()) urge();
  return !circuit_.has_unacknowledged();
}

void Multiplexer::note_acknowledged(Circuit::Number count) {
  const std::lock_guard lock(mutex_);
  circuit_.note_acknowledged(count);
}

Circuit::Number Multiplexer::arrived() {
  const std::lock_guard lock(mutex_);
  return circuit_.arrived();
}

ConnectionTraffic Multiplexer::read_traffic() {
  const std::lock_guard lock(mutex_);
  return circuit_.read_traffic();
}

uint64_t Multiplexer::progress() {
  const std::lock_guard lock(mutex_);
  return circuit_.progress();
}

}  // namespace tutti::net
