// Somebody's NCCL plugin, loaded and initialised for one endpoint, behind one set of calls for every ABI version.
// The caller keeps calls from overlapping. Failures are thrown, except where memory or a comm is given back.
#pragma once

#include <tutti/net.h>

#include <array>
#include <optional>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include "abi.h"

namespace tutti::nccl {

struct Failure : std::runtime_error {
  explicit Failure(const std::string& sentence, bool peer_gone = false)
      : std::runtime_error(sentence), is_remote(peer_gone) {}
  bool is_remote;
};

// NCCL's logger takes no context, so what a plugin logs goes to the host on whose behalf this thread called it.
class LogScope {
 public:
  explicit LogScope(const tutti_net_host_t& host);
  ~LogScope();
  LogScope(const LogScope&) = delete;
};

using Handle = std::array<char, abi::handle_bytes>;
enum class Direction { out, in };

struct Device {
  int index;  // The plugin's own.
  std::string name;
  std::string pci_path;
  tutti_net_properties_t properties;  // Without its strings and max_requests.
};

class Vendor {
 public:
  explicit Vendor(const std::string& path);
  ~Vendor();
  Vendor(const Vendor&) = delete;

  // Such as `"OFI" (/opt/lib/libnccl-net-ofi.so, ABI v11)`.
  const std::string& description() const { return description_; }
  // Those that carry host memory without NCCL's kernels. Throws where there is none.
  std::vector<Device> usable_devices();

  void* listen(int device, Handle& handle);
  void close_listener(void* listener) noexcept;
  // Both give null until the comm is ready. connect must get the same copy of the handle each time.
  void* connect(int device, Handle& handle);
  void* accept(void* listener);
  // False where the plugin refuses, and so may still use the comm's buffers.
  bool close(Direction direction, void* comm) noexcept;

  void* register_memory(void* comm, void* data, size_t bytes);
  void deregister_memory(void* comm, void* registration) noexcept;

  // A send or a receive. Null: try again later.
  void* post(Direction direction, void* comm, void* data, size_t bytes, void* registration);
  // The bytes moved, once the request has finished; it is then freed.
  std::optional<size_t> test(void* request);

 private:
  void find_table(const std::string& path);
  void initialise();
  void check(abi::Result result, const char* call) const;
  template <typename Properties>
  std::optional<Device> read_device(int index);

  std::variant<const abi::V8*, const abi::V9*, const abi::V10*, const abi::V11*> table_;
  int version_ = 0;
  std::string description_;
  abi::Config config_;
  void* context_ = nullptr;
};

}  // namespace tutti::nccl
