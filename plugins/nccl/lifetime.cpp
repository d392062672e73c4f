#include "lifetime.h"

namespace tutti::nccl {
namespace {

constexpr auto patience_at_disconnect = std::chrono::seconds(2);

}  // namespace

Lifetime::Lifetime(BackgroundCalls& calls, bool is_isolated, const std::shared_ptr<Vendor>& vendor,
                   const Device& device, const std::string& peer_name, Connection::Invitation& invitation)
    : peer_name_(peer_name), is_isolated_(is_isolated), thread_(calls) {
  // Listening waits for no peer.
  start([&] {
    connection_ = std::make_shared<Connection>(vendor, device, peer_name, invitation);
    return true;
  }).get();
}

std::future<bool> Lifetime::start(std::function<bool()> step) {
  const auto task = std::make_shared<std::packaged_task<bool()>>(std::move(step));
  std::future<bool> result = task->get_future();
  if (is_isolated_) {
    thread_.run([task] { (*task)(); });
  } else {
    (*task)();
  }
  return result;
}

bool Lifetime::join(const void* peer_invitation, size_t bytes) {
  if (step_.valid()) {
    if (step_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    is_joined_ = step_.get();
  }
  if (is_joined_) return true;
  // The thread lets go of the connection only after this step.
  step_ = start([connection = connection_.get(), peer = connection_->read_invitation(peer_invitation, bytes)] {
    return connection->join(peer);
  });
  return false;
}

bool Lifetime::close(const tutti_net_host_t& host) {
  const auto now = std::chrono::steady_clock::now();
  if (!closed_) {
    if (is_joined_) {
      has_borrowed_buffers_ = connection_->has_posted_payloads();
      connection_->deregister_all();
    }
    closing_since_ = now;
    closed_ = thread_.end(std::move(connection_));
  }
  // Acquire: follows the plugin's last use of the buffers, before the thread's release.
  if (closed_->load(std::memory_order_acquire)) return true;
  if (now - closing_since_ < patience_at_disconnect) return false;
  const std::string line = "The NCCL plugin is still closing the connection to " + peer_name_ + ".";
  if (has_borrowed_buffers_) {
    plugin::note(host, line + " If that rank resumes, the plugin may still touch the failed call's buffers.",
                 TUTTI_NET_LOG_WARN);
  } else {
    plugin::note(host, line);
  }
  return true;
}

}  // namespace tutti::nccl
