// A plugin's connection with every message encrypted. The calls are those of net.h, with its rules.
//
// Header and payload are a message of the cipher each, which the plugin carries as its header and payload, cut
// elsewhere. A message is shown only once it has arrived whole and has proven unchanged, so always with its data.
#pragma once

#include <tutti/net.h>

#include <array>
#include <optional>
#include <string>

#include "link/net/landing_watch.h"
#include "support/buffer_pool.h"
#include "support/cipher.h"

namespace tutti::net {

class EncryptedConnection {
 public:
  using Status = tutti_net_status_t;

  static constexpr size_t most_payload_bytes = 256 << 10;
  static constexpr size_t overhead_bytes = 2 * Cipher::overhead_bytes;
  static constexpr size_t buffer_bytes = TUTTI_NET_HEADER_BYTES + most_payload_bytes + overhead_bytes;
  // The plugin's own buffers keep the link busy, so more would only cost memory.
  static constexpr size_t most_sends = 4;

  // Why this thread's last call gave ERROR or CLOSED.
  static const char* last_error();
  static void set_last_error(const char* reason);
  static constexpr char damage[] = "a message was changed on its way";

  // `buffers` hold buffer_bytes each.
  EncryptedConnection(const tutti_net_v1_t& plugin, const Secret& secret, BufferPool& buffers)
      : plugin_(plugin), secret_(secret), buffers_(buffers) {}

  Status listen(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route, void* handle, size_t* handle_bytes);
  Status join(bool connects, const void* peer_handle, size_t handle_bytes);
  Status disconnect(int drain) { return plugin_.disconnect(connection_, drain); }

  Status send(const void* header, const void* data, size_t bytes, tutti_net_request_t** request);
  Status test(tutti_net_request_t* request);
  Status probe(tutti_net_message_t* out);
  // `data` may be null.
  Status consume(void* data);
  Status arm(int* fd, short* events);
  Status review();
  int traffic(tutti_net_traffic_t* out, int capacity) { return plugin_.traffic(connection_, out, capacity); }
  std::optional<Duration> landing_time_of_shown() const { return landing_time_; }

 private:
  struct InFlight {
    tutti_net_request_t* request = nullptr;
    BufferPool::Lease buffer;
  };
  struct Shown {
    std::array<std::byte, TUTTI_NET_HEADER_BYTES> header;
    BufferPool::Lease payload;
    size_t bytes = 0;
  };

  bool succeeded(Status status);
  void end_with(const char* reason);
  bool has_news() const { return shown_ || untested_sends_ != 0; }
  Status verdict() const;
  void reap_sends();
  void fetch();
  void show(const std::byte* arrived);

  const tutti_net_v1_t& plugin_;
  const Secret& secret_;
  BufferPool& buffers_;
  const Nonce nonce_ = random_value<Nonce>();
  tutti_net_connection_t* connection_ = nullptr;
  std::optional<Cipher> cipher_;
  Status end_ = TUTTI_NET_AGAIN;  // Until the connection has ended.
  std::string cause_of_end_;

  // A request is the number of its send, from 1.
  std::array<InFlight, most_sends> sends_;
  uintptr_t started_sends_ = 0;
  uintptr_t finished_sends_ = 0;
  size_t untested_sends_ = 0;  // Of the finished ones.

  std::array<std::byte, TUTTI_NET_HEADER_BYTES + Cipher::overhead_bytes> encrypted_header_{};
  size_t arriving_bytes_ = 0;  // Of the payload, once it is decrypted.
  InFlight landing_;
  LandingWatch landing_watch_;
  bool is_landing_timed_ = false;
  std::optional<Duration> landing_time_;
  std::optional<Shown> shown_;
};

}  // namespace tutti::net
