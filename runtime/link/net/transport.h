// A rank's connections through the network plugin: one to each peer, made on first use by the control thread.
// Any thread may call. It outlives its links, and the control thread ends before it does.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "link/memory_registry.h"
#include "link/net/multiplexer.h"

namespace tutti::net {

class Transport final : MemoryRegistry::Observer {
 public:
  // `devices` are those of the plugin that every connection uses.
  Transport(std::unique_ptr<Plugin> plugin, std::vector<int> devices, Control& control, const Roster& roster,
            const Log& log);
  ~Transport() override;

  std::unique_ptr<Link> open(int world_rank, ChannelId channel);
  // The channel's group has failed. For a while, the control thread takes what peers still send off the connections.
  void discard(ChannelId channel);
  void retire(ChannelId channel);
  // Delivers what was sent, unless the peer has gone or `patience` runs out, and closes every connection.
  void drain(Duration patience);

  // Nominal; 0 where unknown.
  uint64_t megabits_per_second() const;
  // Null where the plugin cannot use GPU memory.
  tutti_net_memory_t* registration_on_device(const Region& region);

  // For links.
  const Plugin& plugin() const { return *plugin_; }
  int nearest_device() const { return devices_.front(); }
  tutti_net_memory_t* registration_of(const void* data, size_t bytes);
  void disconnect_now(Multiplexer& multiplexer, int world_rank) noexcept;

 private:
  struct Peer {
    std::unique_ptr<Multiplexer> multiplexer;
    tutti_net_connection_t* half_open = nullptr;
    std::optional<std::string> unsent_handle;
    std::optional<std::string> its_handle;
    std::optional<Error> problem;  // Kept until there is memory to tell of it.
    bool is_settled = false;       // Connected, or never will be.
  };

  bool takes(uint32_t memory_kind) const;
  tutti_net_memory_t* registration_of(const Region& region, uint32_t kind);
  Peer& peer_of(int world_rank);
  Instant do_chores();
  void set_up(int world_rank, Peer& peer);
  void advance_set_up(int world_rank, Peer& peer);
  void listen_for(int world_rank, Peer& peer, const Descriptor& control_socket);
  void give_up_on(Peer& peer);
  void forget(uint64_t region_id) override;

  std::unique_ptr<Plugin> plugin_;
  std::vector<int> devices_;
  Control& control_;
  const Roster& roster_;
  const Log& log_;
  BufferPool slice_buffers_{most_slice_bytes};

  // Also keeps the plugin's listen, connect, accept and disconnect apart.
  std::mutex mutex_;
  std::map<int, Peer> peers_;
  Instant absorb_until_{};
  bool is_closing_ = false;
  // While connections are being made, for a plugin whose own threads accept them.
  std::optional<StandardDescriptorGuard> descriptor_guard_;

  std::mutex registrations_mutex_;
  std::map<uint64_t, tutti_net_memory_t*> registrations_;
};

}  // namespace tutti::net
