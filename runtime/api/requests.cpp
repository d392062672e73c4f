// Sends and receives that go on while the program does. A handle is its group's slot above its mailbox's own handle.
#include "api/admission.h"
#include "api/arguments.h"

using namespace tutti;

namespace {

[[gnu::always_inline]] inline void check_request(const tutti_transfer_t& transfer, int tag, const Membership& group) {
  const bool is_send = transfer.direction == TUTTI_SEND;
  const char* role = is_send ? "input" : "output";
  Arguments::check_type(transfer.type);
  if (is_send || transfer.peer != TUTTI_ANY_RANK) Arguments::check_rank("peer", transfer.peer, group);
  if (tag < 0 && (is_send || tag != TUTTI_ANY_TAG)) [[unlikely]]
    fail(TUTTI_ERROR_ARGUMENT, "the tag is {}. Use 0 or more{}.", tag, is_send ? "" : ", or TUTTI_ANY_TAG");
  check_host_memory(role, transfer.buffer,
                    Arguments::checked_bytes(role, transfer.buffer, transfer.count, 1, transfer.type));
}

[[gnu::always_inline]] inline tutti_result_t open_request(const char* name, const tutti_transfer_t& transfer, int tag,
                                                          tutti_group_t group, tutti_request_t* out) {
  return guarded_in_any_mode([&] {
    if (out != nullptr) *out = nullptr;
    const GroupPin pin = pin_group(group);
    Communicator& communicator = pin->communicator();
    communicator.group().check();
    Sequencer::Pledge pledge(communicator.sequencer());
    Mailbox::Handle handle = 0;
    try {
      if (out == nullptr) fail(TUTTI_ERROR_ARGUMENT, "the place for the request is NULL.");
      check_request(transfer, tag, communicator.group());
      handle = communicator.mailbox().open(transfer, tag);
    } catch (...) {
      refuse_transfers(communicator, name);
    }
    pledge.keep();
    if (handle == 0) fail_for_bad_group(group);
    *out = to_opaque<tutti_request_t>(to_handle(group) << Mailbox::handle_bits | handle);
  });
}

template <typename Use>
tutti_result_t use_request(tutti_request_t request, Use use) {
  return guarded_in_any_mode([&] {
    if (request == nullptr) fail(TUTTI_ERROR_ARGUMENT, "The request is NULL. Pass one of tutti_isend or tutti_irecv.");
    const GroupPin pin = group_table().pin_slot(static_cast<uint32_t>(to_handle(request) >> Mailbox::handle_bits));
    if (!pin || !pin->is_member()) fail_for_stale_request();
    use(pin->communicator().mailbox(), to_handle(request) % (uint64_t{1} << Mailbox::handle_bits));
  });
}

}  // namespace

tutti_result_t tutti_isend(const void* in, size_t count, tutti_type_t type, int peer, int tag, tutti_group_t group,
                           tutti_request_t* out) {
  return open_request("isend", {TUTTI_SEND, const_cast<void*>(in), count, type, peer}, tag, group, out);
}

tutti_result_t tutti_irecv(void* out, size_t count, tutti_type_t type, int peer, int tag, tutti_group_t group,
                           tutti_request_t* request) {
  return open_request("irecv", {TUTTI_RECV, out, count, type, peer}, tag, group, request);
}

tutti_result_t tutti_request_test(tutti_request_t request, int* done, tutti_message_t* info) {
  if (done != nullptr) *done = 0;
  return use_request(request, [&](Mailbox& mailbox, Mailbox::Handle handle) {
    required(done, "tutti_request_test", "done");
    *done = mailbox.test(handle, info) ? 1 : 0;
    // The program waits in a loop of its own.
    if (*done == 0) advance_mpi();
  });
}

tutti_result_t tutti_request_wait(tutti_request_t request, tutti_message_t* info) {
  return use_request(request, [&](Mailbox& mailbox, Mailbox::Handle handle) { mailbox.wait(handle, info); });
}

tutti_result_t tutti_request_cancel(tutti_request_t request) {
  return use_request(request, [](Mailbox& mailbox, Mailbox::Handle handle) { mailbox.cancel(handle); });
}
