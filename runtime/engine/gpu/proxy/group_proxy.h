// Serves the requests of one group's kernels, for the peers whose GPUs this one does not map and for the network's
// reduction. It never calls the GPU runtime. Any thread may call.
#pragma once

#include <map>

#include "engine/communicator.h"
#include "engine/gpu/proxy/network.h"
#include "engine/gpu/proxy/peer.h"

namespace tutti {

class ProxyThread;

class GroupProxy : public std::enable_shared_from_this<GroupProxy> {
 public:
  // Calls the GPU runtime. Both must last until close().
  GroupProxy(Communicator& communicator, GroupMemory& memory);

  // Only its cells, and where they are.
  const ProxyMemory& memory() const { return memory_; }
  // These two call the GPU runtime, and come before the first collective.
  void make_room_for_local_peers();
  void add_network(std::unique_ptr<ReductionLink> link);

  // Puts it on the proxy's thread. From then on it is the one to abort the kernels of a group that has failed, once the
  // network has let go of their buffers.
  void engage();
  bool is_engaged() const { return is_engaged_; }
  // The peer has begun to talk to this rank.
  void greet(int peer);
  // Whether kernels are on their way or could be replayed. Setting it wakes the thread.
  void set_expectant(bool is_expectant);
  bool is_expectant() const { return is_expectant_; }

  std::optional<Disagreement> disagreement() const;

  // For the proxy's thread.
  enum class Outcome : uint8_t { idle, moved, ended };
  Outcome serve() noexcept;
  // Waits until no link uses any buffer.
  void close() noexcept;

 private:
  bool take_requests();
  void take(const KernelRequest& request);
  PeerProxy& peer_of(int peer, bool says_hello);
  PeerProxy& attend_to(PeerProxy& peer);
  void open_greeted();
  bool advance_peers();
  bool advance_network();
  // Repeated until true. It does not wait, since other groups' messages may be in the way of those that it waits for.
  bool try_halt() noexcept;

  Communicator& communicator_;
  GroupMemory& group_memory_;
  ProxyThread& thread_;
  std::atomic<bool> is_engaged_{false};
  std::atomic<bool> is_expectant_{false};
  std::atomic<int> visitors_{0};  // Threads that wait for mutex_, which the proxy's thread would hardly ever let go.

  // It is never held for long, so the control thread may take it.
  mutable std::mutex news_mutex_;
  std::vector<int> greeted_;
  std::atomic<bool> has_greetings_{false};
  std::optional<Disagreement> shown_disagreement_;

  std::mutex mutex_;
  std::optional<Stopwatch> since_halting_;
  bool is_halted_ = false;
  ProxyMemory memory_;
  uint64_t taken_requests_ = 0;
  std::map<int, PeerProxy> peers_;
  std::vector<PeerProxy*> busy_peers_;
  int last_idle_peer_ = -1;
  std::optional<NetworkProxy> network_;
  std::optional<Disagreement> disagreement_;
};

}  // namespace tutti
