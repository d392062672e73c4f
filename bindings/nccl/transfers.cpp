#include "transfers.h"

#include <algorithm>

#include "snapshot.h"

namespace tutti::nccl {
namespace {

std::vector<tutti_transfer_t> list_transfers(std::span<const Call> calls) {
  std::vector<tutti_transfer_t> batch;
  batch.reserve(calls.size());
  for (const Call& call : calls) {
    const bool is_send = call.given.kind == Kind::send;
    batch.push_back({is_send ? TUTTI_SEND : TUTTI_RECV, is_send ? const_cast<void*>(call.given.in) : call.given.out,
                     call.given.count, call.type, call.given.peer});
  }
  return batch;
}

std::vector<NativeStream> list_other_streams(std::span<const Call> calls) {
  std::vector<NativeStream> others;
  for (const Call& call : calls) {
    NativeStream own = call.given.stream;
    if (own != calls.front().given.stream && std::find(others.begin(), others.end(), own) == others.end())
      others.push_back(own);
  }
  return others;
}

std::byte* memory_for(const Snapshot& snapshot, Call& owner) {
  if (snapshot.bytes() == 0) return nullptr;
  if (owner.is_on_gpu) return owner.communicator->snapshot_memory(snapshot.bytes());
  owner.snapshot.resize(snapshot.bytes());
  return owner.snapshot.data();
}

// As transfers of the rank to itself, so that they take their place on the stream.
void issue_copies(std::span<const Snapshot::Copy> copies, std::byte* memory, bool is_inward,
                  const Communicator::Place& place, tutti_stream_t stream) {
  if (copies.empty()) return;
  std::vector<tutti_transfer_t> batch;
  for (const Snapshot::Copy& copy : copies) {
    const size_t count = copy.bytes / tutti_type_size(copy.type);
    batch.push_back({is_inward ? TUTTI_SEND : TUTTI_RECV, copy.place, count, copy.type, place.rank});
    batch.push_back({is_inward ? TUTTI_RECV : TUTTI_SEND, memory + copy.offset, count, copy.type, place.rank});
  }
  check(tutti_batch(batch.data(), batch.size(), place.group, stream));
}

}  // namespace

void issue_transfers(std::span<Call> calls, tutti_stream_t stream) {
  Call& first = calls.front();
  std::vector<tutti_transfer_t> batch = list_transfers(calls);
  Snapshot snapshot(batch, first.place->rank);
  std::byte* memory = memory_for(snapshot, first);
  snapshot.redirect_to(memory);
  const std::vector<NativeStream> others = first.is_on_gpu ? list_other_streams(calls) : std::vector<NativeStream>();
  // A batch for each stream could hold up the next in a shared hardware queue, and would change the messages' order.
  // The joins also keep the calls that use the communicator's snapshot memory apart.
  const bool joins = first.is_on_gpu && (memory != nullptr || !others.empty());

  if (joins) check(tutti_stream_join(stream, others.data(), others.size()));
  issue_copies(snapshot.copies_in(), memory, true, *first.place, stream);
  check(tutti_batch(batch.data(), batch.size(), first.place->group, stream));
  issue_copies(snapshot.copies_out(), memory, false, *first.place, stream);
  if (joins) check(tutti_stream_join(stream, others.data(), others.size()));
  // Only now, so that a failure in any of these steps fails the group.
  for (Call& call : calls) call.claim.spend();
}

}  // namespace tutti::nccl
