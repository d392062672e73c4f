// What the two tables of an NCCL plugin, Net and CollNet, have in common: how they are found, initialised and asked
// for a device's properties, and how their results and log messages are passed on. Failures are thrown.
#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <mutex>
#include <optional>
#include <string>

#include "../common/status.h"
#include "abi.h"

namespace tutti::nccl {

using plugin::Failure;
using Handle = std::array<char, abi::handle_bytes>;

// NCCL's logger takes no context, so what a plugin logs goes to the host on whose behalf this thread called it.
class LogScope {
 public:
  explicit LogScope(const tutti_net_host_t& host);
  ~LogScope();
  LogScope(const LogScope&) = delete;
};

__attribute__((format(printf, 5, 6))) void log(int level, unsigned long flags, const char* file, int line,
                                               const char* format, ...);

// The newest table of one kind in a library.
class Table {
 public:
  // `symbol` is such as "ncclNetPlugin". `remedy` ends the sentence where the library exports no version of it.
  Table(const std::string& path, const std::string& symbol, const char* remedy = "");

  int version() const { return version_; }
  template <typename Layout>
  const Layout& as() const {
    return *static_cast<const Layout*>(address_);
  }
  // Such as `"OFI" (/opt/lib/libnccl-net-ofi.so, ABI v11)`.
  const std::string& description() const { return description_; }

  // Each member's name, and whether it is set.
  void require(std::initializer_list<std::pair<const char*, bool>> members) const;
  void check(abi::Result result, const char* call) const;
  // Up to version 10 `init` runs once in a process, even if it fails. Later it runs each time, with a fresh id.
  // It comes before every other use: HPC-X's table has only `name` and `init` until then.
  void initialise(const std::function<abi::Result(uint64_t comm_id)>& init);
  void finalize(abi::Result (*call)(abi::P), abi::P context) const noexcept;
  // The members that the adapter uses, in the newest layout. Limits that a version lacks are 0.
  abi::PropertiesV9<8> read_properties(abi::Result (*call)(int, void*), int device) const;

 private:
  // Both kinds of table begin with `name` and `init`.
  void read_name();
  void call_init(const std::function<abi::Result(uint64_t comm_id)>& init) const;

  std::string path_;
  const void* address_ = nullptr;
  int version_ = 0;
  std::string description_;
};

}  // namespace tutti::nccl
