#include "plugin_host.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace tutti::net_test {

void load_plugin(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  net = library ? static_cast<const tutti_net_v1_t*>(dlsym(library, "tutti_net_v1")) : nullptr;
  if (!net) throw std::runtime_error(std::string("cannot load the plugin: ") + dlerror());
  if (net->abi_version != TUTTI_NET_ABI_VERSION || net->struct_size < offsetof(tutti_net_v1_t, listen_for_gpu)) {
    throw std::runtime_error(path + " was built for another version of tutti/net.h");
  }
}

void repeat_until(const char* goal, const std::function<bool()>& step) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
  for (unsigned tries = 1; !step(); ++tries) {
    if (tries % 64 != 0) continue;
    if (std::chrono::steady_clock::now() > deadline) throw std::runtime_error(std::string("timed out: ") + goal);
    sched_yield();
  }
}

Endpoint::Endpoint(Settings settings, int device) : settings_(std::move(settings)), device_(device) {
  host_.user = this;
  host_.log = [](void*, tutti_net_log_level_t level, const char* message) {
    if (level == TUTTI_NET_LOG_WARN) std::fprintf(stderr, "plugin: %s\n", message);
  };
  host_.setting = [](void* user, const char* name) -> const char* {
    const Settings& given = static_cast<Endpoint*>(user)->settings_;
    const auto found = given.find(name);
    return found != given.end() ? found->second.c_str() : std::getenv(name);
  };
  if (!done(net->open(&host_, &endpoint_))) throw std::runtime_error("open gave AGAIN");
}

tutti_net_properties_t Endpoint::properties() const {
  tutti_net_properties_t properties{};
  done(net->properties(endpoint_, device_, &properties));
  return properties;
}

Buffer::Buffer(size_t bytes, Endpoint* register_with) : bytes_(bytes), endpoint_(register_with) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::runtime_error("cannot map " + std::to_string(bytes) + " bytes");
  data_ = static_cast<unsigned char*>(pages);
  if (!endpoint_ || !net->register_memory) return;
  repeat_until("register_memory", [&] {
    return done(net->register_memory(endpoint_->get(), data_, bytes_, TUTTI_NET_MEMORY_HOST, -1, 0, &memory_));
  });
}

Buffer::~Buffer() {
  if (memory_) net->deregister_memory(endpoint_->get(), memory_);
  munmap(data_, bytes_);
}

Connection::Connection(Endpoint& endpoint, bool connects, const std::string& local_ip)
    : endpoint_(endpoint), connects_(connects), handle_(TUTTI_NET_MAX_HANDLE_BYTES) {
  const int device = endpoint.device();
  const tutti_net_route_t route{&device, 1, connects, connects ? "rank 0 (test)" : "rank 1 (test)", local_ip.c_str()};
  size_t bytes = handle_.size();
  repeat_until("listen",
               [&] { return done(net->listen(endpoint.get(), &route, &connection_, handle_.data(), &bytes)); });
  if (bytes > handle_.size()) throw std::runtime_error("the handle exceeds TUTTI_NET_MAX_HANDLE_BYTES");
  handle_.resize(bytes);
}

Connection::~Connection() {
  repeat_until("a forced disconnect", [&] { return disconnect(false); });
}

bool Connection::join(const Handle& peer) {
  if (!joined_) joined_ = done((connects_ ? net->connect : net->accept)(connection_, peer.data(), peer.size()));
  return joined_;
}

bool Connection::disconnect(bool drain) {
  if (connection_ && net->disconnect(connection_, drain) != TUTTI_NET_AGAIN) connection_ = nullptr;
  return !connection_;
}

bool counts_traffic() { return net->struct_size > offsetof(tutti_net_v1_t, traffic) && net->traffic != nullptr; }

std::map<std::string, tutti_net_traffic_t> traffic_of(const Connection& connection) {
  std::vector<tutti_net_traffic_t> entries(16);
  const int count = net->traffic(connection.get(), entries.data(), static_cast<int>(entries.size()));
  std::map<std::string, tutti_net_traffic_t> by_name;
  for (int i = 0; i < count; ++i) {
    const tutti_net_traffic_t& entry = entries.at(static_cast<size_t>(i));
    if (entry.name == nullptr || !by_name.emplace(entry.name, entry).second)
      throw std::runtime_error("each entry from traffic needs a name of its own");
  }
  return by_name;
}

void join(Connection& left, Connection& right) {
  repeat_until("connect and accept", [&] {
    const bool left_joined = left.join(right.handle());
    return right.join(left.handle()) && left_joined;
  });
}

void join_over(int socket, Connection& connection) {
  Handle mine = connection.handle(), peer(TUTTI_NET_MAX_HANDLE_BYTES);
  size_t bytes = mine.size();
  mine.resize(peer.size());
  const bool swapped = send(socket, &bytes, sizeof bytes, MSG_NOSIGNAL) > 0 &&
                       send(socket, mine.data(), mine.size(), MSG_NOSIGNAL) > 0 &&
                       recv(socket, &bytes, sizeof bytes, MSG_WAITALL) > 0 &&
                       recv(socket, peer.data(), peer.size(), MSG_WAITALL) == TUTTI_NET_MAX_HANDLE_BYTES;
  if (!swapped) throw std::runtime_error("the other process ended before it sent its handle");
  peer.resize(bytes);
  repeat_until("joining the other process", [&] { return connection.join(peer); });
}

}  // namespace tutti::net_test
