// One plugin connection to a peer, shared by the channels of all groups.
//
// Messages travel as slices, each with its channel and signature. A slice normally waits in the plugin until its
// receive comes, and then lands in place. Only when it is in the way of another channel is it set aside, and credits
// bound how much a channel can have set aside. So groups never block each other.
//
// Any thread may call; a lock serialises them. Failures of the connection go to the control plane as departures.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "link/link.h"
#include "link/net/plugin.h"
#include "link/net/slice_header.h"
#include "link/retired_channels.h"
#include "peers/control.h"
#include "support/buffer_pool.h"

namespace tutti::net {

class Multiplexer {
  // A slice that had nowhere to land.
  struct BufferedSlice {
    Signature signature;
    size_t bytes = 0;
    std::vector<std::byte> small;
    BufferPool::Lease large;
    tutti_net_request_t* request = nullptr;  // While it is still arriving.
    std::byte* data() { return large ? large.get() : small.data(); }
  };

  // The plugin's requests in one direction, oldest first.
  struct Requests {
    std::vector<tutti_net_request_t*> open;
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
  Multiplexer(const Plugin& plugin, Control& control, BufferPool& slice_buffers, int world_rank);

  // Takes over a connection that is ready. Until then nothing makes progress.
  void adopt(tutti_net_connection_t* connection);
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
  // Takes what has arrived off the connection, so that the peer's sends finish.
  void absorb();
  void prepare_to_sleep(WakeSources& sources);

 private:
  template <typename IfDown, typename Body>
  auto guarded(IfDown if_down, Body body);
  bool succeeded(tutti_net_status_t status) const;
  bool start_receive(void* data, tutti_net_memory_t* memory, tutti_net_request_t*& request);
  bool reap(Requests& requests);
  bool peek(SliceHeader& header, tutti_net_message_t& message);
  bool set_aside(const SliceHeader& header, const tutti_net_message_t& message);
  bool clear_the_way();
  bool receive_buffered(Channel& channel, Transfer& transfer);
  bool receive_next(Channel& channel, Transfer& transfer, tutti_net_memory_t* memory);
  void flush(Channel& channel, Transfer& transfer);
  void return_credit(Channel& channel);
  void drop_buffered(Channel& channel);
  void tidy();

  const Plugin& plugin_;
  const tutti_net_v1_t& api_;
  Control& control_;
  BufferPool& slice_buffers_;
  int world_rank_;
  size_t slice_bytes_;

  std::mutex mutex_;
  tutti_net_connection_t* connection_ = nullptr;
  bool is_up_ = false;
  bool head_is_known_ = false;  // The credit of the slice at the head has been counted.
  std::map<ChannelId, Channel> channels_;
  RetiredChannels retired_;
  Requests credit_sends_;
  // Still arriving. It has room for those of all channels, so that discarding needs no memory.
  std::vector<BufferedSlice> dropped_slices_;
  size_t kept_slices_ = 0;
};

}  // namespace tutti::net
