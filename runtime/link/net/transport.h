// A rank's connections through the network plugin, made on first use by the control thread: one to each peer for host
// buffers, and one for GPU buffers, which takes the adapters beside the GPU and which only the proxy reads.
// Any thread may call. It outlives its links, and the control thread ends before it does.
//
// Finalizing waits up to 1 s for the last acknowledgements, and 10 s more while a connection is being replaced.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "link/memory_registry.h"
#include "link/net/connector.h"

namespace tutti::net {

class Transport final : MemoryRegistry::Observer {
 public:
  // `devices` are those of the plugin for host buffers.
  Transport(std::unique_ptr<Plugin> plugin, std::vector<int> devices, Control& control, const Roster& roster,
            const Log& log);
  ~Transport() override;

  std::unique_ptr<Link> open(int world_rank, ChannelId channel);
  // The channel's group has failed. For a while, the control thread takes what peers still send off the connections.
  void discard(ChannelId channel);
  void retire(ChannelId channel);
  // Delivers what was sent, unless the peer has gone or `patience` runs out, and closes every connection.
  void drain(Duration patience);

  // Once. Connections for GPU buffers wait for it.
  void set_gpu_devices(std::vector<int> devices);
  // The rest on GPUs comes after it.
  const std::vector<int>& devices_for(Lane lane) const { return lane == Lane::gpu ? gpu_devices_ : devices_; }
  bool takes_device_memory() const { return takes(TUTTI_NET_MEMORY_DEVICE) || takes(TUTTI_NET_MEMORY_DMABUF); }
  // Gives a new descriptor of the region, and the offset in it.
  using ExportDmabuf = std::function<std::optional<std::pair<int, uint64_t>>()>;
  // Null where the plugin cannot use it. It may call the GPU runtime.
  tutti_net_memory_t* registration_on_device(const Region& region, const ExportDmabuf& export_dmabuf);

  // Since init, for each connected peer and interface.
  std::vector<Traffic> read_traffic();

  // On the control thread.
  void hear_question(int from, Question question, Reader& body);

  // For links.
  const Plugin& plugin() const { return *plugin_; }
  tutti_net_memory_t* registration_of(const void* data, size_t bytes);
  bool try_abandon_by_force(Multiplexer& multiplexer, Multiplexer::Channel& channel, const Transfer& transfer) noexcept;

 private:
  bool takes(uint32_t memory_kind) const;
  std::optional<tutti_net_memory_t*> find_registration(uint64_t region_id);
  tutti_net_memory_t* add_registration(const Region& region, uint32_t kind, int file, uint64_t file_offset);
  Connector& connector_of(int world_rank, bool is_for_gpu);
  Instant do_chores();
  void await_acknowledgements(Duration patience);
  void forget(uint64_t region_id) override;

  std::unique_ptr<Plugin> plugin_;
  std::vector<int> devices_;
  std::vector<int> gpu_devices_;
  Connector::Surroundings surroundings_;

  // Also keeps the plugin's listen, connect, accept and disconnect apart.
  std::mutex mutex_;
  std::map<std::pair<int, bool>, Connector> connectors_;  // By world rank, and whether it is for GPU buffers.
  Instant absorb_until_{};
  bool is_closing_ = false;

  std::mutex registrations_mutex_;
  std::map<uint64_t, tutti_net_memory_t*> registrations_;
};

}  // namespace tutti::net
