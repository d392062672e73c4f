#include "served_rail.h"

#include <algorithm>
#include <cstring>

#include "support/text.h"
#include "support/types.h"
#include "support/wire.h"

namespace tutti::reducer {
namespace {

constexpr size_t input_ring_bytes = 4 * slice_bytes;
constexpr size_t output_frames = 4;
// A frame's header lies just before a cache line, where its slice begins.
constexpr size_t frame_stride = cache_line_bytes + slice_bytes;

size_t bytes_for(size_t leaders) { return output_frames * frame_stride + leaders * input_ring_bytes; }

std::string describe(const ShardHeader& header) {
  return fmt::format("{} bytes of {} for {}", header.message_bytes, type_name(header.type), op_name(header.op));
}

// Null where the header makes no sense.
kernels::Reduce reduction_for(const ShardHeader& header) {
  const bool is_sound = is_type(header.type) && header.op >= 0 && header.op < TUTTI_OP_COUNT &&
                        header.shard_bytes > 0 && header.shard_bytes % type_bytes(header.type) == 0;
  return is_sound ? kernels::find_reduce(header.type, header.op) : nullptr;
}

}  // namespace

ServedRail::ServedRail(const Seat& first, Budget& budget) : budget_(budget), total_terms_(first.total_terms) {
  const size_t bytes = bytes_for(first.leaders);
  if (bytes > budget.limit_bytes - budget.used_bytes) {
    fail(TUTTI_ERROR_NETWORK, "a rail of {} leaders needs {} KiB, and it has {} KiB left. Raise its --memory.",
         first.leaders, bytes >> 10, (budget.limit_bytes - budget.used_bytes) >> 10);
  }
  leaders_.resize(first.leaders);
  operands_.resize(first.leaders);
  buffers_ = Mapping::anonymous(bytes);
  budget.used_bytes += bytes;
}

void ServedRail::release_buffers() {
  if (buffers_) budget_.used_bytes -= buffers_.bytes();
  buffers_ = {};
}

void ServedRail::seat(Peer& peer, const Seat& seat, const Proof& welcome) {
  if (seat.leaders != leaders_.size() || seat.total_terms != total_terms_) {
    fail(TUTTI_ERROR_MISMATCH, "the rail has {} leaders and {} terms, not {} and {}.", leaders_.size(), total_terms_,
         seat.leaders, seat.total_terms);
  }
  Leader& leader = leaders_[seat.place];
  if (leader.peer != nullptr) fail(TUTTI_ERROR_MISMATCH, "place {} is taken by {}.", seat.place, leader.name);
  leader = {&peer, printable({seat.name.data(), strnlen(seat.name.data(), seat.name.size())}), seat.own_terms, welcome};
  has_started_ = ++seated_ == leaders_.size();
  if (!has_started_) return;
  for (const Leader& each : leaders_)
    each.peer->notes += make_note(FrameKind::welcome, Writer().put(each.welcome).bytes());
}

void ServedRail::leave(uint32_t place) {
  leaders_[place].peer = nullptr;
  --seated_;
  if (has_started_) end({TUTTI_ERROR_PEER, leaders_[place].name + " has left the reduction."});
}

void ServedRail::end(const Error& cause) {
  if (last_note_.empty()) last_note_ = failure_note(cause);
}

bool ServedRail::advance() {
  bool has_moved = false;
  if (!last_note_.empty()) {
    has_moved = drain();
  } else if (has_started_) {
    for (size_t place = 0; place < leaders_.size(); ++place) has_moved |= read_from(place);
    if (reduce_ == nullptr) has_moved |= begin_message();
    while (reduce_ != nullptr && reduce_slice()) has_moved = true;
  }
  for (Leader& leader : leaders_) has_moved |= leader.peer != nullptr && write_to(leader);
  return has_moved;
}

void ServedRail::beat() {
  const auto has_begun = [](const Leader& leader) { return leader.header_bytes > 0; };
  if (!last_note_.empty() || (has_started_ && std::none_of(leaders_.begin(), leaders_.end(), has_begun))) return;
  for (const Leader& leader : leaders_) {
    if (leader.peer != nullptr && leader.peer->notes.empty()) leader.peer->notes = make_note(FrameKind::heartbeat);
  }
}

// Reads no further than the current message, and than the ring has room.
bool ServedRail::read_from(size_t place) {
  Leader& leader = leaders_[place];
  const size_t before = leader.header_bytes + leader.read_bytes;
  leader.header_bytes += leader.peer->read(reinterpret_cast<char*>(&leader.header) + leader.header_bytes,
                                           sizeof leader.header - leader.header_bytes);
  if (leader.header_bytes == sizeof leader.header) {
    const size_t offset = leader.read_bytes % input_ring_bytes;
    const size_t limit = std::min<size_t>(leader.header.shard_bytes, reduced_bytes_ + input_ring_bytes);
    leader.read_bytes +=
        leader.peer->read(input_of(place) + offset, std::min(limit - leader.read_bytes, input_ring_bytes - offset));
  }
  if (leader.peer->is_damaged) {
    end({TUTTI_ERROR_NETWORK, fmt::format("what {} sent was changed on its way. Check the network.", leader.name)});
  }
  return leader.header_bytes + leader.read_bytes != before;
}

bool ServedRail::begin_message() {
  const auto has_header = [](const Leader& leader) { return leader.header_bytes == sizeof leader.header; };
  if (!std::all_of(leaders_.begin(), leaders_.end(), has_header)) return false;
  const Leader& first = leaders_.front();
  const auto odd_one = std::find_if(leaders_.begin(), leaders_.end(),
                                    [&](const Leader& leader) { return leader.header != first.header; });
  if (odd_one != leaders_.end()) {
    end({TUTTI_ERROR_MISMATCH,
         fmt::format("{} sent {}, but {} sent {}. All must make the same call, with the same TUTTI_REDUCERS.",
                     odd_one->name, describe(odd_one->header), first.name, describe(first.header))});
    return true;
  }
  reduce_ = reduction_for(first.header);
  if (reduce_ == nullptr) end({TUTTI_ERROR_NETWORK, fmt::format("it cannot reduce {}.", describe(first.header))});
  return true;
}

bool ServedRail::reduce_slice() {
  const ShardHeader& header = leaders_.front().header;
  const size_t bytes = std::min<size_t>(slice_bytes, header.shard_bytes - reduced_bytes_);
  for (size_t place = 0; place < leaders_.size(); ++place) {
    if (leaders_[place].read_bytes < reduced_bytes_ + bytes) return false;
    operands_[place] = {input_of(place) + reduced_bytes_ % input_ring_bytes, leaders_[place].terms};
  }
  if (made_frames_ - delivered_frames() == output_frames) return false;

  auto* frame = static_cast<std::byte*>(frame_at(made_frames_++).iov_base);
  const FrameHeader frame_header{FrameKind::result, static_cast<uint32_t>(bytes)};
  std::memcpy(frame, &frame_header, sizeof frame_header);
  reduce_(frame + sizeof frame_header, operands_, bytes / type_bytes(header.type), total_terms_);
  reduced_bytes_ += bytes;
  if (reduced_bytes_ == header.shard_bytes) {
    reduce_ = nullptr;
    reduced_bytes_ = 0;
    for (Leader& leader : leaders_) leader.header_bytes = leader.read_bytes = 0;
  }
  return true;
}

// Notes go between frames, and the last one after all results.
bool ServedRail::write_to(Leader& leader) {
  Peer& peer = *leader.peer;
  const bool has_all = leader.sent_frames == made_frames_;
  if (has_all && !last_note_.empty() && !std::exchange(leader.knows_the_end, true)) peer.notes += last_note_;
  if (leader.sent_bytes == 0) peer.write_notes();
  if (has_all || (leader.sent_bytes == 0 && !peer.notes.empty())) return false;

  std::array<iovec, output_frames> parts{};
  const size_t count = made_frames_ - leader.sent_frames;
  for (size_t i = 0; i < count; ++i) parts[i] = frame_at(leader.sent_frames + i);
  parts[0] = {static_cast<std::byte*>(parts[0].iov_base) + leader.sent_bytes, parts[0].iov_len - leader.sent_bytes};
  const size_t written = peer.write({parts.data(), count});
  leader.sent_bytes += written;
  while (leader.sent_frames < made_frames_ && leader.sent_bytes >= frame_at(leader.sent_frames).iov_len)
    leader.sent_bytes -= frame_at(leader.sent_frames++).iov_len;
  return written > 0;
}

// After the end the leaders close their connections. If the reducer did, it could destroy results on their way.
bool ServedRail::drain() {
  if (delivered_frames() == made_frames_) release_buffers();
  bool has_moved = false;
  std::array<std::byte, slice_bytes> unwanted;
  for (const Leader& leader : leaders_)
    has_moved |= leader.peer != nullptr && leader.peer->read(unwanted.data(), unwanted.size()) > 0;
  return has_moved;
}

uint64_t ServedRail::delivered_frames() const {
  uint64_t frames = made_frames_;
  for (const Leader& leader : leaders_) {
    if (leader.peer != nullptr) frames = std::min(frames, leader.sent_frames);
  }
  return frames;
}

std::byte* ServedRail::input_of(size_t place) const { return buffers_.data() + bytes_for(place); }

iovec ServedRail::frame_at(uint64_t index) const {
  std::byte* frame = buffers_.data() + index % output_frames * frame_stride + cache_line_bytes - sizeof(FrameHeader);
  FrameHeader header;
  std::memcpy(&header, frame, sizeof header);
  return {frame, sizeof header + header.bytes};
}

}  // namespace tutti::reducer
