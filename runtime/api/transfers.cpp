// Sends, receives and batches of them.
#include "api/arguments.h"
#include "api/boundary.h"
#include "engine/batch.h"
#include "health/call_text.h"
#include "support/stack_arena.h"

using namespace tutti;

namespace {

tutti_result_t submit(const char* name, const tutti_transfer_t* requests, size_t count, tutti_group_t group,
                      tutti_stream_t stream) {
  return guarded([&] {
    GroupPin pin = pin_group(group);
    Communicator& communicator = pin->communicator();
    communicator.group().check();
    if (count == 0) return;
    const std::span batch(&required(requests, "tutti_batch", "transfers"), count);
    const auto queue = stream != nullptr ? pin_stream(stream) : HandleTable<Stream>::Pin();
    const bool is_for_host = !queue || queue->is_for_host();
    const GroupState& state = communicator.group();
    try {
      check_batch(batch, state, is_for_host);
    } catch (const Error& error) {
      throw Error(error.code(), describe_refusal(name, state.name, state.rank, error.what()));
    }
    if (is_for_host) communicator.await_all_places();
    if (queue) return queue->enqueue(communicator, std::make_shared<GroupPin>(std::move(pin)), batch);
    StackArena<16 * sizeof(Transfer)> arena;
    std::pmr::vector<Transfer> transfers(count, arena.resource());
    issue_batch(communicator, batch, transfers);
    run_batch(communicator, transfers, Runner::caller);
  });
}

}  // namespace

tutti_result_t tutti_send(const void* in, size_t count, tutti_type_t type, int peer, tutti_group_t group,
                          tutti_stream_t stream) {
  const tutti_transfer_t transfer{TUTTI_SEND, const_cast<void*>(in), count, type, peer};
  return submit("send", &transfer, 1, group, stream);
}

tutti_result_t tutti_recv(void* out, size_t count, tutti_type_t type, int peer, tutti_group_t group,
                          tutti_stream_t stream) {
  const tutti_transfer_t transfer{TUTTI_RECV, out, count, type, peer};
  return submit("recv", &transfer, 1, group, stream);
}

tutti_result_t tutti_batch(const tutti_transfer_t* transfers, size_t transfer_count, tutti_group_t group,
                           tutti_stream_t stream) {
  return submit("batch", transfers, transfer_count, group, stream);
}
