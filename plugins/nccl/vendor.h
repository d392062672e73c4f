// The Net table of an NCCL plugin, initialised for one endpoint, behind one set of calls for every ABI version.
// The caller keeps calls from overlapping. Failures are thrown, except where memory or a comm is given back.
#pragma once

#include <vector>

#include "cuda_context.h"
#include "memory.h"

namespace tutti::nccl {

enum class Direction { out, in };

struct Device {
  int index;  // The plugin's own.
  std::string name;
  std::string pci_path;
  tutti_net_properties_t properties;  // Without its strings and max_requests.
  Registrar registrar;
};

class Vendor {
 public:
  explicit Vendor(const std::string& path);
  ~Vendor() { finalize(); }
  Vendor(const Vendor&) = delete;

  const std::string& description() const { return table_.description(); }
  // That of the thread which opened the endpoint. Comms are made and closed in it.
  const CudaContext& cuda_context() const { return cuda_context_; }
  // Those that carry host memory without NCCL's kernels. Throws where there is none.
  std::vector<Device> usable_devices();

  void* listen(int device, Handle& handle);
  void close_listener(void* listener) const noexcept;
  // Both give null until the comm is ready. connect must get the same copy of the handle each time.
  void* connect(int device, Handle& handle);
  void* accept(void* listener);
  // False where the plugin refuses, and so may still use the comm's buffers.
  bool close(Direction direction, void* comm) noexcept;

  // A send or a receive. Null: try again later.
  void* post(Direction direction, void* comm, void* data, size_t bytes, void* registration);
  // Null: finished.
  void* flush(void* comm, void* data, size_t bytes, void* registration);
  // The bytes moved, once the request has finished; it is then freed.
  std::optional<size_t> test(void* request);

 private:
  void check(abi::Result result, const char* call) const { table_.check(result, call); }
  void finalize() noexcept;
  std::optional<Device> read_device(int index);
  const abi::V11& newest() const { return table_.as<abi::V11>(); }

  CudaContext cuda_context_;
  Table table_;
  // Versions differ in a few signatures, but not in the order of members, so this serves for all the others.
  const abi::V8& calls_ = table_.as<abi::V8>();
  abi::Config config_;
  void* context_ = nullptr;
};

}  // namespace tutti::nccl
