#include "engine/batch.h"

#include <algorithm>

#include "engine/driver.h"

namespace tutti {
namespace {

void copy_to_self(std::span<Transfer> transfers) {
  auto receive = transfers.begin();
  for (Transfer& send : transfers) {
    if (send.link != nullptr || !send.is_send) continue;
    receive = std::find_if(receive, transfers.end(), [](const Transfer& t) { return t.link == nullptr && !t.is_send; });
    if (send.bytes != 0) std::memmove(receive->to, send.from, send.bytes);
    ++receive;
  }
}

}  // namespace

void issue_batch(Communicator& communicator, std::span<const tutti_transfer_t> requests, std::span<Transfer> out) {
  communicator.sequencer().await_queue();
  // Links first: opening one may throw, and a turn that was taken cannot be given back.
  for (size_t i = 0; i < requests.size(); ++i) {
    const tutti_transfer_t& request = requests[i];
    const bool is_own = request.peer == communicator.group().rank;
    out[i] = {
        .link = is_own ? nullptr : &communicator.link(Lane::point_to_point, request.peer),
        .signature = {.count = request.count, .kind = CallKind::transfer, .type = static_cast<uint8_t>(request.type)},
        .from = static_cast<const std::byte*>(request.buffer),
        .to = static_cast<std::byte*>(request.buffer),
        .bytes = request.count * type_bytes(request.type),
        .peer = request.peer,
        .is_send = request.direction == TUTTI_SEND,
        .done = is_own,
    };
  }
  for (Transfer& transfer : out) {
    if (transfer.done) continue;
    transfer.turn = (transfer.is_send ? transfer.link->sends : transfer.link->receives)
                        .issued.fetch_add(1, std::memory_order_relaxed);
    transfer.signature.sequence = transfer.turn + 1;
  }
}

void run_batch(Communicator& communicator, std::span<Transfer> transfers, Runner runner) {
  Sequencer::Pledge pledge(communicator.sequencer());
  communicator.group().check();
  for (const Transfer& transfer : transfers)
    communicator.note_transfer(transfer.signature, transfer.peer, transfer.is_send);
  Timeline* timeline = communicator.services().health.timeline();
  const int64_t began_ns = timeline != nullptr ? Timeline::now_ns() : 0;
  Driver driver(communicator, runner);
  try {
    driver.start(transfers);
    copy_to_self(transfers);
    driver.finish(transfers);
  } catch (...) {
    const auto open = std::find_if(transfers.begin(), transfers.end(), [](const Transfer& t) { return !t.done; });
    driver.give_up((open == transfers.end() ? transfers.front() : *open).signature, transfers);
  }
  pledge.keep();
  if (timeline != nullptr) timeline->add_call(transfers.front().signature, communicator.group().name, began_ns);
}

}  // namespace tutti
