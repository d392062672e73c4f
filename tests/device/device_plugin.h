// What the plugins that wrap another one share.
#pragma once

#include <dlfcn.h>
#include <tutti/net.h>

#include <cstdlib>
#include <string>

#include "emulated_probe.h"

struct tutti_net_memory {
  tutti::test::MemoryUse* use;  // Null for host memory.
};

namespace tutti::test {

// `library` is relative to this plugin's folder.
template <typename Table>
const Table& table_in(const char* library, const char* symbol) {
  Dl_info own{};
  dladdr(symbol, &own);
  const std::string path = own.dli_fname;
  void* handle = dlopen((path.substr(0, path.rfind('/') + 1) + library).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) std::abort();
  return *static_cast<const Table*>(dlsym(handle, symbol));
}

inline bool is_on_device(const tutti_net_memory_t* memory) { return memory != nullptr && memory->use != nullptr; }

}  // namespace tutti::test
