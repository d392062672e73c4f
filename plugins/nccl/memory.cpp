#include "memory.h"

#include <unistd.h>

#include <algorithm>

namespace tutti::nccl {

Registrar::Registrar(const Table& its_table, const abi::MemoryCalls& its_calls, int pointer_kinds, bool can_flush)
    : table(&its_table), calls(&its_calls) {
  if ((pointer_kinds & abi::host_pointer) != 0) kinds |= TUTTI_NET_MEMORY_HOST;
  if (!can_flush) return;
  if ((pointer_kinds & abi::cuda_pointer) != 0) kinds |= TUTTI_NET_MEMORY_DEVICE;
  if ((pointer_kinds & abi::dmabuf_pointer) != 0 && calls->reg_mr_dmabuf != nullptr) kinds |= TUTTI_NET_MEMORY_DMABUF;
}

void* Registrations::of(void* comm, const tutti_net_memory& memory) {
  if (const auto found = handles_.find(&memory); found != handles_.end()) return found->second;
  void* handle = register_with(comm, memory);
  return handles_[&memory] = handle;
}

void* Registrations::register_with(void* comm, const tutti_net_memory& memory) const {
  const auto check = [&](abi::Result result, const char* call) {
    if (result == abi::success) return;
    const char* hint = memory.is_on_device ? " bytes of GPU memory)" : " bytes; is `ulimit -l` high enough?)";
    registrar_.table->check(result, (call + (" (" + std::to_string(memory.bytes)) + hint).c_str());
  };
  void* handle = nullptr;
  if (memory.dmabuf && (registrar_.kinds & TUTTI_NET_MEMORY_DMABUF) != 0) {
    // From the start of the page, so that a plugin which rounds the address down need not adjust the offset.
    const auto address = reinterpret_cast<uintptr_t>(memory.data);
    const size_t lead = std::min<uint64_t>(address % static_cast<size_t>(getpagesize()), memory.dmabuf_offset);
    const abi::Result result =
        registrar_.calls->reg_mr_dmabuf(comm, reinterpret_cast<void*>(address - lead), memory.bytes + lead,
                                        abi::cuda_pointer, memory.dmabuf_offset - lead, memory.dmabuf.get(), &handle);
    if (result == abi::success) return handle;
    if ((registrar_.kinds & TUTTI_NET_MEMORY_DEVICE) == 0) check(result, "regMrDmaBuf");
  }
  const int kind = memory.is_on_device ? abi::cuda_pointer : abi::host_pointer;
  check(registrar_.calls->reg_mr(comm, memory.data, memory.bytes, kind, &handle), "regMr");
  return handle;
}

void Registrations::forget(void* comm, const tutti_net_memory* memory) noexcept {
  if (const auto node = handles_.extract(memory)) registrar_.calls->dereg_mr(comm, node.mapped());
}

void Registrations::clear(void* comm) noexcept {
  for (const auto& [memory, handle] : handles_) registrar_.calls->dereg_mr(comm, handle);
  handles_.clear();
}

}  // namespace tutti::nccl
