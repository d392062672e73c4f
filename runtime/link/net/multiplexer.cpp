#include "link/net/multiplexer.h"

#include <algorithm>

namespace tutti::net {
namespace {

constexpr size_t most_small_slice_bytes = 64 << 10;
// One lands while the one before is reduced.
constexpr size_t slices_in_a_fold = 2;

// Even an empty slice takes memory when it is set aside.
size_t cost_of(size_t slice_bytes) { return slice_bytes + 256; }

struct ConnectionLost {
  Error reason;
};

}  // namespace

Multiplexer::Multiplexer(const Plugin& plugin, Control& control, BufferPool& slice_buffers, int world_rank)
    : plugin_(plugin), api_(plugin.api()), control_(control), slice_buffers_(slice_buffers), world_rank_(world_rank) {
  const tutti_net_properties_t& device = plugin.devices().front();
  const size_t wanted = std::min({device.slice_bytes, device.max_message_bytes, most_slice_bytes});
  slice_bytes_ = std::max<size_t>(wanted, 4096) / cache_line_bytes * cache_line_bytes;
}

// Runs the body under the lock, unless the connection is down or goes down.
template <typename IfDown, typename Body>
auto Multiplexer::guarded(IfDown if_down, Body body) {
  const std::lock_guard lock(mutex_);
  if (!is_up_) return if_down();
  try {
    if (!credit_sends_.open.empty() || !dropped_slices_.empty()) tidy();
    return body();
  } catch (const ConnectionLost& lost) {
    is_up_ = false;
    control_.note_unreachable(world_rank_, lost.reason);
    return if_down();
  }
}

bool Multiplexer::succeeded(tutti_net_status_t status) const {
  if (status == TUTTI_NET_OK || status == TUTTI_NET_AGAIN) return status == TUTTI_NET_OK;
  throw ConnectionLost{
      {status == TUTTI_NET_CLOSED ? TUTTI_ERROR_PEER : TUTTI_ERROR_NETWORK, plugin_.last_error().what()}};
}

void Multiplexer::adopt(tutti_net_connection_t* connection) {
  const std::lock_guard lock(mutex_);
  connection_ = connection;
  is_up_ = true;
}

bool Multiplexer::disconnect(bool drain) {
  const std::lock_guard lock(mutex_);
  is_up_ = false;
  if (connection_ != nullptr && api_.disconnect(connection_, drain ? 1 : 0) == TUTTI_NET_AGAIN) return false;
  connection_ = nullptr;
  dropped_slices_.clear();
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
  const std::vector<tutti_net_request_t*>& sends = found->second.sends.open;
  std::vector<tutti_net_request_t*>& kept = credit_sends_.open;
  if (is_up_ && kept.capacity() - kept.size() >= sends.size()) kept.insert(kept.end(), sends.begin(), sends.end());
  channels_.erase(found);
}

void Multiplexer::drop_buffered(Channel& channel) {
  for (BufferedSlice& slice : channel.buffered) {
    if (slice.request != nullptr && connection_ != nullptr) dropped_slices_.push_back(std::move(slice));
  }
  kept_slices_ -= channel.buffered.size();
  channel.buffered.clear();
}

void Multiplexer::tidy() {
  reap(credit_sends_);
  while (!dropped_slices_.empty() && succeeded(api_.test(connection_, dropped_slices_.front().request))) {
    dropped_slices_.erase(dropped_slices_.begin());
  }
}

// A plugin has only so many requests, and a channel that nobody reads would keep those of its buffered slices for ever.
bool Multiplexer::start_receive(void* data, tutti_net_memory_t* memory, tutti_net_request_t*& request) {
  if (succeeded(api_.irecv(connection_, data, memory, &request))) return true;
  for (auto& [id, channel] : channels_) {
    for (BufferedSlice& slice : channel.buffered) {
      if (slice.request != nullptr && succeeded(api_.test(connection_, slice.request))) slice.request = nullptr;
    }
  }
  return false;
}

// Removes the oldest requests as far as they have finished.
bool Multiplexer::reap(Requests& requests) {
  const uint32_t before = requests.finished;
  for (auto& open = requests.open; !open.empty() && succeeded(api_.test(connection_, open.front()));
       ++requests.finished)
    open.erase(open.begin());
  return requests.finished != before;
}

Progress Multiplexer::send(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory) {
  return guarded(
      [] { return Progress::none; },
      [&] {
        bool progressed = reap(channel.sends);
        if (!transfer.all_moved()) {
          const size_t bytes = std::min(transfer.bytes - transfer.moved, slice_bytes_);
          while (channel.credit < cost_of(bytes) && clear_the_way()) progressed = true;
          const SliceHeader header{channel.id, transfer.signature, static_cast<uint32_t>(channel.owed_credit), 1};
          tutti_net_request_t* request = nullptr;
          std::vector<tutti_net_request_t*>& sends = channel.sends.open;
          sends.reserve(sends.size() + 1);
          if (bytes == 0) credit_sends_.open.reserve(credit_sends_.open.size() + channels_.size() + sends.size());
          if (channel.credit >= cost_of(bytes) &&
              succeeded(api_.isend(connection_, &header, transfer.from + transfer.moved, bytes, memory, &request))) {
            if (request != nullptr) sends.push_back(request);
            transfer.requests_end = channel.sends.end();
            channel.credit -= cost_of(bytes);
            channel.owed_credit = 0;
            transfer.pass(bytes);
            progressed = true;
          }
        }
        if (transfer.all_moved() && channel.sends.have_finished(transfer.requests_end)) return Progress::done;
        return progressed ? Progress::some : Progress::none;
      });
}

// Shows the next slice with data, and counts all credit up to it.
bool Multiplexer::peek(SliceHeader& header, tutti_net_message_t& message) {
  while (succeeded(api_.probe(connection_, &message))) {
    std::memcpy(&header, message.header, sizeof header);
    if (!is_plausible(header, message.bytes)) {
      throw ConnectionLost{{TUTTI_ERROR_NETWORK, "it sent a garbled header"}};
    }
    if (!std::exchange(head_is_known_, true) && header.credit != 0) {
      if (const auto found = channels_.find(header.channel); found != channels_.end())
        found->second.credit += header.credit;
    }
    if (header.has_data != 0) return true;
    if (!succeeded(api_.release(connection_))) return false;
    head_is_known_ = false;
  }
  return false;
}

bool Multiplexer::set_aside(const SliceHeader& header, const tutti_net_message_t& message) {
  auto found = channels_.find(header.channel);
  if (found == channels_.end() && !retired_.contains(header.channel)) {
    found = channels_.emplace(header.channel, Channel{.id = header.channel}).first;
  }
  const bool is_wanted = found != channels_.end() && !found->second.is_discarded;
  std::vector<BufferedSlice>& buffered = is_wanted ? found->second.buffered : dropped_slices_;
  buffered.reserve(buffered.size() + 1);
  dropped_slices_.reserve(dropped_slices_.size() + kept_slices_ + 1);

  BufferedSlice slice{header.signature, message.bytes};
  const bool has_arrived = message.data != nullptr || message.bytes == 0;
  if (has_arrived && message.bytes <= most_small_slice_bytes) {
    slice.small.resize(message.bytes);
  } else {
    slice.large = slice_buffers_.borrow();
  }
  if (!start_receive(slice.data(), nullptr, slice.request)) return false;
  head_is_known_ = false;
  if (is_wanted || slice.request != nullptr) buffered.push_back(std::move(slice));
  kept_slices_ += is_wanted ? 1 : 0;
  return true;
}

// Sets aside the slice at the head, unless a receive is about to take it.
bool Multiplexer::clear_the_way() {
  SliceHeader header;
  tutti_net_message_t message;
  if (!peek(header, message)) return false;
  const auto found = channels_.find(header.channel);
  const bool is_taken = found != channels_.end() && (found->second.is_receiving || found->second.is_attended);
  return (!is_taken || found->second.is_discarded) && set_aside(header, message);
}

bool Multiplexer::peek(Channel& channel, Signature& signature) {
  const auto peek_buffered = [&] {
    if (!channel.buffered.empty()) signature = channel.buffered.front().signature;
    return !channel.buffered.empty();
  };
  return guarded(peek_buffered, [&] {
    if (peek_buffered()) return true;
    if (channel.owed_credit >= credit_bytes / 4) return_credit(channel);
    SliceHeader header;
    for (tutti_net_message_t message; !channel.is_discarded && peek(header, message);) {
      signature = header.signature;
      if (header.channel == channel.id) return true;
      if (!clear_the_way()) break;
    }
    return false;
  });
}

Progress Multiplexer::receive(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory) {
  const auto has_landed = [&] { return transfer.all_moved() && channel.landings.have_finished(transfer.requests_end); };
  const auto needs_flush = [&] {
    return transfer.device_memory != nullptr && !transfer.is_flushed && api_.flush != nullptr;
  };
  // What was taken or set aside is still good after the peer has closed.
  const auto if_down = [&] {
    if (channel.is_discarded) return Progress::none;
    if (!transfer.begun) transfer.requests_end = channel.landings.finished;
    const bool progressed = receive_buffered(channel, transfer);
    if (has_landed() && !needs_flush()) return Progress::done;
    return progressed ? Progress::some : Progress::none;
  };
  return guarded(if_down, [&] {
    if (channel.is_discarded) return Progress::none;
    channel.is_receiving = true;
    if (!transfer.begun) transfer.requests_end = channel.landings.finished;
    bool progressed = reap(channel.landings);
    if (!channel.buffered.empty()) progressed |= receive_buffered(channel, transfer);
    if (!transfer.all_moved()) progressed |= receive_next(channel, transfer, memory);
    if (has_landed() && needs_flush()) flush(channel, transfer);
    const bool is_done = has_landed() && !needs_flush();
    channel.is_receiving = !transfer.all_moved();
    if (channel.owed_credit >= credit_bytes / 4) return_credit(channel);
    return is_done ? Progress::done : progressed ? Progress::some : Progress::none;
  });
}

bool Multiplexer::receive_buffered(Channel& channel, Transfer& transfer) {
  bool progressed = false;
  while (!channel.buffered.empty() && !transfer.all_moved()) {
    BufferedSlice& slice = channel.buffered.front();
    transfer.check(slice.signature, slice.bytes);
    if (slice.request != nullptr && !(is_up_ && succeeded(api_.test(connection_, slice.request)))) break;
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
  SliceHeader header;
  tutti_net_message_t message;
  if (!peek(header, message)) return false;
  if (header.channel != channel.id) return clear_the_way();

  transfer.check(header.signature, message.bytes);
  const bool has_arrived = (message.data != nullptr && transfer.device_memory == nullptr) || message.bytes == 0;
  if (!channel.buffered.empty() || (!has_arrived && transfer.fold.reduce != nullptr)) return set_aside(header, message);
  if (has_arrived) {
    transfer.take(message.data, message.bytes);
    if (!succeeded(api_.release(connection_)))
      throw ConnectionLost{{TUTTI_ERROR_NETWORK, "its plugin put off a release"}};
  } else {
    tutti_net_request_t* request = nullptr;
    channel.landings.open.reserve(channel.landings.open.size() + 1);
    if (!start_receive(transfer.to + transfer.moved, memory, request)) return false;
    if (request != nullptr) channel.landings.open.push_back(request);
    transfer.requests_end = channel.landings.end();
    transfer.pass(message.bytes);
  }
  head_is_known_ = false;
  channel.owed_credit += cost_of(message.bytes);
  return true;
}

// Makes the GPU see what has landed in its memory.
void Multiplexer::flush(Channel& channel, Transfer& transfer) {
  tutti_net_request_t* request = nullptr;
  channel.landings.open.reserve(channel.landings.open.size() + 1);
  transfer.is_flushed =
      succeeded(api_.flush(connection_, transfer.to, transfer.bytes, transfer.device_memory, &request));
  if (!transfer.is_flushed || request == nullptr) return;
  channel.landings.open.push_back(request);
  transfer.requests_end = channel.landings.end();
}

void Multiplexer::return_credit(Channel& channel) {
  const SliceHeader header{channel.id, {}, static_cast<uint32_t>(channel.owed_credit), 0};
  tutti_net_request_t* request = nullptr;
  credit_sends_.open.reserve(credit_sends_.open.size() + 1);
  if (!succeeded(api_.isend(connection_, &header, nullptr, 0, nullptr, &request))) return;
  if (request != nullptr) credit_sends_.open.push_back(request);
  channel.owed_credit = 0;
}

bool Multiplexer::try_abandon(Channel& channel, const Transfer& transfer) {
  Requests& requests = transfer.is_send ? channel.sends : channel.landings;
  guarded([] { return false; },
          [&] {
            if (!transfer.is_send) channel.is_receiving = false;
            if (!requests.open.empty()) clear_the_way();
            return reap(requests);
          });
  const std::lock_guard lock(mutex_);
  return requests.open.empty() || connection_ == nullptr;
}

void Multiplexer::absorb() {
  guarded([] { return false; },
          [&] {
            while (clear_the_way()) continue;
            return true;
          });
}

void Multiplexer::prepare_to_sleep(WakeSources& sources) {
  const bool is_armed = guarded([] { return false; },
                                [&] {
                                  if (api_.arm == nullptr) return false;
                                  pollfd event{};
                                  if (succeeded(api_.arm(connection_, &event.fd, &event.events))) {
                                    sources.descriptors.push_back(event);
                                  } else {
                                    sources.ready = true;
                                  }
                                  return true;
                                });
  if (!is_armed) sources.polling = true;
}

}  // namespace tutti::net
