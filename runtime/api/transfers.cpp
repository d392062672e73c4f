// Sends, receives and batches of them.
#include "api/admission.h"
#include "api/arguments.h"
#include "engine/batch.h"
#include "support/stack_arena.h"

using namespace tutti;

namespace {

void run_blocking(Communicator& communicator, std::span<const tutti_transfer_t> batch) {
  StackArena<16 * sizeof(Transfer)> arena;
  std::pmr::vector<Transfer> transfers(batch.size(), arena.resource());
  issue_batch(communicator, batch, transfers);
  run_batch(communicator, transfers, Runner::caller);
}

tutti_result_t submit(const char* name, const tutti_transfer_t* requests, size_t count, tutti_group_t group,
                      tutti_stream_t stream) {
  return guarded([&] {
    HeldGroup held(group);
    Communicator& communicator = held.communicator;
    communicator.group().check();
    if (count == 0) return;
    Sequencer::Pledge pledge(communicator.sequencer());
    try {
      if (requests == nullptr) fail(TUTTI_ERROR_ARGUMENT, "`transfers` is NULL.");
      const std::span batch(requests, count);
      const auto queue = stream != nullptr ? pin_stream(stream) : HandleTable<Stream>::Pin();
      check_batch(batch, communicator.group(), !queue || queue->is_for_host());
      queue ? queue->enqueue(communicator, held.share(), batch) : run_blocking(communicator, batch);
    } catch (...) {
      refuse_transfers(communicator, name);
    }
    pledge.keep();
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
