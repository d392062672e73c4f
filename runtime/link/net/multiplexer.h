// One circuit to a peer, shared by the channels of all groups.
//
// Messages travel as slices, each with its channel and signature. A slice normally waits in the plugin until its
// receive comes, and then lands in place. Only when it is in the way of another channel is it set aside, and credits
// bound how much a channel can have set aside. So groups never block each other.
//
// Any thread may call; a lock serialises them. A connection that fails is replaced by the connector, or within a
// host goes to the control plane as a departure.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "link/link.h"
#include "link/net/circuit.h"
#include "link/retired_channels.h"
#include "peers/control.h"

namespace tutti::net {

class Multiplexer {
  // A slice that had nowhere to land.
  struct BufferedSlice {
    Signature signature;
    size_t bytes = 0;
    std::vector<std::byte> small;
    BufferPool::Lease large;
    Circuit::Number number = 0;
    std::byte* data() { return large ? large.get() : small.data(); }
  };

  // The slices under way in one direction, oldest first.
  struct Requests {
    std::vector<Circuit::Number> open;
    uint32_t finished = 0;  // It wraps.

    uint32_t end() const { return finished + static_cast<uint32_t>(open.size()); }
    bool have_finished(uint32_t count) const { return static_cast<int32_t>(finished - count) >= 0; }
  };

 public:
  // The lists are vectors that keep their memory, so a warm channel allocates nothing.
  struct Channel {
    ChannelId id = 0;
    size_t credit = credit_bytes;
    size_t owed_credit = 0;
    bool is_receiving = false;  // A receive is being driven, and will take the channel's next slice.
    bool is_attended = false;   // The proxy takes whatever comes, so nothing is set aside in host memory.
    bool is_discarded = false;
    Requests sends;
    Requests landings;
    std::vector<BufferedSlice> buffered;
  };

  // `slice_buffers` hold most_slice_bytes each.
  Multiplexer(const Plugin& plugin, Circuit::Care care, Control& control, BufferPool& slice_buffers, int world_rank);

  // Takes over a connection that is ready. Until then nothing makes progress.
  void adopt(tutti_net_connection_t* connection, Circuit::Number arrived_there);
  // True once the connection is gone. With `drain`, finished sends are delivered first.
  bool disconnect(bool drain);

  Channel& open(ChannelId id);
  // Whatever arrives for the channel from here on is dropped. With `close`, references to it end too.
  void discard(ChannelId id, bool close);

  // `memory` is the registration of the transfer's buffer, or null.
  Progress send(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory);
  Progress receive(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory);
  bool peek(Channel& channel, Signature& signature);
  // True once the plugin no longer uses the transfer's buffer.
  bool try_abandon(Channel& channel, const Transfer& transfer);
  // The same by closing the connection, if the plugin will not let go.
  bool try_abandon_by_force(Channel& channel, const Transfer& transfer) noexcept;
  // Takes what has arrived off the connection, so that the peer's sends finish.
  void absorb();
  void prepare_to_sleep(const Channel& channel, WakeSources& sources);

  // ---- For the connector ----

  struct Findings {
    bool has_moved = false;  // Since the last look.
    bool is_resending = false;
    Circuit::Number unacknowledged = 0;  // The newest such message.
  };

  // These three take no lock unless there is news, for which the control thread has been woken.
  std::optional<ConnectionLost> take_loss();
  bool needs_looking_after() const { return needs_looking_after_; }
  // A send sleeps until the peer takes messages off the connection, though it is not meant to wait for its receive.
  bool take_urge() { return is_urgent_ && is_urgent_.exchange(false); }

  // Where nothing has moved, it reads the connection, which brings acknowledgements or the news of its loss.
  Findings look_after();
  // Takes messages off the connection and acknowledges them. True once that one has arrived.
  bool answer(Circuit::Number number);
  // A message has come that only the program can take, and others may be stuck behind it.
  bool holds_up_messages();
  // As in the circuit.
  bool review();
  // For a rank that leaves. The first call has the connector ask the peer.
  bool has_delivered();
  void note_acknowledged(Circuit::Number count);
  Circuit::Number arrived();
  uint64_t progress();
  ConnectionTraffic read_traffic();

 private:
  template <typename IfDown, typename Body>
  auto guarded(IfDown if_down, Body body);
  void note_loss(const ConnectionLost& lost);
  void urge();
  bool post(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory);
  bool reap(Requests& requests, bool are_sends);
  bool give_back(Requests& requests, bool are_sends) noexcept;
  bool peek(Circuit::Arrival& arrival);
  bool set_aside(const Circuit::Arrival& arrival);
  bool clear_the_way();
  void read_all();
  bool receive_buffered(Channel& channel, Transfer& transfer);
  bool receive_next(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory);
  void return_credit(Channel& channel);
  void drop_buffered(Channel& channel);
  void free_dropped();

  Control& control_;
  BufferPool& slice_buffers_;
  int world_rank_;
  size_t slice_bytes_;

  std::mutex mutex_;
  Circuit circuit_;
  Circuit::Number credited_ = 0;  // The last message whose credit has been counted.
  std::map<ChannelId, Channel> channels_;
  RetiredChannels retired_;
  // Still arriving. It has room for those of all channels, so that discarding needs no memory.
  std::vector<BufferedSlice> dropped_slices_;
  size_t kept_slices_ = 0;

  std::optional<ConnectionLost> loss_;
  uint64_t moves_at_last_look_ = 0;
  Circuit::Number urged_for_ = 0;
  std::atomic<bool> has_loss_{false};
  std::atomic<bool> needs_looking_after_{false};
  std::atomic<bool> is_urgent_{false};
};

}  // namespace tutti::net
