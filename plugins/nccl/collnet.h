// The CollNet table of an NCCL plugin, initialised for one endpoint, behind one set of calls for every ABI version.
// connect and close may block, and overlap with other calls. Failures are thrown, except where a comm is given back.
//
// It does sums, products, and the minimum and maximum of integers, as far as reduceSupport agrees. NCCL lacks 16-bit
// integers, long double, bitwise operators and, in version 8, float8.
#pragma once

#include <memory>

#include "vendor.h"

namespace tutti::nccl {

// A type and an operator, as NCCL numbers them.
struct Operation {
  int type, op;
  size_t element_bytes;
};

class CollNet {
 public:
  struct Port {
    int index;
    size_t max_call_bytes;
    Registrar registrar;
  };

  // It keeps the Net table initialised, because plugins build the one on the other.
  CollNet(const std::string& path, std::shared_ptr<Vendor> net);
  ~CollNet() { finalize(); }
  CollNet(const CollNet&) = delete;

  const std::string& description() const { return table_.description(); }
  // Throws where the device cannot reduce, or not in all the memory that it sends from.
  Port port_of(const Device& device) const;
  // Nothing where NCCL lacks the type or the operator of tutti.h.
  std::optional<Operation> translate(int32_t type, int32_t op) const;
  bool supports(const Operation& operation) const;

  void* listen(int device, Handle& handle) const;
  void close_listener(void* listener) const noexcept { calls_.close_listen(listener); }
  void* connect(std::vector<Handle>& handles, int rank, void* listener) const;
  void close(void* comm) const noexcept { calls_.close_coll(comm); }

  // Null: try again later.
  void* all_reduce(void* comm, void* in, void* in_registration, void* out, void* out_registration, size_t count,
                   const Operation& operation) const;
  // Null: finished.
  void* flush(void* comm, void* data, size_t bytes, void* registration) const;
  // True once the request has finished; it is then freed.
  bool test(void* request) const;

 private:
  void finalize() noexcept;
  const abi::CollNetV11& newest() const { return table_.as<abi::CollNetV11>(); }

  const std::shared_ptr<Vendor> net_;
  Table table_;
  const abi::CollNetV8& calls_ = table_.as<abi::CollNetV8>();  // As in Vendor.
  void* context_ = nullptr;
};

}  // namespace tutti::nccl
