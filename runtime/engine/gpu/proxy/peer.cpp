#include "engine/gpu/proxy/peer.h"

#include <algorithm>

namespace tutti {

using kernels::gpu::Ask;
using kernels::gpu::collective_channels;
using kernels::gpu::is_first_channel;

namespace {

uint64_t first_word(const Transfer& transfer) { return transfer.signature.sequence; }

// Moves transfers on in their order, and calls `ended` for those that are done. Whether anything moved.
template <typename Move, typename Ended>
bool advance_in_order(std::vector<Transfer>& transfers, Move move, Ended ended) {
  bool has_moved = false;
  for (Transfer& transfer : transfers) {
    const Progress progress = transfer.done ? Progress::none : move(transfer);
    transfer.done |= progress == Progress::done;
    has_moved |= progress != Progress::none;
    if (!transfer.all_moved()) break;
  }
  const auto open = std::find_if(transfers.begin(), transfers.end(), [](const Transfer& next) { return !next.done; });
  std::for_each(transfers.begin(), open, ended);
  transfers.erase(transfers.begin(), open);
  return has_moved;
}

}  // namespace

PeerProxy::PeerProxy(Link& link, ProxyMemory& memory, int peer, std::optional<Disagreement>& disagreement)
    : link_(link), memory_(memory), pools_(memory.pools_of(peer)), peer_(peer), disagreement_(disagreement) {
  for (const uint32_t channel : {0U, collective_channels}) give_credit(channel, arrival_cells);
}

ProxyPlace PeerProxy::cell(uint32_t channel, size_t index) const {
  return memory_.cells_of(peer_, channel != 0) + index * memory_.cell_bytes();
}

bool PeerProxy::is_short(const KernelRequest& request) const {
  return is_first_channel(request.channel) && request.bytes() <= memory_.cell_bytes();
}

// Calls that differ in their number of blocks pair up wrongly in later channels, so only the first one tells.
bool PeerProxy::agrees(const Queue& queue, const Stamp& theirs) {
  if (queue.request.stamp.agrees_with(theirs)) return true;
  if (is_first_channel(queue.request.channel) && !disagreement_)
    disagreement_ = {peer_, queue.request.stamp, theirs, queue.request.is_send};
  return false;
}

// ---- Queues ----

void PeerProxy::take(const KernelRequest& request) {
  Queue& queue = queue_of(request.is_send, request.channel);
  if (request.ask == Ask::filled) {
    queue.state = State::ready;
  } else if (request.ask == Ask::release) {
    if (Cells& cells = cells_of(request.channel); is_short(queue.request)) {
      ++cells.taken;
      if (++cells.owed == arrival_cells / 2) give_credit(request.channel, std::exchange(cells.owed, 0));
    }
    end(queue);
  } else {
    open_.push_back(&queue);
    queue.request = request;
    queue.place = !request.is_send ? request.to : is_short(request) ? cell(request.channel, 0) : request.from;
    queue.state = request.is_send && queue.place ? State::ready : State::asked;
    if (request.is_send && !is_short(request) && !queue.other_end) say(Say::offer, request.channel, request.stamp);
  }
}

bool PeerProxy::advance() {
  bool has_moved = advance_receives();
  for (Queue* queue : open_) has_moved |= queue->request.is_send ? advance_send(*queue) : advance_receive(*queue);
  return advance_sends() || has_moved;
}

bool PeerProxy::advance_send(Queue& queue) {
  const KernelRequest& request = queue.request;
  // Then a grant is that of the next slice.
  if (queue.state == State::on_link) return false;
  const bool is_granted = queue.other_end && agrees(queue, *queue.other_end);
  if (queue.state == State::asked) {
    queue.place = pools_.sends.take(is_granted);
    queue.has_slot = static_cast<bool>(queue.place);
    if (!queue.has_slot) return false;
    queue.state = State::with_kernel;
    request.answer(queue.place);
    return true;
  }
  if (queue.state != State::ready || !(is_short(request) ? cells_of(request.channel).credit > 0 : is_granted))
    return false;
  say(is_short(request) ? Say::short_slice : Say::long_slice, request.channel, request.stamp, queue.place);
  is_short(request) ? void(--cells_of(request.channel).credit) : queue.other_end.reset();
  queue.state = State::on_link;
  return true;
}

bool PeerProxy::advance_receive(Queue& queue) {
  const KernelRequest& request = queue.request;
  if (const Cells& cells = cells_of(request.channel); is_first_channel(request.channel) &&
                                                      cells.arrived != cells.taken &&
                                                      (queue.state == State::asked || queue.state == State::ready)) {
    if (!agrees(queue, cells.stamps[cells.taken % arrival_cells]) || cells.landed == cells.taken) return false;
    queue.state = State::with_kernel;
    request.answer(cell(request.channel, 1 + cells.taken % arrival_cells));
    return true;
  }
  // In later states an offer is that of the next slice.
  if (queue.state != State::asked || (queue.other_end && !agrees(queue, *queue.other_end)) || is_short(request))
    return false;
  if (!queue.place) {
    queue.place = pools_.receives.take(queue.other_end.has_value());
    queue.has_slot = static_cast<bool>(queue.place);
    if (!queue.has_slot) return false;
  }
  queue.state = State::ready;
  say(Say::grant, request.channel, request.stamp);
  return true;
}

void PeerProxy::end(Queue& queue) {
  if (std::exchange(queue.has_slot, false)) (queue.request.is_send ? pools_.sends : pools_.receives).put(queue.place);
  queue.state = State::idle;
  std::erase(open_, &queue);
}

// ---- The link ----

void PeerProxy::say(Say what, uint32_t channel, Stamp stamp, const ProxyPlace& data) {
  const size_t bytes = what >= Say::short_slice ? Stamp::bytes().of(stamp.words[0]) : 0;
  stamp.words[0] |= Stamp::channel().put(channel) | Stamp::say().put(static_cast<uint64_t>(what));
  sends_.push_back({.link = &link_,
                    .signature = std::bit_cast<Signature>(stamp),
                    .from = data.for_link,
                    .bytes = bytes,
                    .device_memory = bytes != 0 ? data.device_memory : nullptr,
                    .peer = peer_,
                    .is_send = true});
}

void PeerProxy::give_credit(uint32_t channel, uint32_t cells) {
  say(Say::credit, channel, {{Stamp::bytes().put(cells)}});
}

bool PeerProxy::advance_sends() {
  return advance_in_order(
      sends_, [&](Transfer& transfer) { return link_.send(transfer); },
      [&](const Transfer& transfer) {
        if (static_cast<Say>(Stamp::say().of(first_word(transfer))) < Say::short_slice) return;
        Queue& queue = queue_of(true, Stamp::channel().of(first_word(transfer)));
        end(queue);
        queue.request.answer();
      });
}

bool PeerProxy::advance_receives() {
  const auto landed = [&](const Transfer& transfer) {
    const auto what = static_cast<Say>(Stamp::say().of(first_word(transfer)));
    const auto channel = static_cast<uint32_t>(Stamp::channel().of(first_word(transfer)));
    if (what == Say::short_slice) ++cells_of(channel).landed;
    if (what != Say::long_slice) return;
    Queue& queue = queue_of(false, channel);
    queue.state = State::with_kernel;
    if (!queue.has_slot) end(queue);
    queue.request.answer(queue.place);
  };
  for (bool has_moved = false;; has_moved = true) {
    has_moved |= advance_in_order(
        receives_, [&](Transfer& transfer) { return link_.receive(transfer); }, landed);
    Signature header;
    if ((!receives_.empty() && !receives_.back().all_moved()) || !link_.peek(header)) return has_moved;
    hear(header);
  }
}

void PeerProxy::hear(const Signature& header) {
  const auto stamp = std::bit_cast<Stamp>(header);
  const auto what = static_cast<Say>(Stamp::say().of(stamp.words[0]));
  const auto channel = static_cast<uint32_t>(Stamp::channel().of(stamp.words[0]));
  const size_t bytes = Stamp::bytes().of(stamp.words[0]);
  const auto require = [&](bool makes_sense) {
    if (!makes_sense) fail(TUTTI_ERROR_NETWORK, "rank {} sent a garbled message between GPUs.", peer_);
  };
  require(channel < kernels::gpu::channel_count && what <= Say::long_slice);
  Queue& incoming = queue_of(false, channel);
  Cells& cells = cells_of(channel);
  ProxyPlace place;
  if (what == Say::credit) cells.credit += bytes;
  if (what == Say::grant) queue_of(true, channel).other_end = stamp;
  if (what == Say::offer) incoming.other_end = stamp;
  if (what == Say::short_slice) {
    require(is_first_channel(channel) && bytes <= memory_.cell_bytes() && cells.arrived - cells.taken < arrival_cells);
    cells.stamps[cells.arrived % arrival_cells] = stamp;
    place = cell(channel, 1 + cells.arrived++ % arrival_cells);
  } else if (what == Say::long_slice) {
    require(incoming.state == State::ready && incoming.request.stamp.agrees_with(stamp));
    incoming.state = State::on_link;
    incoming.other_end.reset();
    place = incoming.place;
  }
  const size_t payload_bytes = place ? bytes : 0;
  receives_.push_back({.link = &link_,
                       .signature = header,
                       .to = place.for_link,
                       .bytes = payload_bytes,
                       .device_memory = payload_bytes != 0 ? place.device_memory : nullptr,
                       .peer = peer_});
}

bool PeerProxy::try_abandon(bool is_overdue) noexcept {
  for (std::vector<Transfer>* transfers : {&sends_, &receives_}) {
    const auto with_data = std::find_if(transfers->begin(), transfers->end(),
                                        [](const Transfer& transfer) { return !transfer.done && transfer.bytes != 0; });
    if (with_data == transfers->end() || link_.try_abandon(*with_data, is_overdue)) transfers->clear();
  }
  return sends_.empty() && receives_.empty();
}

}  // namespace tutti
