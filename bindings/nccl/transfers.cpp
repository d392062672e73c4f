#include "transfers.h"

#include <algorithm>
#include <cstring>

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

void take_on_host(Snapshot& snapshot, Call& owner) {
  owner.snapshot.resize(snapshot.bytes());
  for (const Snapshot::Copy& copy : snapshot.copies())
    std::memcpy(owner.snapshot.data() + copy.offset, copy.from, copy.bytes);
  snapshot.redirect_to(owner.snapshot.data());
}

void take_on_gpu(Snapshot& snapshot, const Call& call, tutti_stream_t stream) {
  std::byte* memory = call.communicator->snapshot_memory(snapshot.bytes());
  std::vector<tutti_transfer_t> batch;
  for (const Snapshot::Copy& copy : snapshot.copies()) {
    batch.push_back({TUTTI_SEND, copy.from, copy.bytes, TUTTI_UINT8, call.place->rank});
    batch.push_back({TUTTI_RECV, memory + copy.offset, copy.bytes, TUTTI_UINT8, call.place->rank});
  }
  check(tutti_batch(batch.data(), batch.size(), call.place->group, stream));
  snapshot.redirect_to(memory);
}

}  // namespace

void issue_transfers(std::span<Call> calls, tutti_stream_t stream) {
  Call& first = calls.front();
  std::vector<tutti_transfer_t> batch = list_transfers(calls);
  Snapshot snapshot(batch, first.place->rank);
  const bool is_in_place = snapshot.bytes() != 0;
  const std::vector<NativeStream> others = first.is_on_gpu ? list_other_streams(calls) : std::vector<NativeStream>();
  // A batch for each stream could hold up the next in a shared hardware queue, and would change the messages' order.
  // The joins also keep the calls that use the communicator's snapshot memory apart.
  const bool joins = first.is_on_gpu && (is_in_place || !others.empty());

  if (joins) check(tutti_stream_join(stream, others.data(), others.size()));
  if (is_in_place) first.is_on_gpu ? take_on_gpu(snapshot, first, stream) : take_on_host(snapshot, first);
  check(tutti_batch(batch.data(), batch.size(), first.place->group, stream));
  if (joins) check(tutti_stream_join(stream, others.data(), others.size()));
  // Only now, so that a failure in any of these steps fails the group.
  for (Call& call : calls) call.claim.spend();
}

}  // namespace tutti::nccl
