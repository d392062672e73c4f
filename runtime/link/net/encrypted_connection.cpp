#include "link/net/encrypted_connection.h"

#include <cstdio>
#include <cstring>
#include <utility>

#include "support/wire.h"

namespace tutti::net {
namespace {

thread_local std::array<char, 2048> last_encryption_error;

}  // namespace

const char* EncryptedConnection::last_error() { return last_encryption_error.data(); }

void EncryptedConnection::set_last_error(const char* reason) {
  std::snprintf(last_encryption_error.data(), last_encryption_error.size(), "%s", reason == nullptr ? "" : reason);
}

// ---- Connecting ----

// The nonce follows the plugin's handle.
tutti_net_status_t EncryptedConnection::listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route,
                                               void* handle, size_t* handle_bytes) {
  if (!succeeded(plugin_.listen(endpoint, route, &connection_, handle, handle_bytes))) return verdict();
  if (*handle_bytes > TUTTI_NET_MAX_HANDLE_BYTES - sizeof nonce_) {
    while (disconnect(0) == TUTTI_NET_AGAIN) continue;
    end_with("its handle leaves no room for encryption. Choose another with TUTTI_NET_PLUGIN, or unset TUTTI_ENCRYPT");
    return verdict();
  }
  std::memcpy(static_cast<std::byte*>(handle) + *handle_bytes, nonce_.data(), sizeof nonce_);
  *handle_bytes += sizeof nonce_;
  return TUTTI_NET_OK;
}

tutti_net_status_t EncryptedConnection::join(bool connects, const void* peer_handle, size_t handle_bytes) {
  Nonce theirs;
  if (handle_bytes < sizeof theirs) return end_with("the peer's handle is too short"), verdict();
  handle_bytes -= sizeof theirs;
  if (!cipher_) {
    std::memcpy(theirs.data(), static_cast<const std::byte*>(peer_handle) + handle_bytes, sizeof theirs);
    const Writer opening = Writer().put_text("data").put(connects ? nonce_ : theirs).put(connects ? theirs : nonce_);
    cipher_.emplace(secret_, opening.bytes(), connects);
  }
  const auto step = connects ? plugin_.connect : plugin_.accept;
  return succeeded(step(connection_, peer_handle, handle_bytes)) ? TUTTI_NET_OK : verdict();
}

// ---- The end of the connection ----

bool EncryptedConnection::succeeded(Status status) {
  if (status == TUTTI_NET_OK || status == TUTTI_NET_AGAIN) return status == TUTTI_NET_OK;
  const char* reason = plugin_.last_error();
  end_with(reason == nullptr ? "it gave no reason" : reason);
  end_ = status;
  return false;
}

void EncryptedConnection::end_with(const char* reason) {
  end_ = TUTTI_NET_ERROR;
  cause_of_end_ = reason;
}

// For a call that got nowhere. The plugin does not know of the news that waits here.
tutti_net_status_t EncryptedConnection::verdict() const {
  if (end_ == TUTTI_NET_AGAIN || (end_ == TUTTI_NET_CLOSED && has_news())) return TUTTI_NET_AGAIN;
  set_last_error(cause_of_end_.c_str());
  return end_;
}

tutti_net_status_t EncryptedConnection::arm(int* fd, short* events) {
  if (has_news() || end_ != TUTTI_NET_AGAIN) return TUTTI_NET_AGAIN;
  return succeeded(plugin_.arm(connection_, fd, events)) ? TUTTI_NET_OK : verdict();
}

tutti_net_status_t EncryptedConnection::review() {
  return end_ == TUTTI_NET_AGAIN && succeeded(plugin_.review(connection_)) ? TUTTI_NET_OK : verdict();
}

// ---- Sending ----

tutti_net_status_t EncryptedConnection::send(const void* header, const void* data, size_t bytes,
                                             tutti_net_request_t** request) {
  *request = nullptr;
  if (bytes > most_payload_bytes) end_with("a message is too long to be encrypted");
  if (started_sends_ - finished_sends_ == most_sends) reap_sends();
  if (started_sends_ - finished_sends_ == most_sends || end_ != TUTTI_NET_AGAIN) return verdict();

  InFlight message{.buffer = buffers_.borrow()};
  std::byte* encrypted = message.buffer.get();
  // What the plugin puts off never leaves this process, so the next message may take its place in the stream.
  Cipher next = *cipher_;
  next.encrypt(header, TUTTI_NET_HEADER_BYTES, encrypted, bytes);
  if (bytes != 0) next.encrypt(data, bytes, encrypted + sizeof encrypted_header_);
  const size_t rest_bytes = bytes == 0 ? Cipher::overhead_bytes : bytes + overhead_bytes;
  if (!succeeded(plugin_.isend(connection_, encrypted, encrypted + TUTTI_NET_HEADER_BYTES, rest_bytes, nullptr,
                               &message.request))) {
    return verdict();
  }
  cipher_ = next;
  if (message.request == nullptr) return TUTTI_NET_OK;
  sends_[started_sends_++ % most_sends] = std::move(message);
  *request = reinterpret_cast<tutti_net_request_t*>(started_sends_);  // NOLINT(performance-no-int-to-ptr)
  return TUTTI_NET_OK;
}

void EncryptedConnection::reap_sends() {
  for (; finished_sends_ != started_sends_ && end_ == TUTTI_NET_AGAIN; ++finished_sends_, ++untested_sends_) {
    InFlight& oldest = sends_[finished_sends_ % most_sends];
    if (!succeeded(plugin_.test(connection_, oldest.request))) return;
    oldest = {};
  }
}

tutti_net_status_t EncryptedConnection::test(tutti_net_request_t* request) {
  const auto number = reinterpret_cast<uintptr_t>(request);
  if (number > finished_sends_) reap_sends();
  // The plugin may hold back a send, or the end of the connection, until its own news is taken.
  if (number > finished_sends_) fetch();
  if (number > finished_sends_ || end_ == TUTTI_NET_ERROR) return verdict();
  --untested_sends_;
  return TUTTI_NET_OK;
}

// ---- Receiving ----

tutti_net_status_t EncryptedConnection::probe(tutti_net_message_t* out) {
  reap_sends();
  fetch();
  if (!shown_ || end_ == TUTTI_NET_ERROR) return verdict();
  *out = {shown_->header.data(), shown_->bytes, shown_->payload.get()};
  return TUTTI_NET_OK;
}

tutti_net_status_t EncryptedConnection::consume(void* data) {
  if (data != nullptr && shown_->bytes != 0) std::memcpy(data, shown_->payload.get(), shown_->bytes);
  shown_.reset();
  return TUTTI_NET_OK;
}

void EncryptedConnection::fetch() {
  if (shown_ || end_ != TUTTI_NET_AGAIN) return;
  if (!landing_.buffer) {
    tutti_net_message_t message{};
    if (!succeeded(plugin_.probe(connection_, &message))) return landing_watch_.note_dry();
    landing_time_.reset();
    const bool is_empty = message.bytes == Cipher::overhead_bytes;
    if (!is_empty && (message.bytes <= overhead_bytes || message.bytes > most_payload_bytes + overhead_bytes))
      return end_with(damage);
    arriving_bytes_ = is_empty ? 0 : message.bytes - overhead_bytes;
    std::memcpy(encrypted_header_.data(), message.header, TUTTI_NET_HEADER_BYTES);
    if (message.data != nullptr) {
      show(static_cast<const std::byte*>(message.data));
      if (shown_ && !succeeded(plugin_.release(connection_)) && end_ == TUTTI_NET_AGAIN)
        end_with("it put off a release");
      return;
    }
    BufferPool::Lease buffer = buffers_.borrow();
    is_landing_timed_ = landing_watch_.take_dryness();
    landing_watch_.begin();
    if (!succeeded(plugin_.irecv(connection_, buffer.get(), nullptr, &landing_.request))) return;
    landing_.buffer = std::move(buffer);
  }
  if (landing_.request != nullptr && !succeeded(plugin_.test(connection_, landing_.request))) {
    landing_watch_.note_dry();
    return landing_watch_.look();
  }
  if (is_landing_timed_) landing_time_ = landing_watch_.end();
  show(std::exchange(landing_, {}).buffer.get());
}

// `arrived` is the plugin's payload, which begins with the rest of the header.
void EncryptedConnection::show(const std::byte* arrived) {
  std::memcpy(encrypted_header_.data() + TUTTI_NET_HEADER_BYTES, arrived, Cipher::overhead_bytes);
  Shown message{.payload = arriving_bytes_ == 0 ? BufferPool::Lease() : buffers_.borrow(), .bytes = arriving_bytes_};
  if (!cipher_->decrypt(encrypted_header_.data(), TUTTI_NET_HEADER_BYTES, message.header.data(), message.bytes) ||
      (message.bytes != 0 &&
       !cipher_->decrypt(arrived + Cipher::overhead_bytes, message.bytes, message.payload.get()))) {
    return end_with(damage);
  }
  shown_ = std::move(message);
}

}  // namespace tutti::net
