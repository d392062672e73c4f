// The runtime's side of net.h, reduced to what tests and the benchmark need. Every failure is thrown.
#pragma once

#include <tutti/net.h>

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace tutti::net_test {

// The plugin under test, which stays loaded.
inline const tutti_net_v1_t* net = nullptr;
void load_plugin(const std::string& path);

struct PluginFailure : std::runtime_error {
  explicit PluginFailure(tutti_net_status_t code) : std::runtime_error(net->last_error()), status(code) {}
  tutti_net_status_t status;
};

// True for OK and false for AGAIN.
inline bool done(tutti_net_status_t status) {
  if (status != TUTTI_NET_OK && status != TUTTI_NET_AGAIN) throw PluginFailure(status);
  return status == TUTTI_NET_OK;
}

// Repeats `step` until it gives true, or throws after 30 seconds.
void repeat_until(const char* goal, const std::function<bool()>& step);

using Settings = std::map<std::string, std::string>;
using Handle = std::vector<char>;

class Endpoint {
 public:
  // Settings that are not given come from the environment.
  explicit Endpoint(Settings settings = {}, int device = 0);
  Endpoint(const Endpoint&) = delete;
  ~Endpoint() { net->close(endpoint_); }

  tutti_net_endpoint_t* get() const { return endpoint_; }
  int device() const { return device_; }
  tutti_net_properties_t properties() const;

 private:
  Settings settings_;
  int device_;
  tutti_net_host_t host_;
  tutti_net_endpoint_t* endpoint_ = nullptr;
};

// Fresh pages, unmapped on destruction. Registered if an endpoint is given and the plugin registers memory.
class Buffer {
 public:
  explicit Buffer(size_t bytes, Endpoint* register_with = nullptr);
  Buffer(const Buffer&) = delete;
  ~Buffer();

  unsigned char* data() const { return data_; }
  size_t size() const { return bytes_; }
  tutti_net_memory_t* memory() const { return memory_; }

 private:
  size_t bytes_;
  Endpoint* endpoint_;
  unsigned char* data_;
  tutti_net_memory_t* memory_ = nullptr;
};

// One end of a connection. Destruction disconnects by force.
class Connection {
 public:
  Connection(Endpoint& endpoint, bool connects, const std::string& local_ip);
  Connection(const Connection&) = delete;
  ~Connection();

  tutti_net_connection_t* get() const { return connection_; }
  Endpoint& endpoint() const { return endpoint_; }
  const Handle& handle() const { return handle_; }
  // Each makes one call, unless it has succeeded before.
  bool join(const Handle& peer);
  bool disconnect(bool drain);

 private:
  Endpoint& endpoint_;
  bool connects_;
  bool joined_ = false;
  Handle handle_;
  tutti_net_connection_t* connection_ = nullptr;
};

// False where the table has no `traffic`.
bool counts_traffic();
// By interface or adapter.
std::map<std::string, tutti_net_traffic_t> traffic_of(const Connection& connection);

void join(Connection& left, Connection& right);
// Swaps handles with another process over a blocking socket, and joins.
void join_over(int socket, Connection& connection);

}  // namespace tutti::net_test
