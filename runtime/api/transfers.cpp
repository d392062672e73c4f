// Sends, receives and batches of them.
#include "api/admission.h"
#include "api/arguments.h"
#include "engine/p2p/transfer_call.h"

using namespace tutti;

namespace {

tutti_result_t submit(const char* name, const tutti_transfer_t* transfers, size_t count, tutti_group_t group,
                      tutti_stream_t stream) {
  return guarded([&] {
    const HeldGroup held(group);
    Communicator& communicator = held.communicator;
    communicator.group().check();
    if (count == 0) return;
    Sequencer::Pledge pledge(communicator.sequencer());
    try {
      if (transfers == nullptr) fail(TUTTI_ERROR_ARGUMENT, "`transfers` is NULL.");
      const std::span batch(transfers, count);
      const auto queue = stream != nullptr ? pin_stream(stream) : HandleTable<Stream>::Pin();
      check_batch(batch, communicator.group(), !queue || queue->is_for_host());
      queue ? queue->enqueue(communicator, held.share(), batch) : run_batch(communicator.mailbox(), batch);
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
