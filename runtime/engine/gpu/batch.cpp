#include "engine/gpu/batch.h"

#include <algorithm>

namespace tutti {

DeviceBatch::DeviceBatch(Communicator& communicator, std::span<const tutti_transfer_t> requests) {
  const int rank = communicator.group().rank;
  auto own_receive = requests.begin();
  for (const tutti_transfer_t& request : requests) {
    auto* buffer = static_cast<std::byte*>(request.buffer);
    const size_t bytes = request.count * type_bytes(request.type);
    if (request.peer != rank) {
      messages_.push_back({
          .link = &communicator.links().to(Lane::gpu_transfers, request.peer),
          .signature = {.count = request.count,
                        .kind = CallKind::transfer,
                        .type = static_cast<uint8_t>(request.type),
                        .on_device = 1},
          .from = buffer,
          .to = buffer,
          .bytes = bytes,
          .peer = request.peer,
          .is_send = request.direction == TUTTI_SEND,
      });
    } else if (request.direction == TUTTI_SEND) {
      own_receive = std::find_if(own_receive, requests.end(), [&](const tutti_transfer_t& other) {
        return other.peer == rank && other.direction == TUTTI_RECV;
      });
      auto* to = static_cast<std::byte*>((own_receive++)->buffer);
      if (bytes != 0 && to != buffer) copies_.push_back({to, buffer, bytes});
    }
  }
}

void DeviceBatch::take_positions(const Communicator& communicator) {
  for (DeviceMessage& message : messages_) {
    tutti::take_positions(message, communicator.group().size());
    message.signature.sequence = message.position + 1;
  }
}

size_t DeviceBatch::bytes() const {
  size_t bytes = 0;
  for (const DeviceMessage& message : messages_) bytes += message.bytes;
  return bytes;
}

void DeviceBatch::run(Communicator& communicator, const Workplace& place) const {
  device::StageQueue& stages = place.stages;
  Sequencer::Pledge pledge(communicator.sequencer());
  communicator.group().check();
  for (const DeviceMessage& message : messages_) communicator.mailbox().note_gpu_transfer(message);
  DeviceExchange exchange(communicator, place, {});
  try {
    // They come first and one by one, since a later receive may overwrite their source.
    for (const OwnCopy& copy : copies_) run_copy(copy, stages);
    exchange.run(messages_);
    stages.drain();
  } catch (...) {
    exchange.give_up(messages_.empty() ? Signature{.kind = CallKind::transfer} : messages_.front().signature);
  }
  pledge.keep();
}

void DeviceBatch::run_copy(const OwnCopy& copy, device::StageQueue& stages) {
  const auto to = reinterpret_cast<uintptr_t>(copy.to);
  const auto from = reinterpret_cast<uintptr_t>(copy.from);
  if (std::max(to, from) - std::min(to, from) >= copy.bytes) {
    stages.copy(copy.to, copy.from, copy.bytes);
    return stages.drain();
  }
  // A kernel's threads run in any order, so an overlapping copy goes through scratch memory, in memmove's order.
  for (size_t moved = 0; moved < copy.bytes;) {
    const size_t bytes = std::min(plan::scratch_limit_bytes, copy.bytes - moved);
    const size_t offset = to < from ? moved : copy.bytes - moved - bytes;
    stages.copy(stages.scratch(), copy.from + offset, bytes);
    stages.drain();
    stages.copy(copy.to + offset, stages.scratch(), bytes);
    stages.drain();
    moved += bytes;
  }
}

}  // namespace tutti
