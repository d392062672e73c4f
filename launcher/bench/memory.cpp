#include "memory.h"

#include <unistd.h>
#include <tutti/tutti.hpp>

#include <cstdlib>
#include <cstring>
#include <fstream>

namespace tutti::bench {
namespace {

uint64_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoull(line.substr(field.size())) * 1024;
  }
  return 0;
}

}  // namespace

Buffer allocate_buffer(size_t bytes, bool from_tutti) {
  void* memory = nullptr;
  if (from_tutti) {
    check(tutti_mem_alloc(&memory, bytes));
  } else {
    memory = std::malloc(bytes);
  }
  if (!memory) throw std::runtime_error("cannot allocate " + std::to_string(bytes) + " bytes. Lower --maxbytes.");
  std::memset(memory, 1, bytes);
  if (from_tutti) return {static_cast<std::byte*>(memory), [](void* owned) { tutti_mem_free(owned); }};
  return {static_cast<std::byte*>(memory), [](void* owned) { std::free(owned); }};
}

uint64_t physical_memory_bytes() { return static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE); }
uint64_t resident_bytes() { return status_bytes("VmRSS:"); }
uint64_t peak_resident_bytes() { return status_bytes("VmHWM:"); }

}  // namespace tutti::bench
