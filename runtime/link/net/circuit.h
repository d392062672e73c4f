// The messages between two ranks, over one plugin connection after another. Each arrives once, in order and unchanged.
//
// Both ends count the messages, and the sender keeps each until it is acknowledged: a short one as a copy, and a long
// one by not giving its buffer back. A new connection begins with the first that has not arrived whole.
//
// Nothing blocks or allocates, except for a buffer for repeats. One thread at a time calls. Calls that use the
// connection need is_up(), and may throw ConnectionLost, which ends that.
//
// The receiver acknowledges a long message once it has landed, and short ones several at a time. A message in GPU
// memory is never copied. Payloads carry an xxHash checksum, unless the connector knows of another protection. A slice
// whose call has failed is resent as a withdrawal, which ends its channel, so that no later slice can take its place.
#pragma once

#include <boost/circular_buffer.hpp>

#include "link/net/landing_watch.h"
#include "link/net/plugin.h"
#include "link/net/slice_header.h"
#include "link/net/traffic.h"
#include "support/buffer_pool.h"

namespace tutti::net {

struct ConnectionLost {
  Error reason;
  bool is_damage = false;
};

class Circuit {
 public:
  // Of a message, from 1 in each direction.
  using Number = uint64_t;

  // Both ends resend, or neither does.
  enum class Care : uint8_t {
    none,
    resending,
    own_checksums,  // Whether the peer's messages have any is up to its host.
    mutual_checksums,
  };

  struct Payload {
    const void* data = nullptr;
    size_t bytes = 0;
    tutti_net_memory_t* memory = nullptr;
    bool is_on_device = false;
  };

  struct Arrival {
    Number number;
    SliceHeader header;
    tutti_net_message_t message;
  };

  // `slice_buffers` hold most_slice_bytes each.
  Circuit(const Plugin& plugin, Care care, BufferPool& slice_buffers);

  bool is_up() const { return is_up_; }
  bool resends() const { return care_ != Care::none; }
  // `arrived_there` is the peer's arrived().
  void adopt(tutti_net_connection_t* connection, Number arrived_there);
  // True once the connection is gone. With `drain`, finished sends are delivered first.
  bool disconnect(bool drain);
  // Lets the plugin look at the connection's rails. False where it wants to look again.
  bool review() { return succeeded(api_.review(connection_)); }
  // Of the latest connection, also once it is gone.
  const ConnectionTraffic& read_traffic();
  // Does what no caller waits for: resending, acknowledging, and the plugin's requests for those.
  void tidy() {
    if (has_work_of_its_own()) catch_up();
  }
  // Has the next `tidy` test all sends. A plugin tells of a lost connection only after that.
  void reap_all() { reap_until_ = posted_; }

  // ---- Sending ----

  // 0 where it has to wait.
  Number send(SliceHeader header, const Payload& payload);
  // Whether the buffer is free again, and the message will arrive. With resending it needs no connection.
  bool has_sent(Number number);
  // Frees the buffer unless the plugin uses it. The message may then arrive, or a withdrawal in its place.
  bool withdraw(Number number) noexcept;

  void note_acknowledged(Number count);

  Number newest() const { return forgotten_ + sent_.size(); }
  bool has_unacknowledged() const { return acknowledged_ < newest(); }
  bool is_resending() const { return reaped_ < resend_until_; }
  // An acknowledgement should be there by now, and the store will run out without it.
  bool is_filling() const;
  // A short message waits for room.
  bool is_cramped() const { return is_cramped_; }

  // ---- Receiving ----

  // Shows the next message. Its pointers hold until the next call.
  bool peek(Arrival& arrival);
  // These two consume it. False where `land` has to wait. `to_flush` is GPU memory that is complete with this slice.
  void release();
  bool land(const Arrival& arrival, void* to, tutti_net_memory_t* memory, std::span<std::byte> to_flush = {});
  bool has_landed(Number number) {
    if (number > arrived_ && is_up_) reap_landings();
    return number <= arrived_;
  }
  // Frees the buffer unless the plugin uses it.
  bool cancel_landing(Number number) noexcept;

  Number arrived() const { return arrived_; }
  // Acknowledges all that was consumed so far, as soon as it has landed.
  void acknowledge_all() {
    if (resends()) to_acknowledge_ = std::max(to_acknowledge_, arrived_ + landings_.size());
  }
  bool is_landing() const { return !landings_.empty(); }
  // Only `peek` takes them.
  bool awaits_repeats() const { return consumed_ < arrived_ + landings_.size(); }

  // Whether something is under way that no call of the program's will finish.
  bool has_work_of_its_own() const { return posted_ != newest() || reaped_ < reap_until_ || owes_acknowledgement(); }
  // Grows whenever a message has got through, in either direction.
  uint64_t progress() const { return arrived_ + acknowledged_; }
  void prepare_to_sleep(WakeSources& sources);

 private:
  struct Sent {
    SliceHeader header;
    Payload payload;
    tutti_net_request_t* request = nullptr;
    bool is_stored = false;  // It needs no buffer of the caller's.
    size_t store_end = 0;
  };

  // A consumed message that has not landed, or that follows one such.
  struct Landing {
    void* to = nullptr;  // Null where its data is not needed.
    size_t bytes = 0;
    tutti_net_memory_t* memory = nullptr;
    std::span<std::byte> to_flush;
    tutti_net_request_t* request = nullptr;
    std::optional<uint32_t> expected_check;
    bool is_flushing = false;
    bool is_timed = false;
    Duration time_queued{};
  };

  bool succeeded(tutti_net_status_t status);
  [[noreturn]] void lose(const Error& reason, bool is_damage = false);
  bool has_finished(tutti_net_request_t*& request);
  bool post(SliceHeader header, const Payload& payload, Number number, tutti_net_request_t*& request);
  void catch_up();

  Sent& sent(Number number) { return sent_[number - forgotten_ - 1]; }
  size_t place_in_store(size_t bytes) const;
  void forget_acknowledged();

  void check_head(const Arrival& arrival);
  void count_head(const Arrival& arrival);
  void count_time(size_t bytes, Duration queued, std::optional<Duration> landing);
  void check_payload(const void* data, size_t bytes, uint32_t expected);
  bool start_landing(Landing& landing, const Arrival& arrival);
  bool take_repeat(const Arrival& arrival);
  void release_head();
  void reap_landings();
  bool is_acknowledgement_due() const { return told_ < std::min(to_acknowledge_, arrived_); }
  bool owes_acknowledgement() const { return !acknowledgements_.empty() || is_acknowledgement_due(); }
  void acknowledge();

  const Plugin& plugin_;
  const tutti_net_v1_t& api_;
  const Care care_;
  BufferPool& slice_buffers_;
  tutti_net_connection_t* connection_ = nullptr;
  bool is_up_ = false;
  bool is_disconnecting_ = false;
  ConnectionTraffic traffic_;
  QueueWatch queue_watch_;
  LandingWatch landing_watch_;
  std::pair<ChannelId, uint64_t> arriving_call_;
  size_t bytes_of_arriving_call_ = 0;
  bool is_head_worth_timing_ = false;
  Duration heads_time_queued_{};

  boost::circular_buffer<Sent> sent_;
  Number forgotten_ = 0;
  Number acknowledged_ = 0;
  Number posted_ = 0;  // To this connection.
  Number reaped_ = 0;  // Up to here no send has a request left.
  Number reap_until_ = 0;
  Number resend_until_ = 0;
  // A ring, whose offsets only grow.
  std::unique_ptr<std::byte[]> store_;
  size_t store_begin_ = 0;
  size_t store_end_ = 0;
  size_t stored_since_asking_ = 0;
  bool is_cramped_ = false;

  boost::circular_buffer<Landing> landings_;  // From the message after the last that has arrived.
  Number arrived_ = 0;
  Number consumed_ = 0;  // From this connection, which may begin with repeats.
  bool is_head_checked_ = false;
  std::optional<uint32_t> heads_check_;  // For a payload that is yet to be seen.
  BufferPool::Lease bin_;
  Number to_acknowledge_ = 0;
  Number told_ = 0;
  boost::circular_buffer<tutti_net_request_t*> acknowledgements_;
};

}  // namespace tutti::net
