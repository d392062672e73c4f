// A UCP context and its worker, which a rank's connections share. Whoever uses it or one of its connections holds
// its lock, so UCP's callbacks run under the lock too.
//
// These defaults differ from UCX's. The user's value wins, except for the scheme. An MPI in the process keeps its own.
// - UCX_MM_ERROR_HANDLING=y and UCX_CMA_MEMORY_INVALIDATE=y let endpoints that report failure use shared memory.
// - UCX_KEEPALIVE_INTERVAL is 1s, to notice a dead peer on shared memory, and inf where that is not in use.
// - UCX_TCP_CONN_NB=y keeps a silent interface from holding the rank up.
// - UCX_RNDV_SCHEME=get_zcopy keeps a peer from writing into a buffer after an abort.
// - UCX_RNDV_THRESH is 16k. It takes one size or inf.
// - UCX_HANDLE_ERRORS=none and UCX_DEBUG_SIGNO=0 leave signals to the program, unless an MPI has loaded UCX before.
#pragma once

#include <sched.h>

#include <atomic>
#include <memory>
#include <unordered_map>
#include <vector>

#include "library.h"
#include "wire.h"

struct tutti_net_memory {
  ucp_context_h context;  // Any other registers the memory by itself, on first use.
  ucp_mem_h handle;
  bool is_on_device;
};

namespace tutti::ucx {

class Alarm;
class Connection;

class Worker {
 public:
  // On that adapter alone, or if it is empty on all.
  explicit Worker(const std::string& adapter);
  Worker(const Worker&) = delete;

  // A spin lock: every poll takes it, and unlocking a mutex would cost a second atomic exchange.
  void lock() {
    // Acquire: sees what was written before the release in unlock().
    while (is_locked_.exchange(true, std::memory_order_acquire)) sched_yield();
  }
  void unlock() { is_locked_.store(false, std::memory_order_release); }

  ucp_worker_h get() const { return worker_.get(); }
  ucp_context_h context() const { return context_.get(); }
  const std::string& address() const { return address_; }
  int event_fd() const { return event_fd_; }
  uint32_t memory_kinds() const { return memory_kinds_; }
  // Payloads of this size and more go by rendezvous.
  size_t rendezvous_bytes() const { return rendezvous_bytes_; }

  tutti_net_memory_t* register_memory(void* data, size_t bytes, uint32_t kind);
  void deregister_memory(tutti_net_memory_t* memory);

  // Frames that carry the id go to the connection until it is removed.
  uint32_t add(Connection& connection);
  void remove(uint32_t connection_id) { connections_.erase(connection_id); }

  // Gives whether anything happened.
  bool progress() {
    if (ucp.worker_progress(get()) == 0) return false;
    if (!alarms_.empty()) wake_sleepers();
    return true;
  }
  // Gives false where there is work to do. Otherwise the alarm fires at the worker's next event.
  bool arm(const Alarm& alarm);
  void wake_sleepers();

 private:
  void create_context(const std::string& adapter);
  void create_worker();
  static ucs_status_t on_frame(void* self, const void* header, size_t header_bytes, void* data, size_t bytes,
                               const ucp_am_recv_param_t* details) noexcept;

  std::atomic<bool> is_locked_ = false;
  std::unordered_map<uint32_t, Connection*> connections_;
  std::vector<const Alarm*> alarms_;
  std::unique_ptr<ucp_context, void (*)(ucp_context_h)> context_{nullptr, nullptr};
  std::unique_ptr<ucp_worker, void (*)(ucp_worker_h)> worker_{nullptr, nullptr};
  std::string address_;
  int event_fd_ = -1;
  uint32_t memory_kinds_ = TUTTI_NET_MEMORY_HOST;
  uint32_t next_connection_id_ = 0;
  size_t rendezvous_bytes_;
};

}  // namespace tutti::ucx
