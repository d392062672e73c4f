#include "reducer.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <utility>

namespace tutti::nccl {
namespace {

// Changes with the layout of invitations.
constexpr uint64_t rail_invitation_format = 0x7475'436F'6C6C'0001;
// How long leave lets the plugin close a comm that has unfinished requests.
constexpr auto patience_at_leave = std::chrono::milliseconds(500);

char* at(const tutti_net_memory& range, size_t offset) { return static_cast<char*>(range.data) + offset; }

}  // namespace

// What the background calls use. Its last owner closes it, which may wait for the other members.
struct Reducer::Membership {
  explicit Membership(std::shared_ptr<CollNet> its_collnet) : collnet(std::move(its_collnet)) {}
  Membership(const Membership&) = delete;
  ~Membership() {
    if (listener) collnet->close_listener(*listener);
    if (comm != nullptr) collnet->close(comm);
  }

  void connect(void* its_listener, int rank) noexcept {
    try {
      comm = collnet->connect(handles, rank, its_listener);
    } catch (const std::exception& error) {
      std::snprintf(failure.data(), failure.size(), "%s", error.what());
    }
    collnet->close_listener(its_listener);
    listener.reset();
  }

  const std::shared_ptr<CollNet> collnet;
  std::optional<void*> listener;
  std::vector<Handle> handles;
  void* comm = nullptr;
  std::array<char, 1024> failure{};  // Not a string, which could find no memory.
};

Reducer::Reducer(const std::shared_ptr<CollNet>& collnet, const CollNet::Port& port, BackgroundCalls& background_calls,
                 Invitation& invitation)
    : collnet_(*collnet),
      background_calls_(background_calls),
      membership_(std::make_shared<Membership>(collnet)),
      max_call_bytes_(port.max_call_bytes),
      registrations_(port.registrar) {
  invitation = {.format = rail_invitation_format, .max_call_bytes = port.max_call_bytes};
  membership_->listener = collnet_.listen(port.index, invitation.handle);
}

void Reducer::start_connecting(const void* const* invitations, int rank, int size) {
  if (rank < 0 || rank >= size || !membership_->listener) {
    throw Failure("cannot join a reduction as member " + std::to_string(rank) + " of " + std::to_string(size));
  }
  for (int member = 0; member < size; ++member) {
    // Another plugin's handle may be shorter.
    if (std::memcmp(invitations[member], &rail_invitation_format, sizeof rail_invitation_format) != 0) {
      throw Failure(
          "member " + std::to_string(member) +
          " of the reduction does not use this NCCL adapter. Install the same plugins and Tutti on every host");
    }
    Invitation invitation;
    std::memcpy(&invitation, invitations[member], sizeof invitation);
    // All members must cut their calls alike.
    max_call_bytes_ = std::min<size_t>(max_call_bytes_, invitation.max_call_bytes);
    membership_->handles.push_back(invitation.handle);
  }
  connected_ = background_calls_.start(
      [membership = membership_, listener = *membership_->listener, rank] { membership->connect(listener, rank); });
}

bool Reducer::join(const void* const* invitations, int rank, int size) {
  if (!connected_) start_connecting(invitations, rank, size);
  // Acquire: sees what the background call wrote before its release.
  if (!connected_->load(std::memory_order_acquire)) return false;
  comm_ = membership_->comm;
  if (comm_ == nullptr) throw Failure(membership_->failure.data());
  return true;
}

bool Reducer::supports(int32_t type, int32_t op) const {
  const std::optional<Operation> operation = collnet_.translate(type, op);
  return operation && collnet_.supports(*operation);
}

bool Reducer::all_reduce(const void* in, const tutti_net_memory* in_memory, void* out,
                         const tutti_net_memory* out_memory, size_t count, int32_t type, int32_t op,
                         tutti_net_request_t*& request) {
  if (comm_ == nullptr) throw Failure("the reduction is not ready. Repeat join until it gives OK");
  const std::optional<Operation> operation = collnet_.translate(type, op);
  if (!operation || count == 0) {
    throw Failure(collnet_.description() + " cannot reduce " + std::to_string(count) + " elements of type " +
                  std::to_string(type) + " with operator " + std::to_string(op));
  }
  if (queued_calls_ - finished_calls_ == depth) {
    finish_pieces();
    post_pieces();
    if (queued_calls_ - finished_calls_ == depth) return false;
  }
  const size_t bytes = count * operation->element_bytes;
  Call& call = calls_[queued_calls_++ % depth];
  call = {{const_cast<void*>(in), bytes}, {out, bytes}, in_memory, out_memory, *operation};
  if (in_memory == nullptr) call.in_memory = &call.in;
  if (out_memory == nullptr) call.out_memory = out == in ? call.in_memory : &call.out;
  // A request is no object, but the number of calls that have finished once it has.
  request = reinterpret_cast<tutti_net_request_t*>(queued_calls_);
  post_pieces();
  return true;
}

bool Reducer::test(const tutti_net_request_t* request) {
  finish_pieces();
  post_pieces();
  return finished_calls_ >= reinterpret_cast<uint64_t>(request);
}

void Reducer::post_pieces() {
  while (posted_calls_ < queued_calls_ && posted_pieces_ - finished_pieces_ < depth) {
    Call& call = calls_[posted_calls_ % depth];
    const size_t offset = call.posted_bytes;
    const size_t count = std::min(call.in.bytes - offset, max_call_bytes_) / call.operation.element_bytes;
    void* in_registration = registrations_.of(comm_, *call.in_memory);
    void* out_registration = registrations_.of(comm_, *call.out_memory);
    void* request = collnet_.all_reduce(comm_, at(call.in, offset), in_registration, at(call.out, offset),
                                        out_registration, count, call.operation);
    if (request == nullptr) return;
    const size_t bytes = count * call.operation.element_bytes;
    pieces_[posted_pieces_++ % depth] = {request, offset, bytes};
    call.posted_bytes += bytes;
    if (call.posted_bytes == call.in.bytes) ++posted_calls_;
  }
}

bool Reducer::has_landed(Piece& piece, const Call& call) {
  if (!collnet_.test(piece.request)) return false;
  if (piece.is_flushing || !call.out_memory->is_on_device) return true;
  piece.is_flushing = true;
  piece.request =
      collnet_.flush(comm_, at(call.out, piece.offset), piece.bytes, registrations_.of(comm_, *call.out_memory));
  return piece.request == nullptr || collnet_.test(piece.request);
}

void Reducer::finish_pieces() {
  for (; finished_pieces_ < posted_pieces_; ++finished_pieces_) {
    Piece& piece = pieces_[finished_pieces_ % depth];
    const Call& call = calls_[finished_calls_ % depth];
    if (!has_landed(piece, call)) return;
    if (piece.offset + piece.bytes < call.in.bytes) continue;
    forget(&call.in);
    forget(&call.out);
    ++finished_calls_;
  }
}

// NCCL has no cancel. Deregistering takes the buffers from an adapter, and closing takes them from the plugin's own
// code. But closing may wait for a member that has died, so it is awaited briefly, and only if buffers are at stake.
bool Reducer::leave() {
  const auto now = std::chrono::steady_clock::now();
  if (membership_) {
    left_at_ = now;
    registrations_.clear(comm_);
    if (!connected_) membership_.reset();
    if (membership_) closed_ = background_calls_.start([last_owner = std::move(membership_)] {});
  }
  if (!closed_ || finished_pieces_ == posted_pieces_) return true;
  // Acquire: follows the plugin's last write to the buffers, before the background call's release.
  return closed_->load(std::memory_order_acquire) || now - left_at_ > patience_at_leave;
}

}  // namespace tutti::nccl
